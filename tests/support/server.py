"""A real server process on loopback."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.support.forked import ForkedCommand
from tests.support.programs import SHARED_PROGRAMS

ROOT = Path(__file__).parents[2]
FRESH = [sys.executable, "-m", "app"]
_LISTENING = re.compile(r"running on (https?://\S+:\d+)")
# httpx would read the public authorities' certificates for each client.
_TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def wait_until(condition, what, seconds=120):
    """Polls, and gives the first true result. The limit only ends a hang."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(0.001 + waited / 10, 0.02))
    return result


def memory_bytes(pid, field="VmRSS"):
    """Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


class Server:
    """`with Server(folder, "--flag", value) as server:` starts it, and stops it cleanly.

    It can be killed or stopped, and started again on the same port and folder. With
    `command=FRESH` it is a new interpreter, which is slower to start but is what a user gets.
    A `brisk` one looks for expired rows and due snapshots many times a second.
    """

    def __init__(
        self, data_dir, *flags, devices=1, env=None, share_programs=True, command=None, brisk=False
    ):
        self.data_dir = Path(data_dir)
        self.flags = [str(flag) for flag in flags]
        self.env = {
            "JAX_PLATFORMS": "cpu",
            "TPU_SKIP_MDS_QUERY": "1",
            "JAX_NUM_CPU_DEVICES": str(devices),
            **(env or {}),
        }
        self.command = command
        self.port = 0
        self.process = self.http = self.url = None
        self._log_path = None
        self._share_programs, self._brisk = share_programs, brisk

    def spawn(self):
        """Starts the process and waits for nothing."""
        programs = self.data_dir / "compiled"
        if self._share_programs and not programs.exists():
            SHARED_PROGRAMS.mkdir(parents=True, exist_ok=True)
            self.data_dir.mkdir(parents=True, exist_ok=True)
            programs.symlink_to(SHARED_PROGRAMS)
        inherited = {n: v for n, v in os.environ.items() if not n.startswith("EMBED_")}
        own = ["--data-dir", str(self.data_dir), "--port", str(self.port)]
        self.data_dir.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            dir=self.data_dir.parent, prefix="server-", suffix=".log", delete=False
        ) as log:
            self._log_path = Path(log.name)
            arguments, env = ["serve", *own, *self.flags], inherited | self.env
            if self.command is None:
                self.process = ForkedCommand(arguments, env, log.name, self._brisk)
            else:
                command = [*self.command, *arguments]
                self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        return self

    def wait_listening(self, **client_options):
        self.url = wait_until(lambda: self._running() and _LISTENING.search(self.log), "a port")[1]
        self.port = int(self.url.rpartition(":")[2])
        client_options.setdefault("verify", _TRUSTS_NOBODY)
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, **client_options)
        return self

    def wait_ready(self):
        wait_until(lambda: self._running() and self.http.get("/readyz").is_success, "/readyz")
        return self

    def start(self, **client_options):
        try:
            return self.spawn().wait_listening(**client_options).wait_ready()
        except BaseException:
            self.kill()
            raise

    def wait_exit(self):
        """Gives the exit status."""
        try:
            return self.process.wait(120)
        finally:
            self.kill()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.wait_exit() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
        if self.http:
            self.http.close()

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def records(self):
        """The log's JSON lines."""
        return [json.loads(line) for line in self.log.splitlines() if line.startswith("{")]

    def memory(self, field="VmRSS"):
        return memory_bytes(self.process.pid, field)

    def call(self, method, path, body=None, status=(200, 201), **options):
        """Sends JSON, checks the status and gives the decoded reply."""
        reply = self.http.request(method, path, json=body, **options)
        expected = status if isinstance(status, tuple) else (status,)
        assert reply.status_code in expected, f"{reply.status_code} {reply.text[:2000]}"
        return reply.json()

    def _running(self):
        assert self.process.poll() is None, f"the server exited:\n{self.log}"
        return True

    def __enter__(self):
        return self.start()

    def __exit__(self, error_type, *_):
        if error_type is None and self.process.poll() is None:
            self.stop()
        else:
            self.kill()
