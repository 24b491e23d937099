"""Says what a save changed, for the history."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pipeline.console import some
from pipeline.knowledge.catalogue import ClassEntry
from pipeline.knowledge.examples import records
from pipeline.knowledge.marks import NO_MARK
from pipeline.recognizer.storage.changes import Changes

_VERBS = {"rejected": "dropped", "taken back": "took back"}


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"


def _of_examples(changes: Changes) -> Iterator[str]:
    names = changes.classes.names
    found = {
        verb: list[str]()
        for verb in ("taught {} as", "moved {} to", "removed {} from", "updated {} of", "confirmed {} as")
    }
    taught, moved, removed, updated, seconded = found.values()
    for old, new in changes.edits["examples"].values():
        before = names[old[-1].class_id] if old else None
        after = names[new[-1].class_id] if new else None
        if before is None:
            taught.append(new[-1].label)
        elif after is None:
            removed.append(before)
        elif before != after:
            moved.append(after)
        elif old[-1].statements != new[-1].statements:
            seconded.append(after)
        elif records(old) != records(new):
            updated.append(after)
    for verb, labels in found.items():
        if labels:
            yield f"{verb.format(_images(len(labels)))} {some(list(dict.fromkeys(labels)), 3)}"


def _of_classes(changes: Changes) -> Iterator[str]:
    names = changes.classes.names
    changed = defaultdict[str, list[str]](list)
    for class_id, (old, new) in changes.edits["classes"].items():
        old = old or ClassEntry(new.name)
        if old.name != new.name:
            yield f"renamed {old.name} to {new.name}"
        if new.into != old.into and new.name != names[class_id]:
            yield f"merged {new.name} into {names[class_id]}"
        for name in old.differences(new):
            changed[name].append(new.name)
    for name, verb in {"parent": "the parent of", "junk": "what is junk:", "good": "what is good:"}.items():
        if changed[name]:
            yield f"changed {verb} {some(changed[name], 3)}"
    for verb, has_words in {"taught the names": True, "forgot the names": False}.items():
        if own := [name for name in changed["words"] if (name in changes.classes.words) == has_words]:
            yield f"{verb} {some(own, 3)}"
    if changes.edits["base"]:
        yield f"forgot {some([names[class_id] for class_id in changes.edits['base']], 3)}"


def _of_marks(changes: Changes) -> Iterator[str]:
    counts = Counter[str]()
    for image, (old, new) in changes.edits["marks"].items():
        added = [one.said for one in (new or NO_MARK).statements if one not in (old or NO_MARK).statements]
        if image not in changes.edits["examples"]:
            counts[added[-1] if added else "brought back"] += 1
    for said, count in counts.items():
        yield f"{_VERBS.get(said, said)} {_images(count)}"


def _of_settings(changes: Changes) -> Iterator[str]:
    if changes.edits["separate"]:
        yield "changed the photos to calibrate on"
    if replaces_unlabelled(changes):
        yield "learned from unlabelled images"
    for name, (_, value) in changes.edits["settings"].items():
        if name == "finetuning":
            yield "fine-tuned"
        elif name != "unlabelled_from":
            yield f"set {name} to {'default' if value is None else value}"


def replaces_unlabelled(changes: Changes) -> bool:
    """And does not merely measure the same images again."""
    old, new = changes.edits["fit"].get("unlabelled", (None, None))
    return old is not new and not (old and new and old.features is new.features)


def describe(changes: Changes) -> str:
    parts = [*_of_examples(changes), *_of_classes(changes), *_of_marks(changes), *_of_settings(changes)]
    return "; ".join(parts[:8]) + ("; and more" if len(parts) > 8 else "")
