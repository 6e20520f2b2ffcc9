"""Real servers on loopback: ours, and Debian's Redis."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import httpx
import pytest


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, model_file, *flags, **variables):
        self.model_file, self._errors = model_file, tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        command = [sys.executable, "-m", "nextitem", "serve", model_file, "--port", 0, "--workers", 2, *flags]
        self.process = subprocess.Popen(
            list(map(str, command)), stderr=self._errors, env=os.environ | variables, start_new_session=True
        )
        self.url = until(lambda: self.said("Serving.") or self.process.poll() is not None, 240)[0]["url"]
        # A connection for each request, so that requests are spread over the workers.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.client = httpx.Client(base_url=self.url, timeout=60, limits=limits, trust_env=False, verify=False)

    def said(self, start=""):
        with open(self._errors.name) as lines:
            messages = [json.loads(line) for line in lines if line.endswith("\n")]
        return [message for message in messages if message["message"].startswith(start)]

    def ask(self, path="/v1/recommend", **body):
        response = self.client.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, **event):
        return self.ask("/v1/events", **event)

    def change(self, action, outcome="Reloaded."):
        before = len(self.said(outcome))
        action()
        return until(lambda: self.said(outcome)[before:])[0]

    def metric(self, start):
        lines = self.client.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(start))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self._errors.close()


class Redis:
    def __init__(self):
        if shutil.which("redis-server") is None:
            missing = pytest.fail if os.environ.get("NEXTITEM_REQUIRE_SERVICES") else pytest.skip
            missing("Redis is not installed: apt-get install redis-server")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://:hush-hush@127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", "hush-hush"]
        self.process = subprocess.Popen(["redis-server", *flags], stdout=subprocess.PIPE, text=True)
        assert any("Ready to accept" in line for line in self.process.stdout)

    def stop(self):
        self.process.kill()
        self.process.communicate()


def plain(answer):
    """An answer as the library gives it."""
    return {name: answer[name] for name in ("items", "unknown", "fallback")}


def ids(answer):
    return [item["item_id"] for item in answer["items"]]
