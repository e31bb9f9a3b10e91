"""Install kgserve and its pinned dependencies into the environment of the Python that runs this script.

`pip install .` also works. This script adds what package metadata cannot express: omitting the trainer's
dependencies, replacing faiss-cpu with faiss-gpu, and choosing the build of torch.
"""

import argparse
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PIP = (sys.executable, "-m", "pip")
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def get_package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0].lower()


def get_installed_version(package: str) -> str | None:
    return next((distribution.version for distribution in metadata.distributions(name=package)), None)


def read_pins(variant: str) -> dict[str, str]:
    """Return the pinned requirement of each package. constraints-gpu.txt overrides constraints.txt."""
    file_names = ["constraints.txt", "constraints-gpu.txt"] if variant == "gpu" else ["constraints.txt"]
    lines = [line for name in file_names for line in (ROOT / name).read_text(encoding="utf-8").splitlines()]
    return {get_package_name(line): line for line in lines if line and not line.startswith("#")}


def select_requirements(variant: str, include_dev: bool) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements: list[str] = project["dependencies"]
    if variant == "server":
        trainer_packages = runpy.run_path(str(ROOT / "kgserve/installation.py"))["TRAINER_PACKAGES"]
        requirements = [
            requirement
            for requirement in requirements
            if get_package_name(requirement) not in trainer_packages
        ]
    if variant == "gpu":
        requirements = [requirement.replace("faiss-cpu", "faiss-gpu") for requirement in requirements]
    return requirements + project["optional-dependencies"]["dev"] if include_dev else requirements


def install_cpu_torch(pin: str) -> None:
    """Install the CPU build of `pin` from pip's configured sources, or else from PyTorch's index.

    PyPI's Linux build of torch depends on several GB of CUDA libraries. It is the fallback.
    """
    command = [*PIP, "install", "--no-deps", f"{pin}+cpu"]
    if (
        subprocess.run(command, stderr=subprocess.DEVNULL).returncode
        and subprocess.run([*command, "--retries=1", f"--index-url={TORCH_CPU_INDEX}"]).returncode
    ):
        print(f"No CPU build of {pin} is available. Installing the larger CUDA build.", file=sys.stderr)


def install_dependencies(variant: str, include_dev: bool) -> None:
    pins = read_pins(variant)
    # faiss-cpu and faiss-gpu write the same files, so uninstalling one also breaks the other.
    if get_installed_version("faiss-cpu" if variant == "gpu" else "faiss-gpu"):
        subprocess.run([*PIP, "uninstall", "--yes", "faiss-cpu", "faiss-gpu"], check=True)
    if variant == "cpu" and sys.platform == "linux":
        install_cpu_torch(pins["torch"])
    elif variant in ("cuda", "gpu") and (get_installed_version("torch") or "").endswith("+cpu"):
        subprocess.run([*PIP, "uninstall", "--yes", "torch"], check=True)  # it would satisfy the pin
    with tempfile.TemporaryDirectory() as directory:
        constraints_path = Path(directory, "constraints.txt")
        constraints_path.write_text("\n".join(pins.values()), encoding="utf-8")
        # Without these options, pip reports the packages that the variant omits as conflicts.
        options = ["--no-warn-conflicts", f"--constraint={constraints_path}"]
        subprocess.run([*PIP, "install", *options, *select_requirements(variant, include_dev)], check=True)


def choose_default_variant() -> str:
    """Return gpu if it is already installed, else cuda if there is an NVIDIA driver, else cpu."""
    if get_installed_version("faiss-gpu"):
        return "gpu"
    return "cuda" if shutil.which("nvidia-smi") else "cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "variant",
        nargs="?",
        choices=["server", "cpu", "cuda", "gpu"],
        default=choose_default_variant(),
        help="server: no trainer. cpu: torch without CUDA. cuda: torch with CUDA. "
        "gpu: torch and FAISS with one CUDA version. Default here: %(default)s.",
    )
    parser.add_argument("--dev", action="store_true", help="Also install the test and lint tools.")
    parser.add_argument("--editable", action="store_true", help="Run kgserve from this checkout.")
    parser.add_argument("--only-dependencies", action="store_true", help="Do not install kgserve itself.")
    options = parser.parse_args()
    try:
        install_dependencies(options.variant, options.dev)
        if not options.only_dependencies:
            target = f"--editable={ROOT}" if options.editable else str(ROOT)
            subprocess.run([*PIP, "install", "--no-deps", target], check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
