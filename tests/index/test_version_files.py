import json
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from pydantic import ValidationError

from kgserve.index.version_files import UnsupportedVersionError, VersionError, load_version, save_version
from tests.synthetic import make_version


@pytest.fixture
def version():
    links = {"007": [("by", "NA")], "Zoë": [("by", "NA")]}
    return make_version(["007", "a/b", "Zoë"], links, [["007", "a/b"]] * 3)


def test_item_ids_and_attribute_names_round_trip(version, tmp_path):
    save_version(version, tmp_path)
    loaded = load_version(tmp_path)
    assert (loaded.item_ids, loaded.attribute_names) == (["007", "a/b", "Zoë"], [("by", "NA")])


def test_version_is_immutable(version):
    with pytest.raises(ValueError, match="read-only"):
        version.items.cf[0] = 0
    with pytest.raises(ValidationError):
        version.manifest.formula.recency = 1
    with pytest.raises(FrozenInstanceError):
        version.links = version.links[:0]


def test_nan_embedding_is_rejected(version, tmp_path):
    save_version(replace(version, items=version.items._replace(cf=version.items.cf * np.nan)), tmp_path)
    with pytest.raises(VersionError, match=r"items\.cf .* NaN"):
        load_version(tmp_path)


def test_truncated_or_missing_file_is_rejected(version, tmp_path):
    save_version(version, tmp_path)
    for path in list(tmp_path.iterdir()):
        content = path.read_bytes()
        path.write_bytes(content[:-2])
        with pytest.raises(VersionError):
            load_version(tmp_path)
        path.unlink()
        with pytest.raises(VersionError):
            load_version(tmp_path)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("edit_manifest", "error_type", "message"),
    [
        (lambda manifest: manifest.update(format=99), UnsupportedVersionError, "format 99; upgrade kgserve"),
        (
            lambda manifest: manifest["lists"]["personal"]["weights"].update(later=1),
            UnsupportedVersionError,
            "later",
        ),
        (lambda manifest: manifest["formula"].pop("edge_budget"), VersionError, "no key 'edge_budget'"),
        (lambda manifest: manifest["formula"].update(unknown_key=1), VersionError, "unknown_key"),
    ],
)
def test_unknown_or_missing_manifest_key_is_rejected(version, tmp_path, edit_manifest, error_type, message):
    manifest = save_version(version, tmp_path).model_dump()
    edit_manifest(manifest)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(error_type, match=message):
        load_version(tmp_path)
