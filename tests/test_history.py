"""`pcoc history` and `pcoc undo`."""

import shutil

import pytest
import requests
from samples import ROOT, encoded, p_novel, pcoc, picture, printed, serving, settled, write_classes

from pipeline import PcocError, Recognizer
from pipeline.recognizer.storage import history

ASKED = [picture(kind, 70, noise=60) for kind in range(100, 108)]


def state(folder):
    """All that an undo must bring back."""
    recognizer = Recognizer.load(folder)
    knowledge = recognizer.knowledge
    images = {(e.label, e.id, e.group, e.source, e.confirmed_by, e.confirmed_at) for e in recognizer.examples()}
    classes = (knowledge.classes.lineages, knowledge.classes.junk, knowledge.inspects)
    return (images, set(knowledge.separate.by_key), classes, knowledge.settings), p_novel(recognizer, ASKED)


def assert_same(now, before):
    assert now[0] == before[0]
    assert now[1] == pytest.approx(before[1], abs=1e-4)


def test_a_lesson_of_wrong_labels_is_taken_back_with_the_images_that_it_moved(saved, tmp_path, capsys):
    before = state(saved)
    wrong = write_classes(tmp_path / "wrong", {"x": 200}, 3)
    shutil.copytree(tmp_path / "photos" / "a", wrong / "b")
    pcoc("teach", saved, wrong, "--by", "the intern", "--false-alarms", 0.2)
    after = state(saved)
    assert "pcoc undo" in capsys.readouterr().out and Recognizer.load(saved).labels == [*"bcd", "x"]
    pcoc("undo", saved, "--by", "the lab")
    assert_same(state(saved), before)
    lesson = "taught 3 images as x; moved 6 images to b; set false_alarms to 0.2"
    rows = printed(capsys, "history", saved, "--format", "csv")
    assert [(row["number"], row["by"], row["what"]) for row in rows[1:]] == [
        ("2", "the intern", lesson),
        ("3", "the lab", f"undid 2: {lesson}"),
    ]
    assert rows[0]["what"] == "taught 24 images as a, b, c and 1 more" and rows[0]["when"] < rows[1]["when"]
    with pytest.raises(PcocError, match="undone already, by change 3"):
        pcoc("undo", saved, 2)
    pcoc("undo", saved, 3)
    assert_same(state(saved), after)


CHANGES = [
    ["relabel", "a/0.png", "z"],
    ["remove", "a/0.png", "b/1.png"],
    ["rename", "a", "wren"],
    ["merge", "wren", "b", "--into", "both"],
    ["forget", "c"],
    ["teach", "--taxonomy", "parents.csv", "--junk", "d"],
    ["teach", "--unlabelled", "more"],
    ["teach", "--unlabelled", "photos"],
    ["teach", "--calibrate-with", "more"],
    ["teach", "--finetune", "--finetune-lr", 0.01],
    ["relabel", "d/0.png", "z"],
    ["switch", "+turns"],
]


def test_undo_walks_back_through_every_kind_of_change(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "more", {"d": 103, "both": 100}, 12, start=30, noise=40)
    (tmp_path / "parents.csv").write_text("class,parent\nboth,birds\n")
    states = []
    for command, *arguments in CHANGES:
        states.append(state(saved))
        pcoc(command, saved, *arguments)
    assert len(Recognizer.load(saved).history()) == 1 + len(CHANGES)
    for before in reversed(states):
        pcoc("undo", saved)
        assert_same(state(saved), before)
    pcoc("undo", saved)
    assert Recognizer.load(saved).labels == []
    with pytest.raises(PcocError, match="nothing to undo"):
        pcoc("undo", saved)


def test_an_earlier_change_is_undone_unless_a_later_one_touches_the_same(saved, tmp_path):
    pcoc("teach", saved, write_classes(tmp_path / "x", {"x": 200}, 3))
    pcoc("rename", saved, "a", "wren")
    pcoc("relabel", saved, tmp_path / "x/x/0.png", "b", "--by", "the lab")
    pcoc("teach", saved, write_classes(tmp_path / "again", {"a": 201}, 2))
    before = (saved / "taught.sqlite").read_bytes()
    with pytest.raises(PcocError, match=r"change 4 \(moved 1 image to b, by the lab\) touched 1 of the same images"):
        pcoc("undo", saved, 2)
    with pytest.raises(PcocError, match="another class 'a' now"):
        pcoc("undo", saved, 3)
    with pytest.raises(PcocError, match="changes 1 to 5"):
        pcoc("undo", saved, 9)
    assert (saved / "taught.sqlite").read_bytes() == before
    for number in (4, 2, 5, 3):
        pcoc("undo", saved, number)
    recognizer = Recognizer.load(saved)
    assert {label: len(recognizer.examples(label)) for label in recognizer.labels} == dict.fromkeys("abcd", 6)


