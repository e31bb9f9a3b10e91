"""install.py's choice of packages, and the programs in a server-only installation."""

import json
import os
import subprocess
import sys
from importlib import metadata

import pytest

import install
from kgserve.installation import TRAINER_PACKAGES
from tests.api.harness import publish_synthetic_version


@pytest.fixture
def run_installer(monkeypatch):
    """Return a function that records the arguments and constraints of install.py's pip commands."""

    def run(arguments, installed=(), has_driver=False, is_failing=lambda command: False):
        commands = []

        def record_command(command, **options):
            words = []
            for word in command[len(install.PIP) :]:
                option, _, path = word.partition("=")
                words += install.Path(path).read_text().split() if option == "--constraint" else [word]
            commands.append(words)
            return subprocess.CompletedProcess(command, int(is_failing(words)))

        monkeypatch.setattr(install.subprocess, "run", record_command)
        monkeypatch.setattr(install, "get_installed_version", dict(installed).get)
        monkeypatch.setattr(install.shutil, "which", lambda name: has_driver)
        monkeypatch.setattr(sys, "platform", "linux")
        monkeypatch.setattr(sys, "argv", ["install.py", "--only-dependencies", *arguments])
        install.main()
        return commands

    return run


def get_package_names(variant):
    return set(map(install.get_package_name, install.select_requirements(variant, include_dev=False)))


def test_server_variant_omits_exactly_the_trainer_packages():
    assert get_package_names("cpu") - get_package_names("server") == set(TRAINER_PACKAGES)


def test_default_without_driver_installs_cpu_torch_first(run_installer):
    torch_command, _ = run_installer([])
    assert torch_command[-1] == install.read_pins("cpu")["torch"] + "+cpu"
    assert len(run_installer([], has_driver=True)) == 1


def test_unavailable_cpu_torch_falls_back_to_pypi(run_installer, capsys):
    *_, index_command, main_command = run_installer([], is_failing=lambda words: "--no-deps" in words)
    assert f"--index-url={install.TORCH_CPU_INDEX}" in index_command
    assert install.read_pins("cpu")["torch"] in main_command
    assert "No CPU build" in capsys.readouterr().err


def test_gpu_variant_replaces_cpu_builds_and_overrides_the_torch_pin(run_installer):
    *uninstalls, command = run_installer(["gpu"], {"faiss-cpu": "1.16.1", "torch": "2.13.0+cpu"})
    assert [words[2:] for words in uninstalls] == [["faiss-cpu", "faiss-gpu"], ["torch"]]
    assert [word for word in command if word.startswith("torch==")] == ["torch==2.10.0"]
    assert [word.partition(">")[0] for word in command if word.startswith("faiss") and ">" in word] == [
        "faiss-gpu"
    ]


def test_default_keeps_an_installed_gpu_variant(run_installer):
    (command,) = run_installer([], {"faiss-gpu": "1.15.1", "torch": "2.10.0"})
    assert "torch==2.10.0" in command


def run_without_trainer_packages(program, *arguments):
    hidden_modules = {name.replace("-", "_"): None for name in TRAINER_PACKAGES}
    source = f"import sys; sys.modules.update({hidden_modules}); import kgserve.{program}.__main__"
    return subprocess.run([sys.executable, "-c", source, *arguments], capture_output=True, text=True)


def test_trainer_prints_the_command_that_completes_the_installation():
    process = run_without_trainer_packages("trainer", "train")
    assert process.returncode == 1
    assert process.stderr.endswith(f"-m pip install kgserve=={metadata.version('kgserve')}{os.linesep}")


def test_doctor_passes_without_trainer_packages(sqlite_settings):
    publish_synthetic_version(sqlite_settings, ["a", "b"], {}, [["a", "b"]])
    process = run_without_trainer_packages("api", "doctor", "--json", f"--home={sqlite_settings.home}")
    checks = {check["check"]: check for check in json.loads(process.stdout)["checks"]}
    assert (process.returncode, checks["live model"]["status"]) == (0, "ok")
    assert "can serve but not train" in checks["gpu"]["detail"]
