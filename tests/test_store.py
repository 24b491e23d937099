import json
import shutil

import numpy as np
import pytest
from samples import QUICK, pcoc, picture, write_classes

from pipeline import PcocError
from pipeline.images.decoding import decode
from pipeline.jobs.inputs import open_data
from pipeline.locations import Location
from pipeline.sources.dispatch import open_source
from pipeline.sources.folders import Naming
from pipeline.sources.settings import SPLITS, SourceSettings
from pipeline.store import ingest as ingesting
from pipeline.store.store import Store

CLASSES = {f"c{k}": k for k in range(12)}


@pytest.fixture
def source(tmp_path):
    return write_classes(tmp_path / "source", CLASSES, 4)


def ingested(source, *flags):
    pcoc("ingest", source, source.parent / "store", "--no-ray", *flags)
    return Store.open(Location.of(source.parent / "store"))


def test_many_runs_and_shards_keep_every_image_with_its_class(source, monkeypatch):
    monkeypatch.setattr(ingesting, "RUN_BYTES", 600)
    monkeypatch.setattr(ingesting, "SHARD_ROWS", 5)
    monkeypatch.setattr(ingesting, "ROW_GROUP", 2)
    store, seen = ingested(source), {}
    assert len(store.manifest.splits["train"].shards) == 5
    for split in SPLITS:
        classes = store.classes(split)
        for row, image in store.read(split, classes.rows()):
            seen.setdefault((split, classes.names[classes.labels()[row]]), set()).add(decode(image).tobytes())
    assert sorted(name for _, name in seen) == sorted(CLASSES)
    assert all(found == {picture(CLASSES[name], n).tobytes() for n in range(4)} for (_, name), found in seen.items())


def test_splits_that_share_classes_are_split_again(tmp_path, capsys):
    write_classes(tmp_path / "source" / "train", CLASSES, 3)
    write_classes(tmp_path / "source" / "test", CLASSES, 2, start=3)
    store = ingested(tmp_path / "source")
    assert "split again by class" in capsys.readouterr().out
    assert [store.classes(split).counts.tolist() for split in SPLITS] == [[5] * 6, [5] * 3, [5] * 3]


def test_too_few_classes_point_to_teach(tmp_path):
    write_classes(tmp_path / "few", {"a": 0, "b": 1, "c": 2}, 4)
    with pytest.raises(PcocError, match="pcoc teach"):
        pcoc("meta-train", "--data", tmp_path / "few", "--no-ray")


def test_unreadable_and_identical_files_are_listed(source):
    (source / "c0" / "broken.png").write_bytes(b"no")
    shutil.copy(source / "c1" / "0.png", source / "c2" / "copy.png")
    store = ingested(source)
    report = json.loads((source.parent / "store" / "report.json").read_text())
    assert [line.partition(":")[0] for line in report["unreadable"]] == [str(source / "c0" / "broken.png")]
    assert [sorted(name.split()[0] for name in group) for group in report["identical"]] == [
        [str(source / "c1" / "0.png"), str(source / "c2" / "copy.png")]
    ]
    assert sum(store.classes(split).counts.sum() for split in SPLITS) == 49


@pytest.mark.parametrize("existing", [False, True])
def test_an_interrupted_ingest_never_looks_complete(source, existing):
    target = Location.of(source.parent / "store")
    before = ingested(source).manifest if existing else None
    write_classes(source, {"more": 99}, 4)

    def interrupted(function, items):
        for item in items:
            yield function(item)
            if function.func is ingesting._write_shard:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ingesting.ingest(open_source(str(source), SourceSettings(), Naming()), target, SourceSettings(), interrupted)
    if existing:
        assert Store.open(target).manifest == before
        Store.open(target).check(*SPLITS)
    else:
        with pytest.raises(PcocError, match="did not finish"):
            Store.open(target)
    store = ingested(source, "--overwrite")
    shards = {shard.file for split in store.manifest.splits.values() for shard in split.shards}
    assert set(target.names()) == {*shards, "manifest.json", "report.json"}


def test_nothing_is_overwritten_by_accident(source, capsys):
    first = ingested(source)
    assert ingested(source) == first
    assert "up to date" in capsys.readouterr().out
    picture(50, 0).save(source / "c0" / "0.png")
    with pytest.raises(PcocError, match="--overwrite"):
        ingested(source)
    other = write_classes(source.parent / "photos", {"a": 0}, 1)
    with pytest.raises(PcocError, match="not a store"):
        pcoc("ingest", source, other, "--no-ray", "--overwrite")


def test_a_source_is_ingested_once_and_again_when_it_changes(source, tmp_path):
    def opened():
        return open_data(str(source), SourceSettings(), Location.of(tmp_path / "root"), no_ray=True)

    first = opened()
    assert opened() == first
    picture(50, 0).save(source / "c0" / "0.png")
    assert opened().manifest.fingerprint != first.manifest.fingerprint


@pytest.mark.parametrize("harm", ["missing", "cut", "flipped"])
def test_a_bad_shard_is_named(source, harm):
    store = ingested(source)
    shard = source.parent / "store" / store.manifest.splits["train"].shards[0].file
    content = shard.read_bytes()
    shard.unlink()
    if harm != "missing":
        shard.write_bytes(content[:500] if harm == "cut" else content[:300] + bytes([content[300] ^ 1]) + content[301:])
    with pytest.raises(PcocError, match=shard.name):
        store.check("train")
        list(store.read("train", np.arange(4)))


def test_inspect(store, tmp_path, capsys):
    pcoc("inspect", store, "--sheet", tmp_path / "sheet.png")
    output = capsys.readouterr().out
    assert "class 17" in output
    assert "26 classes (known + novel) x 24 images" in output
    assert decode(tmp_path / "sheet.png").width > 500


@pytest.mark.processes
def test_a_store_and_checkpoints_on_s3(source, bucket, tmp_path):
    pcoc("ingest", source, f"{bucket}/store", "--no-ray")
    assert Store.open(Location(f"{bucket}/store")).manifest.fingerprint == ingested(source).manifest.fingerprint
    places = ("--data", f"{bucket}/store", "--storage", f"{bucket}/work", "--run-name", "s3", "--out", tmp_path / "out")
    pcoc("meta-train", *places, "--steps", 2, "--cache-gib", 0, "--no-ray", *QUICK)
    assert Location(f"{bucket}/work/runs/s3/checkpoint.safetensors").exists()
    assert (tmp_path / "out" / "model" / "weights.safetensors").exists()
