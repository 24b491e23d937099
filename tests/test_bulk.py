import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import encoded, finish, launch, pcoc, picture, wait_for, write_classes, written

from pipeline import PcocError, Recognizer
from pipeline.locations import Location


def rows(out):
    return pq.read_table(out).to_pylist()


@pytest.fixture
def inbox(tmp_path):
    folder = write_classes(tmp_path / "inbox", {"x": 100, "y/z": 101, "new": 300}, 100, start=50, noise=15)
    (folder / "broken.jpg").write_bytes(b"<html>")
    return folder


def test_it_answers_as_predict_does_with_a_row_for_each_unreadable_file(saved, inbox, capsys):
    picture(100, 999).save(os.fsencode(inbox) + b"/\xe9.png")
    pcoc("predict-bulk", saved, inbox, "--out", inbox / "out", "--embeddings", "--top", 2, "--no-ray")
    found = {row["path"]: row for row in rows(inbox / "out")}
    broken = found.pop(str(inbox / "broken.jpg"))
    assert "HTML page" in broken["error"] and broken["p_novel"] is None and found.pop(f"{inbox}/\\udce9.png")["nearest"]
    assert "302 images" in capsys.readouterr().out and len(found) == 300
    for row, expected in zip(found.values(), Recognizer.load(saved).predict(list(found)), strict=True):
        assert (row["label"], row["top"][0]["label"], row["error"]) == (expected.label, expected.nearest, None)
        assert row["p_novel"] == pytest.approx(expected.p_novel, abs=1e-4) and len(row["embedding"]) == 64


def test_parquet_is_read_across_uneven_row_groups(saved, tmp_path):
    files = [encoded(picture(100 + n % 5, n, noise=15)) for n in range(400)]
    table = pa.table({"img": [{"bytes": file, "path": None} for file in files] + [None]})
    with pq.ParquetWriter(tmp_path / "in.parquet", table.schema) as writer:
        for start, length in ((0, 10), (10, 300), (310, 91)):
            writer.write_table(table.slice(start, length))
    pcoc("predict-bulk", saved, tmp_path / "in.parquet", "--out", tmp_path / "out", "--no-ray")
    *found, empty = rows(tmp_path / "out")
    assert [row["row"] for row in found] == list(range(400)) and empty["error"] == "no image data"
    expected = [one.p_novel for one in Recognizer.load(saved).predict(files)]
    np.testing.assert_allclose([row["p_novel"] for row in found], expected, atol=1e-4)


def test_a_second_run_must_be_the_same_job_and_a_users_folder_is_left_alone(saved, inbox, tmp_path):
    command = ("predict-bulk", saved, inbox, "--no-ray", "--out")
    pcoc(*command, tmp_path / "out")
    with pytest.raises(PcocError, match="holds other files"):
        pcoc(*command, tmp_path / "photos")
    with pytest.raises(PcocError, match="The flags changed"):
        pcoc(*command, tmp_path / "out", "--embeddings")
    pcoc("forget", saved, "a")
    picture(0, 0).save(inbox / "later.png")
    with pytest.raises(PcocError, match="The images and recogniser changed"):
        pcoc(*command, tmp_path / "out")


@pytest.mark.processes
def test_from_a_bucket_to_a_bucket(saved, bucket):
    for n in range(3):
        Location(f"{bucket}/bulk/day {n}/=image.png").write(encoded(picture(100 + n, 50, noise=15)))
    pcoc("predict-bulk", saved, f"{bucket}/bulk", "--out", f"{bucket}/answers", "--no-ray")
    out = Location(f"{bucket}/answers")
    found = pq.read_table(out.path, filesystem=out.fs).to_pylist()
    assert [(row["path"], row["nearest"]) for row in found] == [
        (f"{bucket}/bulk/day {n}/=image.png", label) for n, label in enumerate("abc")
    ]


@pytest.mark.processes
def test_after_an_actor_and_then_the_driver_are_killed_every_image_is_there_once(cluster, saved, tmp_path):
    files = [encoded(picture(100 + n % 5, n)) for n in range(100)] * 150
    pq.write_table(pa.table({"image": files}), tmp_path / "in.parquet", row_group_size=500)
    command, out = ("predict-bulk", saved, tmp_path / "in.parquet", "--out", tmp_path / "out"), tmp_path / "out"
    driver = launch(*command, env=cluster[1])
    wait_for(lambda: len(list(out.glob("part-*"))) >= 2)
    next(p for p in psutil.Process(cluster[0].pid).children(True) if "_Actor" in " ".join(p.cmdline())).kill()
    wait_for(lambda: len(list(out.glob("part-*"))) >= 12)
    driver.send_signal(signal.SIGKILL)
    finish(driver, -signal.SIGKILL)
    assert not (out / "_SUCCESS").exists()
    early = {part: written(part) for part in out.glob("part-*")}
    assert "are done" in finish(launch(*command, env=cluster[1]))
    assert sorted(row["row"] for row in rows(out)) == list(range(len(files)))
    assert len(early) >= 12 and early == {part: written(part) for part in early} and (out / "_SUCCESS").exists()


@pytest.mark.processes
def test_an_item_that_kills_its_actor_every_time_ends_the_job(cluster):
    script = """
import os
from pipeline.distributed.pool import pool_map
from pipeline.distributed.settings import PoolSettings
from pipeline.model.settings import ComputeSettings
list(pool_map(lambda settings: os._exit, [1], PoolSettings(), ComputeSettings(device="cpu")))
"""
    done = subprocess.run([sys.executable, "-c", script], env=cluster[1], capture_output=True, text=True)
    assert "killed again and again" in done.stderr and "core_worker" not in done.stderr
