"""Any sequence of changes, by every way of making them, equals a plain dictionary.

In that dictionary, ("image", id) has a class and the step that set it, and a class has ("name", k) and ("into", k).
"""

import numpy as np
import pytest
import requests
from samples import pcoc, picture, serving, settled

from pipeline import PcocError, Recognizer
from pipeline.images.decoding import content_hash

WAYS = ("python", "command", "route", "page")
NEVER_TAUGHT = (None, 0)


def root(values, kind):
    return root(values, values["into", kind]) if values.get(("into", kind)) else kind


def labels(values):
    kinds = {key[1]: value[0] for key, value in values.items() if key[0] == "image"}
    return {image: values["name", root(values, kind)] for image, kind in kinds.items() if kind}


def classes(values):
    """By name, those that are in use."""
    return {
        values["name", root(values, v[0])]: root(values, v[0]) for k, v in values.items() if k[0] == "image" and v[0]
    }


def applied(values, wanted):
    """A class that has meanwhile been merged away stands for the one that took it in."""
    found = {key: name for key, name in wanted.items() if key[0] == "name"} | values
    for key, value in wanted.items():
        if (key[0] == "image" and (value[0] or found.get(key, NEVER_TAUGHT)[0])) or (key[0] == "into" and not value):
            found[key] = value
    for (field, kind), value in wanted.items():
        if field == "into" and value and root(found, kind) != root(found, value):
            found["into", root(found, kind)] = root(found, value)
    return found


class Writer:
    """A recogniser in Python, with changes that it has not saved."""

    def __init__(self, folder):
        self.recognizer = Recognizer.load(folder)
        self.take({})

    def take(self, values):
        self.saved = dict(values)
        self.values = dict(values)

    def changes(self):
        changed = {key: value for key, value in self.values.items() if self.saved.get(key) != value}
        return {k: v for k, v in changed.items() if k[0] != "image" or v[0] or self.saved.get(k, NEVER_TAUGHT)[0]}


class Folder:
    """What it should hold, and for each change in its history the values before and after."""

    def __init__(self):
        self.values = {}
        self.history = []
        self.undone = set()

    def become(self, values, always=False):
        old = {key: self.values.get(key, NEVER_TAUGHT if key[0] == "image" else None) for key in values}
        edits = {
            key: (old[key], new) for key, new in values.items() if old[key] != new and (old[key] or key[0] != "name")
        }
        self.values = values
        if edits or always:
            self.history.append(edits)

    def save(self, writer):
        changes = writer.changes()
        values = applied(self.values, changes)
        for (field, kind), name in changes.items():
            if field == "name" and ("name", kind) in writer.saved:
                values["name", kind if writer.values.get(("into", kind)) else root(values, kind)] = name
        self.become(values)
        writer.take(values)

    def can_undo(self, number):
        return all(self.values[key] == new for key, (_, new) in self.history[number - 1].items())

    def undo(self, number):
        wanted = {key: old for key, (old, _) in self.history[number - 1].items()}
        self.become(applied(self.values, wanted) | {k: old for k, old in wanted.items() if k[0] != "into"}, always=True)
        self.undone.add(number)


def teach_at_once(way, file, label, place, url):
    if way == "command":
        (place.parent / "lesson.csv").write_text(f"path,label\n{file},{label}\n")
        pcoc("teach", place, place.parent / "lesson.csv")
    elif way == "route":
        assert requests.post(f"{url}/teach", files={"images": file.read_bytes()}, data={"label": label}).ok
    else:
        was = {example.id: example.class_id for example in Recognizer.load(place).examples()}
        body = {"ids": [content_hash(file.read_bytes())], "label": label, "was": was}
        answer = requests.post(f"{url}/actions/label", json=body)
        assert answer.ok, answer.text


def undone(way, number, writer, url):
    if way in ("route", "page"):
        status = requests.post(f"{url}/actions/undo", json={"number": number}).status_code
        assert status in (200, 409)
        return status == 200
    try:
        writer.recognizer.undo(number) if way == "python" else pcoc("undo", writer.recognizer.folder, number)
    except PcocError as error:
        assert "cannot be undone" in str(error)
        return False
    return True


@pytest.mark.parametrize("seed", range(12))
def test_teaching_in_four_ways_corrections_by_two_writers_and_undo(blank, tmp_path, seed):
    """A writer sees the others' changes when it saves, and where both changed one value the later save counts."""
    rng = np.random.default_rng(seed)
    place = tmp_path / "r"
    (tmp_path / "inbox").mkdir()
    files = {}
    for n in range(10):
        file = tmp_path / "inbox" / f"{n}.png"
        picture(100 + n % 3, n).save(file)
        files[content_hash(file.read_bytes())] = file
    blank.save(place)
    folder = Folder()
    writers = [Writer(place), Writer(place)]
    outcomes = set()
    with serving(place, tmp_path / "inbox") as url:
        settled(url)
        for step in range(1, 91):
            action = rng.choice(["teach", "teach", "teach", "remove", "rename", "merge", "save", "undo", "undo"])
            way = rng.choice(WAYS) if action in ("teach", "undo") else "python"
            writer = writers[rng.integers(2)]
            seen = writer.values if way == "python" else folder.values
            image = str(rng.choice(list(files)))
            known = classes(seen)
            label = str(rng.choice([*sorted(known), f"class {step}"]))
            if action == "teach" and labels(seen).get(image) != label:
                wanted = {("image", image): (known.get(label, step), step)}
                if label not in known:
                    wanted["name", step] = label
                if way == "python":
                    writer.recognizer.teach(files[image], label)
                    writer.values |= wanted
                else:
                    teach_at_once(way, files[image], label, place, url)
                    folder.become(folder.values | wanted)
                outcomes.add(way)
            elif action == "remove" and image in labels(seen):
                writer.recognizer.remove(image)
                writer.values["image", image] = (None, step)
            elif action == "rename" and label in known:
                writer.recognizer.rename(label, f"name {step}")
                writer.values["name", known[label]] = f"name {step}"
            elif action == "merge" and label in known and label != min(known):
                writer.recognizer.merge([label], min(known))
                writer.values["into", known[label]] = known[min(known)]
            elif action == "save" or (action == "undo" and way == "python"):
                writer.recognizer.save(place)
                folder.save(writer)
            if action == "undo" and folder.history:
                number = int(rng.choice(sorted(set(range(1, len(folder.history) + 1)) - folder.undone)[-6:]))
                possible = folder.can_undo(number)
                assert undone(way, number, writer, url) == possible, (step, number)
                if possible:
                    folder.undo(number)
                    outcomes.add("undo")
                if way == "python":
                    writer.take(folder.values)
            stored = Recognizer.load(place)
            assert {e.id: e.label for e in stored.examples()} == labels(folder.values), (step, action, way)
            assert {e.id: e.label for e in writer.recognizer.examples()} == labels(writer.values), (step, action, way)
            assert len(stored.history()) == len(folder.history), (step, action, way)
    assert outcomes == {*WAYS, "undo"}
