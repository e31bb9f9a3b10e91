import json
from importlib import metadata
from types import SimpleNamespace

from kgserve.api import diagnosis
from kgserve.store.settings import load_settings
from tests.api.harness import publish_synthetic_version
from tests.deployment import collect_findings, run_program
from tests.servers import find_free_port


def test_healthy_installation_passes_until_live_version_is_damaged(settings, redis_url):
    settings = settings.model_copy(update={"redis_url": redis_url})
    version = publish_synthetic_version(settings, ["a", "b"], {}, [["a", "b"]])
    findings = collect_findings(settings)
    assert "failed" not in {finding.status for finding in findings.values()}
    assert findings["live model"].detail == f"{version}, 2 items"
    assert "maxmemory" in findings["cache"].detail
    (settings.home / "models" / version / "item_ids.json").write_text("[]")
    assert collect_findings(settings)["live model"].status == "failed"


def test_each_failed_check_is_reported_and_exit_status_is_1(tmp_path):
    (tmp_path / "file").touch()
    settings = load_settings(
        home=tmp_path,
        database_url=f"postgresql://ann:hunter2@127.0.0.1:{find_free_port()}/shop",
        redis_url=f"redis://:hunter2@127.0.0.1:{find_free_port()}",
        model_store=str(tmp_path / "file" / "models"),
    )
    result = run_program(settings, "kgserve", "doctor", "--json")
    statuses = {check["check"]: check["status"] for check in json.loads(result.stdout)["checks"]}
    assert statuses == {
        "database": "failed",
        "cache": "failed",
        "model store": "failed",
        "faiss": "ok",
        "gpu": "ok",
    }
    assert (result.returncode, "hunter2" in result.stdout + result.stderr) == (1, False)


def test_two_faiss_builds_fail_and_no_database_is_created(sqlite_settings, monkeypatch):
    monkeypatch.setattr(
        metadata, "distributions", lambda: [SimpleNamespace(name=f"faiss-{k}") for k in ("cpu", "gpu")]
    )
    findings = collect_findings(sqlite_settings)
    assert (findings["faiss"].status, findings["database"].status) == ("failed", "warning")
    assert not (sqlite_settings.home / "kgserve.db").exists()


def test_blocked_writer_fails_write_check(database, settings, monkeypatch):
    monkeypatch.setattr(diagnosis, "WRITE_TIMEOUT_SECONDS", 0.2)
    with database.write():
        finding = collect_findings(settings)["write"]
    assert (finding.status, "writer lock" in finding.detail) == ("failed", True)
