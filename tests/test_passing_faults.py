"""Disks and buckets that fail for a moment, memory that runs out, and GPUs that cannot be had."""

import os
import signal
import threading
from functools import partial
from hashlib import sha256

import filelock
import pyarrow.parquet as pq
import pytest
import torch
from samples import free_port, pcoc

from pipeline import PcocError, Recognizer
from pipeline.distributed import patience
from pipeline.locations import Location
from pipeline.model import compute
from pipeline.model.settings import ComputeSettings


@pytest.mark.parametrize(
    ("errors", "message"),
    [([OSError("reset")] * 3, None), ([OSError("reset")] * 4, "4 times: reset"), ([MemoryError()], "out of memory")],
)
def test_a_piece_is_tried_again_and_then_the_job_ends_with_a_message(saved, tmp_path, monkeypatch, errors, message):
    write, left = Location.write, list(errors)

    def unreliable(self, content):
        if left and "part-" in self.uri:
            raise left.pop()
        write(self, content)

    monkeypatch.setattr(Location, "write", unreliable)
    monkeypatch.setattr(patience, "PAUSES", (0, 0, 0))
    command = ("predict-bulk", saved, tmp_path / "photos", "--out", tmp_path / "out", "--no-ray")
    if message:
        with pytest.raises(PcocError, match=message):
            pcoc(*command)
    pcoc(*command)
    assert not left and pq.read_table(tmp_path / "out").num_rows == 24


@pytest.fixture
def watched_bucket(monkeypatch, request):
    """A file in a bucket of its own, and a list of functions that see each request and may refuse it."""
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, refusals, port = DomainDispatcherApplication(create_backend_app), [], free_port()

    def app(environ, respond):
        if not any(refuse(environ) for refuse in refusals):
            return moto(environ, respond)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond("403 Forbidden", [("Content-Length", "0")])
        return []

    own = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    for name, value in (own | {"ACCESS_KEY_ID": "testing", "SECRET_ACCESS_KEY": "testing"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = make_server("127.0.0.1", port, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    boto3.client("s3").create_bucket(Bucket=f"bucket-{port}")
    yield Location(f"s3://bucket-{port}/checkpoint"), refusals
    server.shutdown()


def test_a_large_object_is_never_copied_and_is_whole_or_absent(watched_bucket, request):
    (file, refusals), first, second = watched_bucket, os.urandom(25 * 2**20), os.urandom(25 * 2**20)
    refusals.append(lambda call: "HTTP_X_AMZ_COPY_SOURCE" in call)  # As S3 does above 5 GiB.
    file.write(first)
    refusals.append(lambda call: "partNumber=1" in call["QUERY_STRING"])
    with pytest.raises(OSError):
        file.write(second)
    assert sha256(file.read()).digest() == sha256(first).digest()  # In CI, pytest would diff all 25 MB.

    def interrupt(call):
        if "uploads" in call["QUERY_STRING"]:
            refusals.pop()  # A slow request is sent again, and a second Ctrl-C ends the wait.
            os.kill(os.getpid(), signal.SIGINT)

    refusals[1] = interrupt
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    with pytest.raises(KeyboardInterrupt):
        file.write(second)
    assert sha256(file.read()).digest() == sha256(second).digest()


def test_no_upload_outlasts_a_write_that_is_interrupted_as_it_starts(watched_bucket, monkeypatch):
    (file, refusals), start, started = watched_bucket, threading.Thread.start, []
    file.write(b"first")
    ended, late = threading.Event(), []

    def interrupted(thread):
        start(thread)
        if threading.current_thread() is threading.main_thread():
            started.append(thread)
            raise KeyboardInterrupt

    refusals.append(lambda call: ended.wait(2) and late.append(call["REQUEST_METHOD"]))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        file.write(b"second")
    ended.set()
    started[0].join()
    assert not late and file.read() == b"first"


def test_an_old_driver_is_named_with_its_remedy(monkeypatch, capsys, request):
    def too_old(*shape, device):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update it.")

    monkeypatch.setattr(torch, "ones", too_old)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(compute.shutil, "which", lambda name: name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    compute._device.cache_clear()
    request.addfinalizer(compute._device.cache_clear)
    with pytest.raises(PcocError, match=r"too old \(found version 12020\).*update the driver"):
        compute.Compute.start(ComputeSettings(device="cuda"))
    assert compute.Compute.start(ComputeSettings()).device.type == "cpu" and "too old" in capsys.readouterr().err


def test_only_training_tunes_cudnn(train, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    compute.Compute.start(ComputeSettings(precision="bf16"), torch.device("cuda"))
    assert not torch.backends.cudnn.benchmark
    train(tmp_path, "--steps", 1)
    assert torch.backends.cudnn.benchmark


def test_the_lock_file_is_kept_on_every_system(saved, monkeypatch):
    locks = []
    monkeypatch.setattr(
        "pipeline.recognizer.storage.locking.FileLock",
        lambda *a, **k: locks.append(filelock.FileLock(*a, **k)) or locks[-1],
    )
    Recognizer.load(saved).save(saved)
    assert locks and all(lock.preserve_lock_file for lock in locks)
