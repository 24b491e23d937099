"""Ordinary layouts are read alike by every command, and nothing of the user's is written over."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import encoded, keys, pcoc, picture, write_classes

from pipeline import PcocError, Recognizer
from pipeline.cli import parse
from pipeline.locations import Location
from pipeline.model.cache import EmbeddingCache
from pipeline.model.compute import Compute
from pipeline.model.embedder import Embedder
from pipeline.model.files import load_model
from pipeline.model.runner import Runner
from pipeline.model.settings import ComputeSettings
from pipeline.schema import Framing
from pipeline.sources.settings import SPLITS
from pipeline.store.store import Store

BIRDS = {"wren": 100, "robin": 101}


def in_folders(*patterns):
    def write(root):
        for n, pattern in enumerate(patterns):
            write_classes(root, {pattern.format(name): kind for name, kind in BIRDS.items()}, 2, start=2 * n)
        return root

    return write


def as_list(root):
    write_classes(root, {"day1": 100, "day2": 101}, 2)
    (root / "labels.csv").write_text(
        "file;class\n" + "".join(f"day{k + 1}/{n}.png;{name}\n" for k, name in enumerate(BIRDS) for n in (0, 1))
    )
    return root


def as_parquet(root):
    root.mkdir()
    cells = [{"bytes": encoded(picture(kind, n)), "path": None} for kind in BIRDS.values() for n in (0, 1)]
    pq.write_table(pa.table({"image": cells, "label": ["wren", "wren", "robin", "robin"]}), root / "birds.parquet")
    return root / "birds.parquet"


def with_a_loose_image(root):
    picture(0, 0).save(in_folders("unzipped/{}")(root) / "preview.png")
    return root


LAYOUTS = {
    "splits": in_folders("train/{}", "val/{}"),
    "a wrapper": in_folders("unzipped/{}"),
    "two wrappers and splits": in_folders("a/b/Train/{}", "a/b/test/{}"),
    "splits inside classes": in_folders("{}/train", "{}/test"),
    "a wrapper and a loose image": with_a_loose_image,
    "a list": as_list,
    "parquet": as_parquet,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ingest_teach_and_check_find_the_same_classes(trained, tmp_path, layout, capsys):
    source = LAYOUTS[layout](tmp_path / "source")
    pcoc("ingest", source, tmp_path / "store", "--no-ray")
    store = Store.open(Location.of(tmp_path / "store"))
    pcoc("teach", trained, source, "--out", tmp_path / "r")
    assert {name for split in SPLITS for name in store.classes(split).names} == set(BIRDS)
    assert set(Recognizer.load(tmp_path / "r").labels) == set(BIRDS)
    for checked in (source, tmp_path / "store"):
        capsys.readouterr()
        pcoc("check", tmp_path / "r", checked)
        assert {line.split()[0] for line in capsys.readouterr().out.splitlines() if " yes " in line} == set(BIRDS)


def test_nested_folders_are_read_as_said_and_one_flag_changes_that(trained, tmp_path, capsys):
    source = in_folders("{}/may", "{}/june")(tmp_path / "source")
    pcoc("teach", trained, source, "--out", tmp_path / "top")
    assert "robin/june were read as the class 'robin'" in capsys.readouterr().err
    pcoc("teach", trained, source, "--out", tmp_path / "whole", "--class-depth", 0)
    pcoc("ingest", source, tmp_path / "store", "--no-ray", "--class-depth", 1)
    assert {example.group for example in Recognizer.load(tmp_path / "top").examples()} == {"may", "june"}
    assert "wren/may" in Recognizer.load(tmp_path / "whole").labels
    assert Store.open(Location.of(tmp_path / "store")).classes("train").names == ["robin", "wren"]


def test_one_class_with_bursts_is_no_wrapper(trained, tmp_path):
    source = write_classes(tmp_path / "source", {"good/monday": 1, "good/tuesday": 2}, 2)
    pcoc("teach", trained, source, "--out", tmp_path / "r", "--groups")
    pcoc("teach", tmp_path / "r", write_classes(tmp_path / "more", {"good/friday": 3}, 2), "--no-groups")
    assert Recognizer.load(tmp_path / "r").labels == ["good"]


def test_odd_file_names_and_links_stop_nothing(saved, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path / "photos" / "a")
    Path("0.png").rename("~scan.png")
    Path("self.png").symlink_to("self.png")
    pcoc("predict", saved, "~scan.png", ".", "--format", "csv")
    output = capsys.readouterr()
    assert output.out.count("~scan.png,a,") == 2 and "self.png: a link that leads to no file" in output.err
    assert Recognizer.load(saved).predict("~scan.png")[0].label == "a"
    pcoc("teach", saved, "..")
    pcoc("ingest", "..", tmp_path / "store", "--no-ray")
    assert "Unreadable files, left out: 1" in capsys.readouterr().out


def test_an_empty_crop_is_neither_predicted_nor_taught(taught):
    empty = picture(0, 0).crop((3, 0, 3, 9))
    for call in (lambda: taught.predict([empty]), lambda: taught.teach([empty], ["a"])):
        with pytest.raises(PcocError, match="no pixels"):
            call()


def commands(trained, store, saved, out):
    train, photos = ("--data", store, "--no-ray", "--steps", 0, "--out", out), saved.parent / "photos"
    return {
        "config.yaml": ("meta-train", *train),
        "model/weights.safetensors": ("pretrain", *train),
        "roc.png": ("evaluate", "--model", trained, "--out", out),
        "search.png": ("tune-crp", "--model", trained, "--out", out),
        "weights.safetensors": ("teach", trained, photos, "--out", out),
        "recognizer.json": ("teach", trained, photos, "--out", out),
        "index.html": ("predict", saved, photos, "--report", f"{out}/index.html"),
        "groups.html": ("discover", saved, photos, "--report", f"{out}/groups.html"),
        "photo.png": ("inspect", store, "--sheet", f"{out}/photo.png"),
        "model.onnx": ("export", saved, "--out", f"{out}/model.onnx"),
    }


def test_no_command_replaces_a_users_file_or_takes_a_uri_for_a_folder(trained, store, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n, name in enumerate(commands(trained, store, saved, "")):
        file = tmp_path / str(n) / name
        file.parent.mkdir(parents=True)
        file.write_text("mine")
        with pytest.raises(PcocError, match="already|not written by pcoc"):
            pcoc(*commands(trained, store, saved, tmp_path / str(n))[name])
        assert [path for path in (tmp_path / str(n)).rglob("*") if path.is_file()] == [
            file
        ] and file.read_text() == "mine"
        with pytest.raises(PcocError, match="must be on a disk"):
            pcoc(*commands(trained, store, saved, "s3://bucket/x")[name])
    assert not Path("s3:").exists()


def test_our_own_pages_and_pictures_are_replaced(trained, store, saved, tmp_path):
    for name in ("index.html", "groups.html", "photo.png"):
        for _ in range(2):
            pcoc(*commands(trained, store, saved, tmp_path)[name])
        assert b"Written by pcoc" in (tmp_path / name).read_bytes()


@pytest.mark.processes
def test_a_failed_write_to_s3_leaves_the_old_object(bucket):
    file = Location(f"{bucket}/failing/object")
    file.write(b"old")
    with pytest.raises(TypeError):
        file.write("not bytes")
    assert file.read() == b"old" and Location(f"{bucket}/failing").names() == ["object"]


def test_files_are_synced_as_windows_allows(saved, monkeypatch):
    def only_if_writable(descriptor):
        os.write(descriptor, b"")  # Fails on a file that is open only for reading.

    monkeypatch.setattr(os, "fsync", only_if_writable)
    Recognizer.load(saved).save(saved.with_name("copy"))
    Location.of(saved / "note").write(b"text")
    assert Recognizer.load(saved.with_name("copy")).labels == list("abcd")


@pytest.mark.parametrize(
    ("command", "flags", "cure"),
    [
        ("teach a b", "--finetune-lr 0.1", "--finetune"),
        ("meta-train --setting incremental", {"adaptation_weight": 1}, "--setting lifelong"),
        ("meta-train", {"stream_length": 9}, "--setting incremental"),
        ("meta-train --framing whole", {"crop_fraction": 0.5}, "--framing crop"),
        ("meta-train", {"pretrain_lr": 0.1}, "--pretrain-tasks 5"),
        ("meta-train", "--domain-images 99", "--domains a b"),
        ("tune-crp", "--steps 9", "--mode retrain"),
        ("discover a b", "--copy-files", "--sort-into c"),
    ],
)
def test_a_flag_with_no_effect_is_warned_of(command, flags, cure, capsys):
    named = flags.split()[0] if isinstance(flags, str) else next(iter(flags))
    name, *arguments = f"{command} {flags if isinstance(flags, str) else keys(**flags)}".split()
    parse(name, arguments)
    assert f"Warning: {named} has no effect" in capsys.readouterr().err
    parse(name, [*arguments, *cure.split()])
    assert capsys.readouterr().err == ""


def test_flags_that_the_data_makes_idle_are_warned_of_and_presets_are_not(train, trained, saved, tmp_path, capsys):
    pcoc("teach", saved, tmp_path / "photos", "--label-column", "species")
    train(tmp_path / "a", "--preset", "glyphs", "--image-size", 16, "--steps", 0, "--val-share", 0.3, "--bgr")
    train(tmp_path / "b", "--init", trained, "--frozen", "--steps", 0)
    train(tmp_path / "c", "--objective", "protonet", "--steps", 0, keys(adaptation_weight=1, val_tasks=10))
    warned = [line.split()[1] for line in capsys.readouterr().err.splitlines() if "has no effect" in line]
    assert warned == ["--label-column", "--bgr", "--val-share", "--augment", "adaptation_weight"]


def test_the_embedding_cache_is_never_stale_and_safe_to_damage(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("PCOC_HOME", str(tmp_path))
    file, computed, pixels = tmp_path / "image.png", [], Runner.pixels
    monkeypatch.setattr(Runner, "pixels", lambda self, batches: computed.extend(batches) or pixels(self, batches))

    def embeds_afresh(change=lambda model: None):
        model, before = load_model(trained).requires_grad_(False), len(computed)
        change(model)
        compute = Compute.start(ComputeSettings(precision="float32", keep_freed_memory=False))
        (cached,) = Embedder(model, compute, cache=True).pictures([file])
        count = len(computed)
        (plain,) = Embedder(model, compute).pictures([file])
        assert cached.hash == plain.hash and (cached.features == plain.features).all()
        return count > before

    picture(0, 0).save(file)
    assert embeds_afresh() and not embeds_afresh()
    assert embeds_afresh(lambda model: model.revise(framing=Framing(size=16, crop_fraction=0.5)))
    assert embeds_afresh(lambda model: next(model.backbone.parameters()).mul_(2))
    picture(1, 0).save(file)
    assert embeds_afresh() and not embeds_afresh()
    (tmp_path / "cache" / "embeddings.sqlite").write_bytes(b"damaged" * 100)
    assert embeds_afresh()


def test_the_embedding_cache_is_bounded(tmp_path):
    cache = EmbeddingCache(tmp_path / "cache", 2**20)
    for start in range(0, 3000, 100):
        cache.put({str(n).encode(): ("hash", bytes(1500)) for n in range(start, start + 100)})
    assert cache.file.stat().st_size < 1.3 * 2**20 and cache.get(b"2999") and not cache.get(b"0")
