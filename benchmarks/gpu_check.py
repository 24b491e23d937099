"""Runs the CUDA tests and benchmarks, and ends with a table to paste into a bug report. `make gpu-check` calls it.

Only the last check needs Ray. With PCOC_CPU_AS_GPU=1 it rehearses on the CPU.
"""

import json
import os
import platform
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.harness import scratch_home
from pipeline.console import say
from pipeline.model.compute import cuda_works


def checks(device: str, scratch: Path) -> dict[str, tuple[str, int]]:
    """Each one's arguments to Python, and its limit in seconds. The limits add up to under ten minutes."""
    steps = {"device": device, "steps": 12, "warm_up": 6, "ways": 40 if device == "cuda" else 10}
    found = {
        "CUDA tests": ("-m pytest -q --tb=short tests/test_cuda.py", 150),
        "training steps": ("-m benchmarks.bare " + json.dumps(steps, separators=(",", ":")), 90),
        "prediction": (f"-m benchmarks.prediction --device {device} --rounds 1", 180),
    }
    job = f"-m pipeline meta-train --device {device} --steps 20 --out {scratch}/run"
    return found | ({"a job on Ray, with every GPU": (job, 150)} if find_spec("ray") else {})


def _run(arguments: str, limit: int) -> tuple[str, str]:
    with subprocess.Popen(
        [sys.executable, *arguments.split()], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            process.terminate()
            return "FAILED: too slow", process.communicate()[0]
    return "FAILED" if process.returncode else "passed", output


def main() -> None:
    if not (cuda_works() or os.environ.get("PCOC_CPU_AS_GPU")):
        sys.exit(f"torch {torch.__version__} (built for CUDA {torch.version.cuda}) finds no GPU that it can use.")
    cards = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count() * cuda_works())]
    rows = {
        "GPUs": ", ".join(cards) or "none: the CPU stands in",
        "software": f"torch {torch.__version__}, CUDA {torch.version.cuda}, Python {platform.python_version()}",
        "machine": f"{platform.platform()}, {os.cpu_count()} cores",
    }
    outputs = []
    with scratch_home() as scratch:
        for name, (arguments, limit) in checks("cuda" if cards else "cpu", scratch).items():
            say(f"Running {name}")
            began = time.monotonic()
            result, output = _run(arguments, limit)
            rows[name] = f"{result}, {time.monotonic() - began:.0f} s"
            outputs.append("\n".join([f"# {name}", *output.splitlines()[-18 if result == "passed" else -40 :]]))
    say("\n".join(["", "| check | result |", "|---|---|", *(f"| {name} | {text} |" for name, text in rows.items())]))
    say("\n```text\n" + "\n\n".join(outputs) + "\n```")
    sys.exit(any(text.startswith("FAILED") for text in rows.values()))


if __name__ == "__main__":
    main()
