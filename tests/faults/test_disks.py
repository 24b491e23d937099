import errno
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
from samples import finish, launch, status, write_classes
from watching import STEPS, assert_as_undisturbed, saved, under_way

from pipeline import Recognizer


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 8 MiB, which is mounted in a namespace of its own and goes with it."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=8m small "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def test_the_disk_fills_during_training(job, undisturbed, small_disk, tmp_path):
    arguments = job(tmp_path, "--workers", 2, "--storage", small_disk)
    process = launch(*arguments)
    under_way(tmp_path)
    while process.poll() is None:  # A checkpoint that replaces another frees some room.
        fill(small_disk)
        time.sleep(0.05)
    assert "No space left on device. The previous checkpoint is whole" in finish(process, 2)
    assert 10 <= saved(tmp_path).step < STEPS and status(tmp_path) == "FAILED"
    (small_disk / "filler").unlink()
    finish(launch(*arguments))
    assert_as_undisturbed(tmp_path, undisturbed(2))


def test_the_disk_is_full_when_a_recogniser_is_saved(trained, small_disk, tmp_path):
    def inside(*arguments, code=0):
        """SQLite resolves links, so it cannot reach the disk through /proc."""
        enter = ["nsenter", "--target", small_disk.parts[2], "--user", "--mount", "--preserve-credentials"]
        command = [*enter, sys.executable, "-m", "pipeline", *arguments]
        return finish(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True), code)

    first, more = write_classes(tmp_path / "first", {"a": 1, "b": 2}, 3), write_classes(tmp_path / "more", {"c": 3}, 3)
    inside("teach", trained, first, "--out", out := tmp_path / "disk" / "r")
    before = inside("predict", out, more)
    fill(small_disk)
    assert "No space left on device" in inside("teach", out, more, code=2)
    assert inside("predict", out, more) == before


KEEPS_SAVING = """
import itertools, sys
from pipeline import Recognizer
from samples import picture

recognizer = Recognizer.load(sys.argv[1])
for kind in itertools.count(len(recognizer.labels)):
    recognizer.teach([picture(kind, 0)], [str(kind)])
    recognizer.save(sys.argv[2])
    print(kind, flush=True)
"""


def test_a_kill_while_a_recogniser_is_saved(trained, tmp_path):
    source, moments = trained, random.Random(0)
    for _ in range(8):
        command = [sys.executable, "-c", KEEPS_SAVING, source, tmp_path / "r"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            lines = [process.stdout.readline()]
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
            done = int([*lines, *process.stdout][-1]) + 1
        source = tmp_path / "r"
        labels = Recognizer.load(source).labels
        assert len(labels) in (done, done + 1) and labels == [str(kind) for kind in range(len(labels))]
