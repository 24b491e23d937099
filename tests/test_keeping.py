"""A recogniser keeps what it was given, and nothing that it should not."""

import os
import shutil
import sqlite3
import threading
import time
import zipfile
from contextlib import closing

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import requests
from PIL import ExifTags, Image
from samples import encoded, has_position, pcoc, picture, serving, write_classes

from pipeline import Recognizer
from pipeline.images.decoding import decode
from pipeline.images.positions import without_position
from pipeline.sources.archives import unpacked


def kept(folder, kind):
    with closing(sqlite3.connect(folder / "taught.sqlite")) as database:
        return [data for (data,) in database.execute("select data from rows where kind = ?", [kind])]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("way", ["command", "python", "route"])
def test_every_way_reads_another_spelling_as_the_known_class_unless_names_are_exact(saved, tmp_path, way, exact):
    spellings = ["wren", "Wren", "WREN"]
    with serving(saved) as url:
        for n, label in enumerate(spellings):
            source = write_classes(tmp_path / str(n), {label: 200}, 1, start=n)
            file = source / label / f"{n}.png"
            if way == "command":
                pcoc("teach", saved, source, *(["--exact-names"] if exact else []))
            elif way == "route":
                fields = {"label": label, "exact_names": exact}
                assert requests.post(f"{url}/teach", files={"images": file.read_bytes()}, data=fields).ok
            else:
                recognizer = Recognizer.load(saved)
                recognizer.teach(file, label, exact_names=exact)
                recognizer.save()
    assert Recognizer.load(saved).labels[4:] == (spellings if exact else ["wren"])


def test_pictures_go_along_when_the_folder_has_moved_since_it_was_opened(saved, tmp_path):
    recognizer = Recognizer.load(saved)
    shutil.rmtree(tmp_path / "photos")
    saved.rename(tmp_path / "moved")
    recognizer.save(tmp_path / "elsewhere")
    assert len(kept(tmp_path / "elsewhere", "copy")) == len(kept(tmp_path / "elsewhere", "thumbnail")) == 24


def test_an_image_that_one_writer_removes_and_another_moves_gets_its_pictures_back(saved, tmp_path):
    first, second = Recognizer.load(saved), Recognizer.load(saved)
    first.remove(["a/0.png", "a/1.png"])
    second.relabel(["a/0.png", "a/1.png"], "b")
    (tmp_path / "photos/a/1.png").rename(tmp_path / "aside.png")
    first.save()
    second.save()
    assert len(kept(saved, "copy")) == 23
    assert second.teach(tmp_path / "aside.png", "b") == 0
    second.save()
    assert len(kept(saved, "copy")) == 24


def test_a_switch_never_deletes_a_label(trained, saved, tmp_path, capsys):
    pcoc("teach", trained, tmp_path / "photos", "--no-copies", "--out", lean := tmp_path / "lean")
    before = Recognizer.load(lean).examples()
    shutil.rmtree(tmp_path / "photos" / "d")
    pcoc("switch", lean, "+turns", "--leave-out-missing")
    pcoc("classes", lean)
    assert Recognizer.load(lean).labels == list("abc") and "6 more images have labels" in capsys.readouterr().out
    pcoc("switch", lean, "--back")
    assert Recognizer.load(lean).examples() == before


def test_a_damaged_copy_is_named_its_original_is_used_and_teaching_mends_it(saved, tmp_path, capsys):
    original = (tmp_path / "photos/b/2.png").read_bytes()
    content = bytearray((saved / "taught.sqlite").read_bytes())
    content[content.index(original) + 60] ^= 1
    (saved / "taught.sqlite").write_bytes(content)
    pcoc("switch", saved, "+turns")
    assert "b/2.png is damaged" in capsys.readouterr().err and len(Recognizer.load(saved).examples()) == 24
    pcoc("teach", saved, tmp_path / "photos")
    assert original in kept(saved, "copy")


def test_no_thumbnails_is_remembered_and_forget_takes_calibration_photos_too(trained, saved, tmp_path):
    more = write_classes(tmp_path / "more", {"a": 100, "b": 101}, 2, start=30)
    pcoc("teach", trained, tmp_path / "photos", "--no-thumbnails", "--out", bare := tmp_path / "bare")
    pcoc("teach", bare, more)
    pcoc("forget", bare, "a")
    pcoc("undo", bare)
    assert kept(bare, "copy") == kept(bare, "thumbnail") == []
    pcoc("teach", saved, "--calibrate-with", more)
    pcoc("forget", saved, "a")
    assert len(kept(saved, "copy")) == 18 + 2 and Recognizer.load(saved).knowledge.separate.labels == {"b"}


def placed(format, size=64, where="exif"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    if where == "exif":
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (1.0, 2.0, 3.0), 3: "W", 4: (4.0, 5.0, 6.0)}
    xmp = {"xmp": b'<x exif:GPSLatitude="1,2N"/>'} if where == "xmp" else {}
    noise = np.random.default_rng(size).integers(0, 255, (size, size + 16, 3), np.uint8)
    return encoded(Image.fromarray(noise), format, exif=exif.tobytes(), **xmp)


