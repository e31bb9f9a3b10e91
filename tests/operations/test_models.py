import json

import pytest
from typer.testing import CliRunner

from kgserve.store.database import open_database
from kgserve.store.errors import ConflictError, NotFoundError, UserError
from kgserve.trainer.cli import build_app
from tests.api.harness import publish_synthetic_version


def test_versions_are_listed_shown_promoted_rolled_back_and_pruned(sqlite_settings):
    def run_models_command(*arguments):
        arguments = ["models", *arguments, "--home", str(sqlite_settings.home)]
        return CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stdout

    with pytest.raises(UserError, match="There is no database"):
        run_models_command("list")
    open_database(sqlite_settings).close()
    assert "There are no versions" in run_models_command("list")
    with pytest.raises(ConflictError, match="No earlier version"):
        run_models_command("rollback")
    unused, first, second = (
        publish_synthetic_version(sqlite_settings, ["a"], {}, [["a"]], promote=False) for _ in range(3)
    )
    assert run_models_command("promote", first) == f"{first} is live.\n"
    assert json.loads(run_models_command("promote", second, "--json")) == {"live": second, "previous": first}
    assert run_models_command("rollback") == f"{first} is live.\n"
    listed = json.loads(run_models_command("list", "--json"))
    assert (listed["live"], listed["held"]) == (first, True)
    assert [version["state"] for version in listed["versions"]] == ["rolled back", "live", "never live"]
    assert "state: live" in run_models_command("show", first)
    assert json.loads(run_models_command("show", second, "--json"))["manifest"]["name"] == second
    assert run_models_command("prune", "--keep", "1") == f"Removed {unused}.\n"
    with pytest.raises(NotFoundError):
        run_models_command("promote", unused)
