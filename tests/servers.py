"""Real PostgreSQL, PgBouncer, Redis and S3 servers on loopback, which a test may stop and restart."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import botocore.session
import psycopg
import pytest
import redis
from botocore.exceptions import BotoCoreError, ClientError


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=60, ignoring=()):
    """Poll until `condition` returns a true value, and return it."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            if value := condition():
                return value
        except ignoring:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s: {condition}"
        time.sleep(0.03)


def find_program(name, *extra_directories):
    """Return the program's path. If it is not installed, skip the test, or fail it in CI."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, extra_directories)]))
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return path


class Server:
    """A child process with a dedicated directory and port, which runs during a `with` block."""

    stop_signal = signal.SIGKILL
    startup_errors = ()
    user = None

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="kgserve-test-"))
        self.port = find_free_port()
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def run_as_unprivileged_user(self):
        """PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() == 0:
            self.user = pwd.getpwnam("nobody").pw_uid
            os.chown(self.directory, self.user, -1)

    def start(self):
        log = self.directory / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                self.build_command(), cwd=self.directory, user=self.user, stdout=output, stderr=output
            )
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), ignoring=self.startup_errors)
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        self.resume()
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # an immediate shutdown: the next start recovers as after a crash
    startup_errors = psycopg.OperationalError

    def __init__(self, *, fsync=False, primary=None):
        """With `primary`, this is a standby that has the primary's current data and streams no more."""
        debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.programs = Path(find_program("initdb", *debian_directories)).resolve().parent
        super().__init__()
        self.fsync = fsync
        self.run_as_unprivileged_user()
        program, options = "initdb", ["-U", "kgserve", "-A", "trust", "-E", "UTF8", "--no-locale"]
        if primary:
            program, options = "pg_basebackup", ["-d", primary.get_url("postgres"), "--checkpoint", "fast"]
        subprocess.run(
            [self.programs / program, "-D", "data", "--no-sync", *options],
            cwd=self.directory,
            user=self.user,
            check=True,
            capture_output=True,
        )
        if primary:
            (self.directory / "data" / "standby.signal").touch()

    def build_command(self):
        options = [
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-c",
            f"fsync={self.fsync}",
        ]
        return [self.programs / "postgres", *options]

    def get_url(self, name):
        return f"postgresql://kgserve@127.0.0.1:{self.port}/{name}"

    def is_ready(self):
        return self.execute("SELECT 1")

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def execute(self, statement):
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            return connection.execute(statement)


class PgBouncer(Server):
    """A pooler in transaction mode. `url` connects through it to the database at `database_url`."""

    startup_errors = psycopg.OperationalError

    def __init__(self, database_url):
        self.program = find_program("pgbouncer", "/usr/sbin")
        super().__init__()
        self.run_as_unprivileged_user()
        address = urlsplit(database_url)
        self.url = f"postgresql://kgserve@127.0.0.1:{self.port}{address.path}"
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={address.port} user=kgserve\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )

    def build_command(self):
        return [self.program, "pgbouncer.ini"]

    def is_ready(self):
        with psycopg.connect(self.url) as connection:
            return connection.execute("SELECT 1")


class Redis(Server):
    """Saves only on request, and loads the saved data when it restarts."""

    startup_errors = redis.ConnectionError

    def __init__(self, *options):
        self.program, self.options = find_program("redis-server"), options
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)

    def build_command(self):
        return [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.options]

    def is_ready(self):
        return self.client.ping()


class RedisSentinel(Redis):
    """One sentinel that monitors `primary` as the service `cache`."""

    def __init__(self, primary):
        super().__init__()
        (self.directory / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\nsentinel monitor cache 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds cache 2000\n"
        )

    def build_command(self):
        return [self.program, "sentinel.conf", "--sentinel"]


@contextmanager
def start_redis_cluster():
    """Yield the two nodes of a Redis Cluster. Each has half of the slots."""
    with ExitStack() as stack:
        bus_ports = [find_free_port(), find_free_port()]
        nodes = [
            stack.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", str(bus_port)))
            for bus_port in bus_ports
        ]
        for index, node in enumerate(nodes):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", index * 8192, index * 8192 + 8191)
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, bus_ports[1])
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
        yield nodes


class S3(Server):
    """SeaweedFS with one bucket. `variables` points an S3 client at it and at nothing else."""

    startup_errors = (OSError, BotoCoreError, ClientError)
    bucket = "models"

    def __init__(self):
        self.program = find_program("weed")
        super().__init__()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        credentials = [{"accessKey": "test-key", "secretKey": "test-secret"}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def build_command(self):
        ports = ("master.port", "volume.port", "filer.port")
        ports += tuple(f"{part}.port.grpc" for part in ("master", "volume", "filer", "s3"))
        return [
            self.program,
            f"-logdir={self.directory}",
            "server",
            f"-dir={self.directory}",
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3", "-s3.config=s3.json", f"-s3.port={self.port}", "-s3.port.iceberg=0"),
            *(f"-{part}.localSocket={self.directory}/{part}.sock" for part in ("filer", "s3")),
            *("-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"),
            *(f"-{port}={find_free_port()}" for port in ports),
        ]

    def is_ready(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        client = botocore.session.get_session().create_client(
            "s3",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id="test-key",
            aws_secret_access_key="test-secret",
            region_name="us-east-1",
        )
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=self.bucket)
        return client.put_object(Bucket=self.bucket, Key="ready", Body=b"ready")
