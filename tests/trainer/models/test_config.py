import subprocess
import sys

import pytest

from kgserve.store.errors import UserError
from kgserve.trainer.models.registry import CONFIG_CLASSES, make_config

PAPER_KGCL = {"model": "kgcl", "recipe": "paper"}


@pytest.mark.parametrize(
    ("pair_count", "row_count", "expected"),
    [
        (100, 20, 32),
        (50_000, 3000, 64),
        (8_000_000, 250_000, 256),
        (4_000_000, 10**6, 96),
        (10**8, 10**7, 32),
    ],
)
def test_default_embedding_dim_grows_with_pairs_and_shrinks_for_huge_catalogue(
    pair_count, row_count, expected
):
    assert make_config({}).with_default_dimensions(pair_count, row_count).embedding_dim == expected
    assert make_config({"embedding_dim": 7}).with_default_dimensions(pair_count, row_count).embedding_dim == 7


@pytest.mark.parametrize(("model", "recipe"), CONFIG_CLASSES)
def test_every_setting_is_documented_and_a_dump_restores_the_config(model, recipe):
    config = make_config({"model": model, "recipe": recipe})
    fields = [item for base in type(config).__mro__ for item in getattr(base, "model_fields", {}).items()]
    assert {name for name, field in fields if field.description} == config.model_dump().keys()
    assert (config.model, config.recipe) == (model, recipe)
    assert make_config(config.model_dump()) == config


@pytest.mark.parametrize(
    ("selection", "alias", "name", "value"),
    [
        ({}, "neighbours", "neighbour_count", 7),
        ({}, "width", "embedding_dim", 7),
        ({}, "patience", "early_stopping_rounds", 7),
        ({}, "negatives", "negative_count", 7),
        ({}, "kept_weight", "input_target_weight", 0.25),
        ({}, "attribute_width", "attribute_dim", 7),
        ({}, "alpha", "gate_loss_weight", 0.25),
        ({}, "margin", "gate_loss_margin", 0.25),
        (PAPER_KGCL, "batch", "batch_size", 7),
        (PAPER_KGCL, "gate", "gate_pooling", "mlp"),
        (PAPER_KGCL, "keep_floor", "min_consistency", 0.25),
        (PAPER_KGCL, "contrast", "contrastive_weight", 0.25),
        (PAPER_KGCL, "contrast_temperature", "contrastive_temperature", 0.25),
    ],
)
def test_alias_sets_the_standard_setting(selection, alias, name, value):
    assert getattr(make_config(selection | {alias: str(value)}), name) == value


def test_settings_of_other_models_are_ignored():
    assert make_config({"model": "paths", "width": 8, "link_dropout": 0.1}) == make_config({"model": "paths"})
    assert make_config({"batch": "1024", "gate": "weighted"}) == make_config({})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"widht": 3}, "Unknown training setting widht. The settings are .*embedding_dim.*batch_size"),
        ({"model": "als"}, "model=als: Input should be"),
        ({"model": "paths", "epochs": "many"}, "epochs=many: Input should be a valid integer"),
        ({"model": "paths", "paths": False}, "model=paths requires paths=true"),
        ({"gate": "mlp"}, "gate_pooling=mlp requires recipe=paper"),
        ({"width": 8, "embedding_dim": 16}, "width is an alias of embedding_dim"),
    ],
)
def test_invalid_setting_raises_error_that_names_it(settings, message):
    with pytest.raises(UserError, match=message):
        make_config(settings)


def test_paths_model_does_not_import_torch():
    code = (
        "import sys, kgserve.trainer.training.run; from kgserve.trainer.models.registry import make_config; "
        "make_config({'model': 'paths'}); print(*sys.modules)"
    )
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
