"""Loading stored weights, including those of format 1."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from kgserve.index.format_1_training import migrate_settings, migrate_tuned_settings, migrate_weights
from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.events import write_events
from kgserve.store.records import Event
from kgserve.store.settings import load_settings
from kgserve.trainer.models.base import create_model
from kgserve.trainer.models.registry import CONFIG_CLASSES, make_config
from kgserve.trainer.training import loop
from kgserve.trainer.training.local_runner import LocalRunner
from kgserve.trainer.training.run import run_training
from kgserve.trainer.training.weights import WEIGHTS_FILE, copy_matching_weights, get_entity_keys
from tests.trainer.datasets import CPU, QUICK, build_dataset, generate_clustered_dataset, select_all_pairs

FORMAT_1_ARCHIVE = Path(__file__).parents[2] / "formats" / "0.1.0.tar.xz"
ROW_KEYS = {"keys.rows": np.array([1, 2])}


@pytest.fixture
def format_1_home(tmp_path):
    with tarfile.open(FORMAT_1_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "home"


@pytest.fixture
def format_1_settings(format_1_home):
    (path,) = format_1_home.glob("models/*/manifest.json")
    return json.loads(path.read_text())["settings"]


def test_format_1_version_warm_starts_with_every_weight_loaded(format_1_home, monkeypatch):
    (path,) = format_1_home.glob(f"models/*/{WEIGHTS_FILE}")
    stored, loaded, load_weights = load_file(path), [], loop.load_weights

    def record_loaded_weights(model, weights, entity_keys):
        load_weights(model, weights, entity_keys)
        loaded.append(loop.extract_weights(model, entity_keys))

    monkeypatch.setattr(loop, "load_weights", record_loaded_weights)
    config = make_config({"width": 8, "attribute_width": 4, "epochs": 3, "neighbours": 10})
    settings = load_settings(home=format_1_home)
    with open_database(settings) as database:
        histories = enumerate(generate_clustered_dataset().histories)
        write_events(
            database,
            settings,
            [[Event(f"new{user}", f"i{item}") for user, items in histories for item in items]],
        )
        result = run_training(
            database, settings, config, LocalRunner(CPU), lambda *_: None, seed=0, warm=True, force=False
        )

    assert result["warm"]
    expected = {
        "encoder.item_embeddings": stored["encoder.items"],
        "input_offsets": stored["offsets"],
        "item_bias": stored["bias"],
        "attribute_head.attribute_embeddings": stored["head.attributes"],
        "keys.rows": stored["keys.rows"],
        "keys.attributes": stored["keys.attributes"],
    }
    added_names = {name for name in loaded[0] if name.startswith("sequence_encoder.")}
    np.testing.assert_equal({name: loaded[0][name] for name in loaded[0].keys() - added_names}, expected)


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_format_1_kgcl_weights_all_load(recipe):
    data = build_dataset(generate_clustered_dataset(users=10))
    keys, config = (
        get_entity_keys(data),
        make_config(QUICK | {"model": "kgcl", "recipe": recipe, "attribute_head": True}),
    )
    shapes = {"encoder.items": (60, 16), "encoder.entities": (15, 16), "encoder.relations": (2, 16)}
    shapes |= {"encoder.attention": (16, 32), "head.attributes": (15, 8), "bias": (60,)}
    shapes |= {"offsets": (60, 16), "head.items": (60, 0)}
    if recipe == "paper":
        shapes |= {
            "offsets": (60, 0),
            "head.items": (60, 8),
            "encoder.users": (10, 16),
            "head.users": (10, 8),
        }
        shapes |= {f"head.mlp.{layer}.weight": (8, 8) for layer in (0, 2)}
        shapes |= {f"head.mlp.{layer}.bias": (8,) for layer in (0, 2)}
    stored = {name: np.full(shape, 7, np.float32) for name, shape in shapes.items()}
    stored |= {name: keys[name] for name in ("keys.rows", "keys.users", "keys.attributes")}
    model = create_model(
        config, data.build_interaction_matrix(select_all_pairs(data), 20), data.graph, CPU.device
    )
    loop.load_weights(model, migrate_weights(stored), keys)
    assert {name for name, parameter in model.named_parameters() if (parameter != 7).any()} == set()


@pytest.mark.parametrize(("model", "recipe"), CONFIG_CLASSES)
def test_migrated_settings_are_exactly_the_fields_of_the_models_config(format_1_settings, model, recipe):
    migrated = migrate_settings(format_1_settings | {"model": model, "recipe": recipe})
    assert make_config(migrated).model_dump() == migrated
    assert migrated["neighbour_count"] == 10


def test_migrations_reject_unknown_and_missing_keys(format_1_settings):
    with pytest.raises(ValueError, match="Unknown keys in format 1 training settings: depth"):
        migrate_settings(format_1_settings | {"depth": 1})
    del format_1_settings["width"]
    with pytest.raises(ValueError, match="Missing keys in format 1 training settings: width"):
        migrate_settings(format_1_settings)
    with pytest.raises(ValueError, match="Unknown keys in format 1 tuned settings: depth"):
        migrate_tuned_settings({"depth": 1})
    with pytest.raises(ValueError, match=r"Unknown keys in format 1 weights: decoder\.items"):
        migrate_weights({"decoder.items": np.zeros(1)})
    with pytest.raises(ValueError, match=r"Missing keys in format 1 weights: encoder\.items"):
        migrate_weights(dict.fromkeys(["offsets", "bias", "keys.rows"], np.zeros(1)))


@pytest.mark.parametrize(
    ("name", "key_name"), [("item_bias", "keys.rows"), ("encoder.relation_embeddings", "keys.relations")]
)
def test_rows_are_matched_by_key_and_new_rows_are_unchanged(name, key_name):
    parameters = {name: np.zeros(3)}
    stored = {name: np.array([10.0, 20]), key_name: np.array([1, 2])}
    copy_matching_weights(stored, parameters, {key_name: np.array([2, 5, 1])})
    assert parameters[name].tolist() == [20, 0, 10]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({}, "differ in item_bias"),
        ({"item_bias": np.ones(2), "scale": np.ones(1)}, "differ in scale"),
        ({"item_bias": np.ones((2, 3))}, r"item_bias has shape \(2, 3\), expected \(2,\)"),
    ],
)
def test_weight_that_cannot_be_loaded_raises_error(stored, message):
    with pytest.raises(UserError, match=message):
        copy_matching_weights(stored | ROW_KEYS, {"item_bias": np.zeros(2)}, ROW_KEYS)


def test_attribute_head_that_new_data_adds_is_named_in_a_warning(caplog):
    parameters = {"item_bias": np.zeros(2), "attribute_head.attribute_embeddings": np.zeros((1, 2))}
    copy_matching_weights({"item_bias": np.ones(2)} | ROW_KEYS, parameters, ROW_KEYS)
    assert parameters["item_bias"].tolist() == [1, 1]
    assert "not loaded: attribute_head.attribute_embeddings" in caplog.text
