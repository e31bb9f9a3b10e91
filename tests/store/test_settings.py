from pathlib import Path

import pytest

from kgserve.store.errors import UserError
from kgserve.store.settings import Settings, load_settings


def test_flags_override_environment_which_overrides_file(tmp_path, monkeypatch):
    text = 'cache_ttl = 1\nkeep_versions = 1\nmodel_store = "file"\n[event_weights]\nshare = 3\nview = 0.5\n'
    (tmp_path / "kgserve.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    for name, value in {
        "HOME": tmp_path,
        "CACHE_TTL": 2,
        "KEEP_VERSIONS": 2,
        "SEEN_TYPES": "share, cart",
    }.items():
        monkeypatch.setenv(f"KGSERVE_{name}", str(value))
    monkeypatch.setenv("KGSERVE_SERVICE_HOST", "set by Kubernetes")
    settings = load_settings(cache_ttl=3, keep_versions=None)
    assert (settings.cache_ttl, settings.keep_versions, settings.model_store) == (3, 2, "file")
    assert settings.event_weights == {
        "view": 0.5,
        "click": 1,
        "like": 2,
        "cart": 2,
        "purchase": 4,
        "share": 3,
    }
    assert settings.seen == ["share", "cart"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cache_tll = 5", "Did you mean cache_ttl"),
        ("cache_ttl = -1", "cache_ttl: .*greater than"),
        ("cache_ttl =", "line 1"),
        ("event_weights = {dislike = 1}", "takes no weight"),
        ("event_weights = {view = nan}", "event_weights: view"),
        ('seen_types = ["bought"]', "choose from view"),
        ('redis_url = "ann:hunter2@cache"', "redis_url"),
    ],
)
def test_invalid_setting_error_names_it(tmp_path, text, message):
    (tmp_path / "kgserve.toml").write_text(text + "\n")
    with pytest.raises(UserError, match=message) as raised:
        load_settings(home=tmp_path)
    assert "hunter2" not in str(raised.value)


def test_misspelt_variable_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("KGSERVE_DATABSE_URL", "postgresql://127.0.0.1/shop")
    with pytest.raises(UserError, match="Did you mean KGSERVE_DATABASE_URL"):
        load_settings(home=tmp_path)


def test_manual_describes_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []
