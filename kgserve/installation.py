"""The difference between a server-only installation and a complete one.

install.py reads this module before any dependency is installed, so it imports only the standard library.
"""

import shlex
import sys
from importlib import metadata
from importlib.util import find_spec

TRAINER_PACKAGES = (
    "croniter",
    "fastexcel",
    "optuna",
    "polars",
    "pyoxigraph",
    "safetensors",
    "scipy",
    "threadpoolctl",
    "torch",
    "torch-geometric",
)
"""The dependencies in pyproject.toml that a server-only installation omits."""


def describe_missing_packages() -> str | None:
    """Return the missing trainer packages with the command that installs them, or None if there are none."""
    missing_packages = [name for name in TRAINER_PACKAGES if not find_spec(name.replace("-", "_"))]
    if not missing_packages:
        return None
    # pip keeps the installed kgserve, which satisfies this requirement, and adds its missing dependencies.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"kgserve=={metadata.version('kgserve')}"])
    return (
        f"This installation can serve but not train: it lacks {', '.join(missing_packages)}. Run: {command}"
    )
