"""Each archive has a synthetic home directory that a release wrote, and that release's responses."""

import json
import tarfile
from pathlib import Path

import pytest

from kgserve.store.settings import load_settings
from tests.api.harness import Api
from tests.formats.write import ERASED, ORDER_LINE

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


def assert_contains(actual, expected):
    """Compare recursively. `actual` may have additional fields, and numbers may differ by rounding."""
    if isinstance(expected, dict):
        for name in expected.keys() - {"request_id", "next_cursor"}:
            assert_contains(actual[name], expected[name])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_home_of_earlier_release_returns_recorded_responses(archive, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "home" / "expected.json").read_text())
    with Api(load_settings(home=tmp_path / "home")) as api, api.client(expected["key"]) as http:
        for path, expected_response in expected["answers"].items():
            assert_contains(http.get(path).json(), expected_response)
        events = [ERASED, ORDER_LINE, {"user_id": "new", "item_id": "i0"}]
        assert http.post("/interactions", json=events).json() == {"accepted": 1, "duplicates": 2}
