"""Settings from flags, then the environment, then kgserve.toml in the home directory."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from kgserve.store.errors import UserError

PREFIX = "KGSERVE_"
SETTINGS_FILE_NAME = "kgserve.toml"
DEFAULT_WEIGHTS = {"view": 1.0, "click": 1.0, "like": 2.0, "cart": 2.0, "purchase": 4.0}
WEIGHTLESS_TYPES = ("dislike", "rating", "return")
# Kubernetes sets these in every pod of a namespace that has a service named kgserve.
SERVICE_LINKS = re.compile(r"KGSERVE_(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT(_\d+_\w+)?)")


class Settings(BaseSettings):
    """The settings of both programs. docs/settings.md describes each field."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, allow_inf_nan=False)

    home: Path = Path("kgserve-data")
    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False, pattern=r"^(rediss?(\+sentinel)?|unix)://")
    cache_ttl: int = Field(default=300, ge=0)
    model_store: str | None = None
    api_key: SecretStr | None = None
    cors_origins: Annotated[list[str], NoDecode] = []
    event_weights: dict[str, NonNegativeFloat] = DEFAULT_WEIGHTS
    seen_types: Annotated[list[str] | None, NoDecode] = None
    rating_threshold: float | None = None
    keep_versions: int = Field(default=5, ge=1)
    keep_lists_days: float = Field(default=30, ge=0, le=3650)
    train: dict[str, Any] = {}
    sources: dict[str, dict[str, Any]] = Field(default={}, repr=False)

    @field_validator("cors_origins", "seen_types", mode="before")
    @classmethod
    def _split_on_commas(cls, value: object) -> object:
        return [part.strip() for part in value.split(",")] if isinstance(value, str) else value

    @field_validator("event_weights")
    @classmethod
    def _merge_with_defaults(cls, weights: dict[str, float]) -> dict[str, float]:
        for name in WEIGHTLESS_TYPES:
            if name in weights:
                raise ValueError(f"{name} is a built-in type that takes no weight")
        return DEFAULT_WEIGHTS | weights

    @model_validator(mode="after")
    def _check_seen_types(self) -> Self:
        if unknown := set(self.seen_types or ()) - set(self.event_weights):
            raise ValueError(f"seen_types has {min(unknown)!r}; choose from {', '.join(self.event_weights)}")
        return self

    @property
    def event_types(self) -> list[str]:
        """The types that an event may have."""
        return [*self.event_weights, *WEIGHTLESS_TYPES]

    @property
    def seen(self) -> list[str]:
        """The event types after which an item is not recommended to that user again."""
        return list(self.event_weights) if self.seen_types is None else self.seen_types


def load_settings(**flags: Any) -> Settings:
    """Read the settings. A flag that is None was not given."""
    _reject_unknown_names(
        [name for name in os.environ if name.startswith(PREFIX) and not SERVICE_LINKS.fullmatch(name)],
        [PREFIX + name.upper() for name in Settings.model_fields],
        "the environment",
    )
    try:
        overrides = EnvSettingsSource(Settings)() | {k: v for k, v in flags.items() if v is not None}
        home = Path(overrides.get("home", Settings.model_fields["home"].default)).expanduser()
        overrides["home"] = home
        return Settings(**(_read_file(home / SETTINGS_FILE_NAME) | overrides))
    except SettingsError as error:
        raise UserError(f"A {PREFIX}* variable must hold JSON: {error}.") from error
    except ValidationError as error:
        # The values stay out of the message, because some hold passwords.
        details = "; ".join(": ".join([*map(str, item["loc"]), item["msg"]]) for item in error.errors())
        raise UserError(
            f"Invalid setting: {details}. Correct it in the environment or kgserve.toml."
        ) from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    _reject_unknown_names(list(values), [name for name in Settings.model_fields if name != "home"], str(path))
    return values


def _reject_unknown_names(names: list[str], valid_names: list[str], source: str) -> None:
    for name in names:
        if name not in valid_names:
            matches = difflib.get_close_matches(name, valid_names, n=1, cutoff=0.8)
            hint = f"Did you mean {matches[0]}?" if matches else f"Valid names: {', '.join(valid_names)}."
            raise UserError(f"Unknown setting {name} in {source}. {hint}")
