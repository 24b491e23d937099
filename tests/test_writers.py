"""What a recogniser keeps when two writers overlap, and when its files are damaged."""

import shutil
import sqlite3

import numpy as np
import pytest
from samples import ROOT, examples, pcoc, picture

from pipeline import PcocError, Recognizer

IMAGES = [picture(100 + n % 3, n) for n in range(10)]


def test_a_renaming_and_anothers_corrections_and_settings_all_land(saved):
    first, second = Recognizer.load(saved), Recognizer.load(saved)
    first.rename("a", "wren")
    first.rename("c", "gone")
    first.calibrate()
    second.relabel(moved := second.examples("a")[0], "b")
    second.forget("c")
    second.calibrate(false_alarms=0.2)
    second.save(saved)
    first.save(saved)
    both = Recognizer.load(saved)
    assert both.labels == ["wren", "b", "d"] and [e.label for e in both.examples() if e.id == moved.id] == ["b"]
    assert both.knowledge.settings.false_alarms == 0.2


def test_rejections_and_calibration_photos_follow_a_merge_and_its_undoing(taught, tmp_path):
    taught.calibrate_with(*examples(dict.fromkeys("ab", 3), start=30))
    taught.mark("rejected", {"x": "a"})
    taught.save(tmp_path / "r")
    taught.merge(["a", "b"], "both")
    assert (taught.knowledge.rejected("x"), taught.knowledge.separate.labels) == ({"both"}, {"both"})
    taught.undo()
    assert (taught.knowledge.rejected("x"), [e.label for e in taught.knowledge.separate]) == ({"a"}, list("aaabbb"))


def test_another_output_layer_cannot_join(saved, blank):
    blank.knowledge.model.output.weight.data *= 2
    blank.teach(picture(1, 1), "x")
    with pytest.raises(PcocError, match="another model"):
        blank.save(saved, join=True)
    assert Recognizer.load(saved).labels == list("abcd")


@pytest.mark.parametrize("version", ["v3", "v5"])
def test_no_flipped_bit_changes_an_answer_silently(tmp_path, version):
    folder, rng, refused = (
        shutil.copytree(ROOT / "tests/fixtures" / version / "recognizer", tmp_path / "r"),
        np.random.default_rng(0),
        0,
    )
    expected = Recognizer.load(folder).predict(IMAGES[:2])
    for name in ["weights.safetensors", "head.safetensors", "config.json", *["taught.sqlite"] * 12] * 4:
        content = bytearray(whole := (folder / name).read_bytes())
        content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        (folder / name).write_bytes(content)
        try:
            assert Recognizer.load(folder).predict(IMAGES[:2]) == expected
        except PcocError:
            refused += 1
        (folder / name).write_bytes(whole)
    assert refused >= 15


def test_another_programs_database_and_a_broken_name_get_a_message(saved):
    with pytest.raises(PcocError, match="broken character"):
        Recognizer.load(saved).teach(picture(1, 1), "caf\udce9")
    (saved / "taught.sqlite").unlink()
    sqlite3.connect(saved / "taught.sqlite").execute("create table other (x)").connection.close()
    with pytest.raises(PcocError, match="another program's"):
        Recognizer.load(saved)


def test_features_that_are_not_numbers_are_refused(blank):
    next(blank.knowledge.model.backbone.parameters()).data.fill_(float("nan"))
    with pytest.raises(PcocError, match="not finite"):
        blank.teach(picture(1, 1), "x")


def test_sorting_is_all_or_nothing_and_has_room_for_two_longest_names(saved, tmp_path, monkeypatch):
    for folder in "xy":
        (tmp_path / "inbox" / folder).mkdir(parents=True)
        picture(100, ord(folder), noise=10).save(tmp_path / "inbox" / folder / f"{'n' * 251}.png")
    with monkeypatch.context() as patch, pytest.raises(PcocError, match="Nothing was written"):
        patch.setattr(shutil, "copyfileobj", lambda *files: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
        pcoc("discover", saved, tmp_path / "inbox", "--sort-into", tmp_path / "sorted", "--copy-files")
    pcoc("discover", saved, tmp_path / "inbox", "--sort-into", tmp_path / "sorted", "--copy-files")
    assert len(list((tmp_path / "sorted").rglob("*.png"))) == 2
