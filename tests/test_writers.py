"""What a recogniser keeps when two writers overlap, and when its files are damaged."""

import shutil
import sqlite3

import numpy as np
import pytest
from samples import ROOT, examples, pcoc, picture

from pipeline import PcocError, Recognizer
from pipeline.recognition import reading
from pipeline.recognition.knowledge import Mark

IMAGES = [picture(100 + n % 3, n) for n in range(10)]


def held(recognizer):
    return {example.id: example.label for example in recognizer.examples()}


class Plain:
    """What a writer should hold: a class for each image, and for each class a name or the class that took it in."""

    def __init__(self):
        self.values, self.saved = {}, {}

    def name(self, kind):
        while isinstance(kind := self.values[kind], int):
            pass
        return kind

    def labels(self):
        return {image: self.name(kind) for image, kind in self.values.items() if isinstance(image, str) and kind}


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_changes_by_two_writers_equals_a_plain_dictionary(blank, tmp_path, seed):
    """A writer sees the other's changes when it saves, and where both changed one value the later save counts."""
    rng, stored, numbers = np.random.default_rng(seed), {}, iter(range(1, 10**6))
    blank.teach(IMAGES, ["start"] * len(IMAGES))
    pool = blank.examples()
    blank.forget("start")
    blank.save(tmp_path / "r")
    writers = [(Recognizer.load(tmp_path / "r"), Plain(), []) for _ in range(2)]
    for _ in range(60):
        own = int(rng.integers(2))
        (writer, plain, undo), action = (
            writers[own],
            rng.choice(["teach", "teach", "remove", "rename", "merge", "undo", "save"]),
        )
        before, labels, example = (
            dict(plain.values),
            sorted(set(plain.labels().values())),
            pool[rng.integers(len(pool))],
        )
        classes, change, fresh = {name: k for k, name in plain.values.items() if name in labels}, None, next(numbers)
        label = str(rng.choice([*labels, f"class {fresh}"]))
        if action == "teach":
            plain.values |= {example.id: classes.get(label, fresh)} | ({} if label in classes else {fresh: label})
            change = lambda now: now.taught([reading.relabelled(example, label)])  # noqa: E731, B023
        elif action == "remove" and example.id in plain.labels():
            plain.values[example.id] = None
            change = lambda now: now.without({e.key for e in now.examples.by_id[example.id]})  # noqa: E731, B023
        elif action == "rename" and label in classes:
            plain.values[classes[label]] = f"name {fresh}"
            change = lambda now: now.renamed(label, f"name {fresh}")  # noqa: E731, B023
        elif action == "merge" and label in classes and label != labels[0]:
            plain.values[classes[label]] = classes[labels[0]]
            change = lambda now: now.merged([label], labels[0])  # noqa: E731, B023
        elif action == "undo" and undo:
            changes, values = undo.pop()
            writer.replay(changes)
            plain.values |= values
        elif action == "save":
            writer.save(tmp_path / "r")
            stored = _joined(stored, plain)
            plain.values, plain.saved = dict(stored), dict(stored)
            undo.clear()
            assert held(Recognizer.load(tmp_path / "r")) == plain.labels()
        if change:
            edited = {
                key: before.get(key) for key, value in plain.values.items() if before.get(key) != value and key != fresh
            }
            undo.append((writer.act(change), edited))
        assert held(writer) == plain.labels()


def _joined(stored, mine):
    """A class that the other writer has merged away stands for the one that took it in."""
    changed = {key: value for key, value in mine.values.items() if mine.saved.get(key) != value}
    found = {key: f"class {key}" for key in changed if isinstance(key, int)} | stored

    def root(kind):
        return root(found[kind]) if isinstance(found[kind], int) else kind

    for key, value in changed.items():
        if isinstance(key, str):
            found[key] = value
        elif isinstance(value, int) and root(key) != root(value):
            found[root(key)] = root(value)
    return found | {
        root(key): value for key, value in changed.items() if isinstance(key, int) and isinstance(value, str)
    }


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


def test_rejections_and_calibration_photos_follow_a_merge_and_its_undoing(taught):
    taught.calibrate_with(*examples(dict.fromkeys("ab", 3), start=30))
    taught.update(lambda now: now.with_marks({"x": Mark(rejected=frozenset([now.classes.ids["a"]]))}))
    undo = taught.act(lambda now: now.merged(["a", "b"], "both"))
    assert (taught.knowledge.rejected("x"), taught.knowledge.separate.labels) == ({"both"}, {"both"})
    taught.replay(undo)
    assert (taught.knowledge.rejected("x"), [e.label for e in taught.knowledge.separate]) == ({"a"}, list("aaabbb"))


def test_another_output_layer_cannot_join(saved, blank):
    blank.knowledge.model.output.weight.data *= 2
    blank.teach(picture(1, 1), "x")
    with pytest.raises(PcocError, match="another model"):
        blank.save(saved, join=True)
    assert Recognizer.load(saved).labels == list("abcd")


def test_no_flipped_bit_changes_an_answer_silently(tmp_path):
    folder, rng, refused = (
        shutil.copytree(ROOT / "tests/fixtures/v3/recognizer", tmp_path / "r"),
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
