"""A real PostgreSQL on loopback, for suites and benchmarks."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.relay import free_port
from tests.support.server import wait_until

PASSWORD = "a-password-for-tests"


class Postgres:
    """`with Postgres() as postgres:` starts an empty cluster. Settings are keyword arguments.

    With `standby_of`, a port, it is a streaming standby of the cluster that answers there.
    """

    def __init__(self, standby_of=None, **settings):
        self._standby_of = standby_of
        self.port = free_port()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "password_encryption": "md5",
            **settings,
        }
        # PostgreSQL refuses to run as root.
        self._user = {"user": "postgres"} if os.geteuid() == 0 else {}
        self._process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        try:
            (self._folder / "password").write_text(PASSWORD)
            if self._user:
                shutil.chown(self._folder, "postgres")
            make = "initdb -U embed -A md5 --pwfile password -E UTF8 --no-locale"
            if self._standby_of:
                make = f"pg_basebackup -R --checkpoint fast -d {self.url(port=self._standby_of)}"
            assert self._run(*make.split(), "-D", "data", "--no-sync").wait() == 0, self.log
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        settings = (f"--{name}={value}" for name, value in self._settings.items())
        self._process = self._run("postgres", "-D", "data", *settings)
        wait_until(self._answers, "PostgreSQL")
        return self

    def stop(self):
        self._end(signal.SIGINT)

    def crash(self):
        """No checkpoint, and whatever is only in its log buffers is lost."""
        self._end(signal.SIGQUIT)

    def promote(self):
        assert self.sql("public", "SELECT pg_promote()") == [(True,)]

    def url(self, schema="public", port=None):
        """`port` may be that of a relay."""
        address = f"127.0.0.1:{port or self.port}"
        options = f"sslmode=disable&options=-csearch_path%3D{schema}"
        return f"postgresql://embed:{PASSWORD}@{address}/postgres?{options}"

    def new_schema(self):
        """As good as a new database, and far cheaper."""
        name = f"test_{uuid.uuid4().hex}"
        self.sql("public", f"SET synchronous_commit = on; CREATE SCHEMA {name}")
        return name

    def sql(self, schema, statements):
        """Runs them one by one, and gives the rows of the last."""
        with psycopg.connect(self.url(schema), autocommit=True) as connection:
            for statement in statements.split(";"):
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def _answers(self):
        assert self._process.poll() is None, self.log
        try:
            return self.sql("public", "SELECT 1")
        except psycopg.OperationalError:
            return False

    def _end(self, number):
        if self._process:
            self._process.send_signal(number)
            self._process.wait()

    def _run(self, name, *arguments):
        # Debian keeps the server's programs off PATH.
        installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
        program = shutil.which(name) or (installed[-1] if installed else name)
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(
                [program, *arguments], cwd=self._folder, stdout=log, stderr=log, **self._user
            )