def test_a_removed_images_pictures_are_erased_and_come_back_only_from_its_file(saved, tmp_path):
    files = [tmp_path / "photos" / "a" / name for name in ("0.png", "1.png")]
    contents = [file.read_bytes() for file in files]
    before = state(saved)
    pcoc("remove", saved, *files)
    assert not any(content in (saved / "taught.sqlite").read_bytes() for content in contents)
    files[1].unlink()
    pcoc("undo", saved)
    assert_same(state(saved), before)
    recognizer = Recognizer.load(saved)
    there, gone = (recognizer.find(content)[0] for content in contents)
    assert recognizer.copy(there) == contents[0] and recognizer.thumbnail(there)
    assert recognizer.copy(gone) is recognizer.thumbnail(gone) is None


def test_a_removed_part_comes_back_with_its_patches_though_it_has_no_file(tmp_path):
    recognizer = Recognizer.load(shutil.copytree(ROOT / "tests/fixtures/v3/inspection/recognizer", tmp_path / "r"))
    before = recognizer.predict(ASKED[:2])
    recognizer.remove([recognizer.examples("ok")[0], *recognizer.examples("pit")])
    recognizer.undo()
    assert Recognizer.load(tmp_path / "r").predict(ASKED[:2]) == before


def test_a_removal_from_before_a_switch_is_undone_with_the_present_model(saved, tmp_path):
    pcoc("remove", saved, "a/0.png", "a/1.png")
    pcoc("switch", saved, "+middle")
    (tmp_path / "photos/a/1.png").rename(tmp_path / "aside.png")
    pcoc("undo", saved, 2)
    recognizer = Recognizer.load(saved)
    assert len(recognizer.examples("a")) == 5 and len({len(e.features) for e in recognizer.examples()}) == 1
    assert [held[0].label for held in recognizer.knowledge.examples.missing.values()] == ["a"]
    assert recognizer.teach(tmp_path / "aside.png", "a") == 1 and not recognizer.knowledge.examples.missing


def test_the_pages_undo_outlives_a_restart_and_is_in_the_history(saved, inbox):
    with serving(saved, inbox) as url:
        ids = settled(url)["cards"][0]["ids"]
        body = {"window": "w", "by": "the lab", "seen": {"card": 1}}
        assert requests.post(f"{url}/actions/label", json=body | {"ids": ids[2:], "dropped": ids[:2], "label": "x"}).ok
    pcoc("rename", saved, "a", "wren")
    with serving(saved, inbox) as url:
        assert requests.get(f"{url}/review?window=w").json()["undo"] == "taught 10 images as x; dropped 2 images"
        assert requests.post(f"{url}/actions/undo", json={"window": "w"}).json()["seen"] == {"card": 1}
        assert [requests.post(f"{url}/review/{gone}").status_code for gone in ("undo", "skip", "files")] == [404] * 3
    recognizer = Recognizer.load(saved)
    assert (recognizer.labels, recognizer.knowledge.marks) == (["wren", *"bcd"], {})
    assert recognizer.history()[1].by == "the lab"


def test_only_the_last_changes_are_kept_and_a_copy_begins_its_own_history(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "KEPT", 3)
    recognizer = Recognizer.load(saved)
    sizes = []
    for n in range(12):
        recognizer.teach(encoded(picture(200, n, 200)), "x", by="the lab")
        recognizer.save()
        recognizer.forget("x")
        recognizer.calibrate()
        recognizer.save()
        sizes.append((saved / "taught.sqlite").stat().st_size)
    assert {change.number: change.by == "the lab" for change in recognizer.history()} == {
        23: False,
        24: True,
        25: False,
    }
    assert sizes[-1] <= sizes[3] + 8192
    pcoc("teach", saved, write_classes(tmp_path / "more", {"y": 201}, 2), "--out", tmp_path / "copy")
    pcoc("undo", tmp_path / "copy")
    assert Recognizer.load(tmp_path / "copy").labels == list("abcd")
