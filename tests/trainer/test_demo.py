import json
import os
import signal
import subprocess
import sys

from tests.servers import find_program

DEMO_COMMAND = [sys.executable, "-m", "kgserve.trainer", "demo", "--port", "0"]


def test_printed_requests_succeed_and_user_home_is_unmodified(tmp_path):
    find_program("curl")
    home, temporary_directory = tmp_path / "home", tmp_path / "tmp"
    for directory in home, temporary_directory:
        directory.mkdir()
    user_variables = {
        "KGSERVE_HOME": str(home),
        "KGSERVE_DATABASE_URL": f"sqlite:///{home}/user.db",
        "KGSERVE_MODEL_STORE": str(home),
    }
    environment = os.environ | user_variables | {"TMPDIR": str(temporary_directory), "no_proxy": "127.0.0.1"}
    with subprocess.Popen(DEMO_COMMAND, cwd=home, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            script = []
            for line in demo.stdout:
                if line.startswith(("AUTH=", "curl", "  -d")):
                    script.append(line.replace("curl", "curl --silent --fail --write-out '\\n'"))
                if line.startswith("Ctrl-C"):
                    break
            output = subprocess.check_output(["sh", "-ec", "".join(script)], env=environment, text=True)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    personal, filtered, similar, together, write_result, new_user = map(json.loads, output.splitlines())
    sources = [response["source"] for response in (personal, filtered, similar, together, new_user)]
    assert sources == ["personal", "personal", "similar", "together", "personal"]
    assert similar["items"][0]["item_id"].endswith("-tent")
    assert personal["items"][0]["because"]["history"]
    assert all(
        "gas-canister" in item["item_id"] or "cook-set" in item["item_id"] for item in together["items"]
    )
    assert write_result["accepted"] == 1
    assert not list(home.iterdir())
    assert not list(temporary_directory.glob("kgserve-*"))


def test_keep_rejects_nonempty_directory(tmp_path):
    (tmp_path / "kgserve.db").write_text("existing data")
    result = subprocess.run([*DEMO_COMMAND, "--keep", tmp_path], capture_output=True, text=True, check=False)
    assert "is not empty" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing data"]
