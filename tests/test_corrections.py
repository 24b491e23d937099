"""Putting a recogniser's mistakes right, and saving it beside other readers and writers."""

import csv
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from generated import World
from samples import examples, finish, injected, launch, p_novel, pcoc, picture, write_classes, written

from pipeline import PcocError, PosteriorHead, Recognizer
from pipeline.images.decoding import decode

ASKED = [picture(kind, 70, noise=60) for kind in range(100, 108)]


def counts(folder):
    recognizer = Recognizer.load(folder)
    return {label: len(recognizer.examples(label)) for label in recognizer.labels}


def test_corrections_on_the_command_line(saved, tmp_path, capsys):
    pcoc("relabel", saved, tmp_path / "photos" / "a" / "0.png", "b")
    capsys.readouterr()
    pcoc("check", saved)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if ".png" in line)
    assert line.split()[1:3] == ["b", "a"] and line.strip().endswith("photos/a/0.png")
    pcoc("remove", saved, line.split()[0])
    shutil.rmtree(tmp_path / "photos")
    pcoc("remove", saved, "b/1.png")
    pcoc("rename", saved, "a", "=ant")
    pcoc("merge", saved, "c", "d", "--into", "c")
    assert counts(saved) == {"=ant": 5, "b": 5, "c": 12}
    capsys.readouterr()
    pcoc("classes", saved, "b")
    assert capsys.readouterr().out.count("photos/b/") == 5
    for command, message in [
        (("remove", "2.png"), "4 taught images"),
        (("rename", "b", "c"), "merge them"),
        (("forget", "b", "x"), "no class"),
    ]:
        with pytest.raises(PcocError, match=message):
            pcoc(command[0], saved, *command[1:])
    assert counts(saved) == {"=ant": 5, "b": 5, "c": 12}


def test_an_image_that_is_taught_again_elsewhere_moves(saved, tmp_path, capsys):
    (tmp_path / "photos" / "a" / "0.png").rename(tmp_path / "photos" / "b" / "moved.png")
    pcoc("teach", saved, tmp_path / "photos")
    assert "moved.png from 'a' to 'b'" in capsys.readouterr().out
    assert counts(saved) == {"a": 5, "b": 7, "c": 6, "d": 6}


