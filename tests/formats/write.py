"""Write this release's compatibility fixture: python -m tests.formats.write"""

import json
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from kgserve.store.backup import create_backup
from kgserve.store.settings import load_settings
from tests.api.harness import Api
from tests.deployment import GENRE_COUNT, populate_store, run_json

SMALL_MODEL = ("width=8", "attribute_width=4", "epochs=3", "neighbours=10")
ERASED = {"user_id": "erased", "item_id": "i0", "timestamp": "2020-01-01T00:00:00Z"}
ORDER_LINE = {"user_id": "visitor", "item_id": "Zoë", "type": "purchase", "value": 2, "order_id": "007"}
ITEM = {
    "title": "Zoë",
    "attributes": {"genre": ["g1"]},
    "properties": {"stock": 3},
    "entity": "Zoë",
    "group": "g",
}
REQUEST_PATHS = (
    "/stats",
    "/items/Zoë",
    "/users/u1/interactions",
    "/users/u2/recommendations",
    "/items/i3/similar",
)


def write_archive(archive):
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings, backup_directory = (
            load_settings(home=Path(temporary_directory, "home")),
            Path(temporary_directory, "copy"),
        )
        populate_store(settings, items=30 * GENRE_COUNT)
        key = run_json(settings, "kgserve", "keys", "create", "--scope", "write")["key"]
        with Api(settings) as api:
            api.call("PUT", "/items/Zoë", ITEM)
            api.call("POST", "/triples", [{"head": "Zoë", "relation": "by", "tail": "Ada"}])
            api.call("POST", "/interactions", [ERASED, ORDER_LINE])
            api.call("POST", "/users/u1/merge", {"from": "visitor"})
            api.call("DELETE", "/users/erased")
            options = [f"--set={setting}" for setting in SMALL_MODEL]
            api.wait_for(run_json(settings, "trainer", "train", *options)["version"])
            responses = {path: api.call("GET", path) for path in REQUEST_PATHS}
        create_backup(settings, backup_directory)
        (backup_directory / "expected.json").write_text(json.dumps({"key": key, "answers": responses}))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(backup_directory, "home")


if __name__ == "__main__":
    write_archive(Path(__file__).with_name(f"{version('kgserve')}.tar.xz"))