@pytest.mark.parametrize("case", ["JPEG exif", "JPEG xmp", "PNG exif", "WEBP exif", "WEBP xmp", "TIFF exif"])
def test_removing_a_position_changes_no_pixel(case):
    format, where = case.split()
    file = placed(format, where=where)
    assert has_position(file) and not has_position(without_position(file))
    assert np.array_equal(decode(without_position(file)), decode(file))
    plain = placed(format, where="nowhere")
    assert without_position(plain) is plain


def test_no_copy_export_or_dropped_file_has_a_position(saved, tmp_path):
    (tmp_path / "rare" / "orchid").mkdir(parents=True)
    for size in (64, 700):
        (tmp_path / "rare" / "orchid" / f"{size}.jpg").write_bytes(placed("JPEG", size))
    pcoc("teach", saved, tmp_path / "rare")
    pcoc("export", saved, "--out", tmp_path / "set", "--format", "folders")
    pcoc("export", saved, "--out", tmp_path / "set.parquet")
    with serving(saved) as url:
        assert requests.post(f"{url}/actions/drop", files={"images": ("a.jpg", placed("JPEG", 80))}).ok
    files = [file.read_bytes() for file in [*(tmp_path / "set").rglob("*.jpg"), *(saved / "dropped").rglob("*.jpg")]]
    cells = [cell["bytes"] for cell in pq.read_table(tmp_path / "set.parquet")["image"].to_pylist()]
    assert len(files) == 3 and not any(map(has_position, files + cells + kept(saved, "copy")))


def test_a_removed_image_is_erased_whatever_sqlites_default(saved, monkeypatch):
    connect = sqlite3.connect

    def careless(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("pragma secure_delete = off")
        return database

    monkeypatch.setattr(sqlite3, "connect", careless)
    secret = placed("PNG", 150, "nowhere")
    recognizer = Recognizer.load(saved)
    recognizer.teach(secret, "a")
    recognizer.save()
    pieces = [secret[start : start + 32] for start in range(100, len(secret) - 32, 1000)]
    assert any(piece in (saved / "taught.sqlite").read_bytes() for piece in pieces)
    recognizer.remove(secret)
    recognizer.save()
    assert not any(piece in (saved / "taught.sqlite").read_bytes() for piece in pieces)


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
def test_pictures_take_temporary_disk_only_until_they_are_saved(saved):
    def temporary_files():
        files = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
        states = [os.stat(file) for file in files if os.path.isfile(file)]
        return {(state.st_ino, state.st_size) for state in states if not state.st_nlink and state.st_size > 2**20}

    recognizer = Recognizer.load(saved)
    before = temporary_files()
    recognizer.teach([placed("PNG", size, "nowhere") for size in range(170, 190)], ["x"] * 20)
    assert temporary_files() - before
    recognizer.save()
    assert not temporary_files() - before


def test_the_cache_keeps_only_the_newest_version_of_an_archive_that_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("PCOC_HOME", str(tmp_path / "home"))
    for version, name in enumerate(["old.zip", "z.zip", "z.zip"]):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(f"{version}.png", encoded(picture(0, version, 16 + 16 * version)))
        folder = unpacked(tmp_path / name)
        if name == "old.zip":
            os.utime(folder.parents[1], (0, time.time() - 8 * 24 * 3600))
    assert [file.name for file in (tmp_path / "home").rglob("*.png")] == ["2.png"]


def test_a_save_waits_for_another_programs_write_lock(saved):
    recognizer = Recognizer.load(saved)
    recognizer.forget("a")
    with closing(sqlite3.connect(saved / "taught.sqlite", check_same_thread=False)) as other:
        other.execute("begin immediate")
        release = threading.Timer(1, other.rollback)
        release.start()
        recognizer.save()
        release.join()
    assert Recognizer.load(saved).labels == list("bcd")


@pytest.mark.parametrize(
    "names",
    [["a/b", "size: 5%", "50%25", "train", "unsorted", "new-alone", ".x", "長" * 90], ["only"]],
    ids=["odd", "one"],
)
def test_exported_folders_give_a_new_recogniser_the_same_names(blank, trained, tmp_path, names):
    for kind, name in enumerate(names):
        blank.teach([picture(kind, n) for n in range(2)], [name] * 2, ["may/1", "june"])
    blank.save(tmp_path / "r")
    pcoc("export", tmp_path / "r", "--out", tmp_path / "set", "--format", "folders")
    pcoc("teach", trained, tmp_path / "set", "--out", tmp_path / "again")
    found = {(e.label, e.group) for e in Recognizer.load(tmp_path / "again").examples()}
    assert found == {(name, group) for name in names for group in ("may/1", "june")}
