"""Runs the `surtitle` command and HTTP servers as subprocesses."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil

from infra.kafka import find_free_port

SURTITLE_COMMAND = [sys.executable, "-m", "surtitle"]
HTTP_TIMEOUT_S = 5
STARTUP_TIMEOUT_S = 600
SHUTDOWN_TIMEOUT_S = 40
POLL_INTERVAL_S = 0.05
LOG_TAIL_LENGTH = 3000
KAFKA_TOPIC_SETTINGS = ("broker", "topic_prefix", "partitions")

_opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def build_environment(**settings):
    """Return the current environment plus a `SURTITLE_*` variable for each truthy setting.

    `asr_model` or `asr_models` replaces the tests' lists. `asr_models={}` selects the defaults.
    """
    environment = dict(os.environ)
    if settings.get("asr_model") or "asr_models" in settings:
        environment.pop("SURTITLE_ASR_MODELS", None)
    for name, value in settings.items():
        if not value:
            continue
        encoded_value = json.dumps(value) if isinstance(value, dict | list) else str(value)
        environment[f"SURTITLE_{name.upper()}"] = encoded_value
    return environment


def run_command(*arguments, stdin=b"", **settings):
    """Run `surtitle` to completion, and return the result with its output decoded."""
    command = [*SURTITLE_COMMAND, *map(str, arguments)]
    environment = build_environment(**settings)
    result = subprocess.run(command, input=stdin, env=environment, capture_output=True)
    result.stdout = result.stdout.decode()
    result.stderr = result.stderr.decode()
    return result


def fetch_text(url):
    """Return the response body of a GET request for `url`."""
    with _opener_without_proxy.open(url, timeout=HTTP_TIMEOUT_S) as response:
        return response.read().decode()


class ServerProcess:
    """An HTTP server subprocess that is ready once `ready_path` responds with success.

    The constructor starts it. Leaving its context kills it and its descendants.
    """

    def __init__(self, command, port, log_path, environment=None, ready_path="/readyz"):
        self.url = f"http://127.0.0.1:{port}"
        self.log_path = log_path
        self.startup_duration_s = None
        self._command = command
        self._environment = environment
        self._ready_path = ready_path
        self.start()

    def start(self):
        """Start the process, or restart it after `stop`. Its output is appended to the log."""
        self._started_at_s = time.monotonic()
        with self.log_path.open("ab") as log_file:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=log_file, stderr=log_file
            )

    def read_log(self):
        return self.log_path.read_text()

    def is_ready(self):
        """Probe the readiness endpoint once. Fail the test if the process has exited."""
        assert self.process.poll() is None, self.read_log()[-LOG_TAIL_LENGTH:]
        try:
            fetch_text(self.url + self._ready_path)
        except OSError:
            return False
        return True

    def wait_until_ready(self, timeout_s=STARTUP_TIMEOUT_S):
        """Block until the server is ready, and return it."""
        deadline_s = time.monotonic() + timeout_s
        while not self.is_ready():
            assert time.monotonic() < deadline_s, self.read_log()[-LOG_TAIL_LENGTH:]
            time.sleep(POLL_INTERVAL_S)
        self.startup_duration_s = time.monotonic() - self._started_at_s
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number` to the process, and return its exit code."""
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(SHUTDOWN_TIMEOUT_S)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self.process.pid).children(recursive=True):
                    child.kill()
        self.stop(signal.SIGKILL)


class SurtitleServer(ServerProcess):
    """A `surtitle serve` subprocess."""

    def __init__(self, command, port, log_path, settings):
        super().__init__(command, port, log_path, build_environment(**settings))
        self.data_dir = Path(settings["data_dir"])
        self.rtp_port = settings.get("rtp_port")
        self._settings = settings

    @property
    def client_settings(self):
        """The settings with which a client reaches the server: its topics, or else its URL."""
        if not self._settings.get("broker"):
            return {"url": self.url}
        return {
            name: self._settings[name] for name in KAFKA_TOPIC_SETTINGS if name in self._settings
        }


def start_server(directory, *stages, cpu_core=None, **settings):
    """Start `surtitle serve` on a free port, with its log and default data_dir in `directory`."""
    port = find_free_port()
    command = [*SURTITLE_COMMAND, "serve", "--port", str(port)]
    command += [f"--stage={stage}" for stage in stages]
    if cpu_core is not None:
        command = ["taskset", "-c", str(cpu_core), *command]
    settings.setdefault("data_dir", directory / f"data-{port}")
    log_path = directory / f"{'-'.join(stages)}-{port}.log"
    return SurtitleServer(command, port, log_path, settings)
