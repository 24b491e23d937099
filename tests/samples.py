"""Generated images, and ways to run the command."""

import csv
import io
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
import torch
from PIL import ExifTags, Image
from safetensors.torch import load_file

from pipeline import cli
from pipeline.locations import Location, digest
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.step import Stepper

ROOT = Path(__file__).parents[1]
_CONFIGS = tempfile.TemporaryDirectory()


def keys(**settings):
    """The flag for settings that only a config file can hold."""
    file = Path(_CONFIGS.name, f"{digest(settings)}.yaml")
    file.write_text(json.dumps(settings))
    return f"--config={file}"


QUICK = (keys(val_tasks=10, fit_images=100), "--threads", 1, "--augment", "glyphs")


def injected(recognizer, change):
    """Changes its state in a way for which it has no method."""
    recognizer._working_copy.change(change)


def picture(kind, nth, size=16, noise=25.0):
    """Class `kind` is a pattern of coloured blocks, and its images differ by noise."""
    pattern = np.random.default_rng(kind).uniform(40, 215, (4, 4, 3))
    pattern = pattern + np.random.default_rng([kind, nth]).normal(0, noise, pattern.shape)
    return Image.fromarray(pattern.clip(0, 255).astype(np.uint8)).resize((size, size), Image.Resampling.NEAREST)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def written(path):
    """Changes when the file is written or replaced, and not when it is read."""
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns


def write_classes(root, classes, count, start=0, **looks):
    """`classes` maps folder names to kinds."""
    for name, kind in classes.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for nth in range(start, start + count):
            picture(kind, nth, **looks).save(root / name / f"{nth}.png")
    return root


def examples(counts, start=0, **looks):
    """`counts` maps labels to numbers of images. The n-th label is class 100 + n, which training has not seen."""
    pairs = [
        (picture(100 + k, start + n, **looks), label)
        for k, (label, count) in enumerate(counts.items())
        for n in range(count)
    ]
    return [image for image, _ in pairs], [label for _, label in pairs]


def p_novel(recognizer, images):
    return [found.p_novel for found in recognizer.predict(images)]


def pcoc(*arguments):
    cli.run([str(argument) for argument in arguments])


def printed(capsys, *arguments, delimiter=","):
    capsys.readouterr()
    pcoc(*arguments)
    out, printed.said = capsys.readouterr()
    return list(csv.DictReader(io.StringIO(out), delimiter=delimiter))


@contextmanager
def interrupted_after(share):
    """The training inside is stopped, as by Ctrl-C, once this share of it is done."""
    step = Stepper.__call__

    def interrupted(self, episodes, progress):
        if progress > share:
            raise KeyboardInterrupt
        return step(self, episodes, progress)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "__call__", interrupted)
        yield


def launch(*arguments, **options):
    command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, code=0):
    output = process.communicate(timeout=400)[0]
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return output


def same_weights(first, second):
    a, b = (load_file(Path(out) / "model" / "weights.safetensors") for out in (first, second))
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def run_id(out):
    return json.loads((Path(out) / "run.json").read_text())["run_id"]


def query(sql, *values):
    with closing(sqlite3.connect(Path(os.environ["PCOC_HOME"]) / "mlflow.db", timeout=30)) as database:
        return database.execute(sql, values).fetchall()


def checkpoint(out):
    return Checkpoint.load(Location(json.loads((out / "run.json").read_text())["folder"]) / "checkpoint.safetensors")


def tags(out):
    return dict(query("select key, value from tags where run_uuid = ?", run_id(out)))


def status(out):
    return query("select status from runs where run_uuid = ?", run_id(out))[0][0]


def logged_steps(out, metric="loss"):
    return [
        s
        for (s,) in query("select step from metrics where run_uuid = ? and key = ? order by step", run_id(out), metric)
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return found


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(command, port, **options):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        wait_for(lambda: listening(port) or process.poll() is not None)
        assert process.poll() is None, command
        yield process
    finally:
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.terminate()
        process.wait(60)
        for child in psutil.wait_procs(family, 5)[1]:
            child.kill()


@contextmanager
def browser():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("PCOC_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on PATH, or its path in PCOC_CHROMIUM")
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=path, args=["--disable-quic"])) as found,
    ):
        yield found


@contextmanager
def serving(recognizer, inbox=None, token=None, draw=None, port=None, vocabulary=None):
    """The service in a thread of this process. Yields its address."""
    import uvicorn

    from pipeline import Recognizer
    from pipeline.service.app import create_app
    from pipeline.service.review import Review

    review = Review(Recognizer.load(recognizer), recognizer, inbox, draw, vocabulary)
    app, port = create_app(review, token), port or free_port()
    service = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error", timeout_graceful_shutdown=2))
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        wait_for(lambda: service.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        service.should_exit = True
        thread.join()


def settled(url):
    def state():
        found = requests.get(f"{url}/review").json()
        assert found["problem"] is None
        return not (found["embedding"] or found["refreshing"]) and found

    return wait_for(state)


def has_position(file):
    return bool(Image.open(io.BytesIO(file)).getexif().get_ifd(ExifTags.IFD.GPSInfo)) or b"GPSLatitude" in file