def test_teaching_from_an_edited_predict_csv(saved, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pcoc("rename", saved, "a", "=a")
    write_classes(tmp_path, {"-inbox": 100}, 2, start=30, noise=10)
    write_classes(tmp_path, {"-inbox": 200}, 2, start=40, noise=10)
    capsys.readouterr()
    pcoc("predict", saved, "--format", "csv", "--top", 2, "--", "-inbox")
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert list(rows[0])[:3] == ["path", "label", "p_novel"] and rows[0]["top1_label"] == "'=a"
    rows[2]["label"], rows[3]["label"] = "wren", ""
    (tmp_path / "lists").mkdir()
    with (tmp_path / "lists" / "edited.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    pcoc("teach", saved, "lists/edited.csv")
    assert counts(saved) == {"=a": 8, "b": 6, "c": 6, "d": 6, "wren": 1}


def test_answers_name_the_nearest_class_and_examples(saved, tmp_path, capsys):
    picture(200, 0).save(tmp_path / "new.png")
    pcoc(
        "predict",
        saved,
        tmp_path / "new.png",
        tmp_path / "photos/c/3.png",
        "--format",
        "jsonl",
        "--top",
        2,
        "--similar",
        2,
    )
    new, known = map(json.loads, capsys.readouterr().out.splitlines())
    assert new["label"] is None and new["top"][0] == {"label": new["nearest"], "probability": new["p_nearest"]}
    assert known["similar"][0]["source"] == str(tmp_path / "photos/c/3.png")
    assert known["similar"][0]["similarity"] == pytest.approx(1, abs=1e-4)


def test_arrays_are_images_and_embeddings(taught):
    batch = np.stack(ASKED)
    assert p_novel(taught, batch) == pytest.approx(p_novel(taught, ASKED))
    assert p_novel(taught, batch[0]) == pytest.approx(p_novel(taught, ASKED[0]))
    assert p_novel(taught, batch[0, ..., 0]) == p_novel(taught, ASKED[0].getchannel(0))
    with pytest.raises(PcocError, match="uint8"):
        taught.predict([batch[0] / 255])
    found = PosteriorHead(noise_var=0.01).log_proba(np.eye(2), [0, 1], np.array([[0.0, 1.0], [-1.0, -1.0]]))
    assert isinstance(found, np.ndarray) and found.argmax(1).tolist() == [1, 2]


def test_bursts_that_are_sorted_into_groups_later_are_as_if_taught_afresh(trained, tmp_path):
    for kind, burst in np.ndindex(4, 6):
        for copy in range(3):
            for folder in (tmp_path / "flat" / str(kind), tmp_path / "sorted" / str(kind) / str(burst)):
                folder.mkdir(parents=True, exist_ok=True)
                picture(100 + kind, burst).point(lambda v, copy=copy: v + copy).save(folder / f"{burst}-{copy}.png")
    pcoc("teach", trained, tmp_path / "flat", "--out", tmp_path / "later")
    pcoc("teach", tmp_path / "later", tmp_path / "sorted", "--groups")
    pcoc("teach", trained, tmp_path / "sorted", "--groups", "--out", tmp_path / "afresh")
    later, afresh = (p_novel(Recognizer.load(tmp_path / name), ASKED) for name in ("later", "afresh"))
    assert later == pytest.approx(afresh, abs=1e-4)


def test_forgetting_after_fine_tuning_is_as_if_never_taught(trained, tmp_path):
    first, second = Recognizer.load(trained), Recognizer.load(trained)
    for recognizer, labels in ((first, "abcd"), (second, "abc")):
        recognizer.teach(*examples(dict.fromkeys(labels, 5)))
        recognizer.finetune(steps=5, lr=0.03)
    first.save(tmp_path / "r")
    first = Recognizer.load(tmp_path / "r")
    first.forget("d")
    assert p_novel(first, ASKED) == pytest.approx(p_novel(second, ASKED), abs=1e-4)


def test_unlabelled_and_separate_photos_are_stored_and_used_again(saved, tmp_path, capsys):
    before = p_novel(Recognizer.load(saved), ASKED)
    spare = write_classes(tmp_path / "spare", {name: 100 + k for k, name in enumerate("abcdx")}, 6, start=20, noise=50)
    pcoc("teach", saved, tmp_path / "photos", "--unlabelled", spare, "--calibrate-with", spare)
    assert "24 separate photos" in capsys.readouterr().out and set(counts(saved).values()) == {6}
    shutil.rmtree(spare)
    recognizer = Recognizer.load(saved)
    after = p_novel(recognizer, ASKED)
    recognizer.calibrate()
    assert p_novel(recognizer, ASKED) == pytest.approx(after, abs=1e-5) != before


def test_thumbnails_are_kept_copied_and_can_be_left_out(saved, tmp_path):
    recognizer = Recognizer.load(saved)
    recognizer.teach([picture(1, 0, 300)], ["with"])
    recognizer.teach([picture(2, 0, 300)], ["without"], thumbnails=False)
    recognizer.save(tmp_path / "copy")
    copy = Recognizer.load(tmp_path / "copy")
    old, new, none = (copy.thumbnail(copy.examples(label)[0]) for label in ("a", "with", "without"))
    assert (decode(old).size, decode(new).size, none) == ((16, 16), (128, 128), None)


def test_adding_an_image_rewrites_neither_the_others_nor_the_backbone(saved):
    recognizer = Recognizer.load(saved)
    injected(recognizer, lambda knowledge: knowledge.taught(World(dim=64).examples(range(20), 500)))
    recognizer.save()
    weights, before = written(saved / "weights.safetensors"), (saved / "taught.sqlite").read_bytes()
    recognizer.teach([picture(1, 0)], ["one more"])
    recognizer.save(saved)
    after = (saved / "taught.sqlite").read_bytes()
    pages = [before[start : start + 4096] != after[start : start + 4096] for start in range(0, len(before), 4096)]
    assert np.mean(pages) < 0.05 and written(saved / "weights.safetensors") == weights
    assert len(Recognizer.load(saved).examples()) == 10_025


def test_two_writers_keep_each_others_changes(saved):
    first, second = Recognizer.load(saved), Recognizer.load(saved)
    first.teach([picture(1, 0)], ["first"])
    first.forget("a")
    second.teach([picture(2, 0)], ["second"])
    second.rename("b", "bee")
    second.calibrate(false_alarms=0.2)
    first.save(saved)
    second.save(saved)
    assert counts(saved) == {"c": 6, "d": 6, "bee": 6, "first": 1, "second": 1}
    assert first.refresh() and not first.refresh()
    assert p_novel(first, ASKED) == pytest.approx(p_novel(second, ASKED), abs=1e-5)


@pytest.mark.processes
def test_two_teach_commands_at_once_both_land(saved, tmp_path):
    folders = [write_classes(tmp_path / name, {name: kind}, 3) for name, kind in (("x", 1), ("y", 2))]
    for process in [launch("teach", saved, folder) for folder in folders]:
        finish(process)
    assert {"x", "y"} <= set(counts(saved))


def test_a_recogniser_that_appears_while_another_is_taught_is_joined(trained, tmp_path, monkeypatch):
    x, y = (write_classes(tmp_path / name, {name: kind}, 3) for name, kind in (("x", 1), ("y", 2)))
    save = Recognizer.save

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        pcoc("teach", trained, y, "--out", tmp_path / "new")
        save(*arguments, **options)

    monkeypatch.setattr(Recognizer, "save", overtaken)
    pcoc("teach", trained, x, "--out", tmp_path / "new")
    assert counts(tmp_path / "new") == {"x": 3, "y": 3}


def test_readers_see_the_old_state_or_the_new(saved, trained):
    shared, other = Recognizer.load(saved), Recognizer.load(trained)
    other.teach(*examples(dict.fromkeys("abcd", 6)))
    other.calibrate()

    def answer(recognizer):
        found = recognizer.predict([picture(100, 0), picture(102, 0)])
        assert [one.nearest for one in found] == ["a", "c"]
        return [(one.label, round(one.p_novel, 4)) for one in found]

    whole = [answer(shared), answer(other)]
    for groups in (True, False):
        shared.calibrate(groups=groups)
        whole.append(answer(shared))

    def write():
        for turn in range(12):
            shared.calibrate(groups=bool(turn % 2))
            shared.save(saved)
            other.save(saved.with_name("aside"))
            other.save(saved)  # Replaces all of its files.

    with ThreadPoolExecutor(1) as pool:
        writing, reads = pool.submit(write), 0
        while not writing.done():
            for recognizer in (shared, Recognizer.load(saved)):
                assert answer(recognizer) in whole
            reads += 1
        writing.result()
    assert reads > 2
