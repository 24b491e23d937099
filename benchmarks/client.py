"""Starts `pcoc serve` as a user would, and calls its routes."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests


@dataclass(frozen=True)
class Client:
    url: str

    def call(self, route: str, **body: Any) -> Any:
        """A GET, or with a body a POST. Any status but success raises."""
        response = requests.request("POST" if body else "GET", self.url + route, timeout=300, **body)
        response.raise_for_status()
        return response.json() if response.content else None

    def settled(self) -> dict[str, Any]:
        """The review's state, once the inbox is embedded and the suggestions are up to date."""
        while (state := self.call("/review"))["embedding"] or state["refreshing"]:
            time.sleep(1 if state["embedding"] else 0.05)
        return state


@contextmanager
def served(recognizer: Path, *flags: object) -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "pipeline", "serve", recognizer, "--port", port, *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        try:
            client = Client(f"http://127.0.0.1:{port}")
            health = None
            while not health and process.poll() is None:
                with suppress(requests.ConnectionError):
                    health = client.call("/health")
                time.sleep(0.2)
            yield client
        finally:
            process.kill()
