"""The one way in which labelled images and names enter a recogniser, whoever brings them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, NamedTuple

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage
from pipeline.knowledge.examples import Example, Examples, Key
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.verdicts import is_empty
from pipeline.model.embedder import Embedded
from pipeline.model.network import Model
from pipeline.model.text import caption, check_reads_words, embed_words
from pipeline.recognizer.storage.history import time_now
from pipeline.recognizer.storage.pictures import Unsaved
from pipeline.recognizer.working_copy import WorkingCopy
from pipeline.sources.bursts import bursts_of
from pipeline.sources.items import Facts, Item
from pipeline.sources.name_lists import in_words
from pipeline.sources.names import class_names, notes_on_names

Role = Literal["examples", "separate"]
EmbeddedItems = Iterable[tuple[Item, Embedded]]


class Move(NamedTuple):
    example: Example
    left: str  # The class that it was in.


@dataclass(frozen=True)
class Lesson:
    """What teaching did."""

    ids: list[str]
    """Of the images, in their order."""
    learned: int
    """How many were not known under their label already."""
    new_classes: list[str]
    moved: list[Move]
    notes: list[str]
    """On names and images that deserve a look."""


def check_embedded_by(model: Model, images: Iterable[Embedded]) -> None:
    if any(image.model is not model for image in images):
        raise PcocError("The recogniser has just been switched to another model. Try again.")


def _example(item: Item, found: Embedded, knowledge: Knowledge, by: str | None) -> Example:
    facts = item.facts
    return Example(
        label=item.label,
        id=knowledge.id_of(found),
        features=found.features,
        group=item.group,
        source=facts.source or (os.path.abspath(item.name) if os.path.isfile(item.name) else item.name or None),
        box=item.box,
        sample=facts.sample,
        date=facts.date,
        confirmed_by=facts.confirmed_by or by,
        confirmed_at=facts.confirmed_at or time_now(),
        content=found.content,
        pixels=found.hash,
        time=facts.time,
        frame=facts.frame,
    )


def _in_bursts(examples: list[Example], facts: list[Facts]) -> list[Example]:
    bursts = bursts_of([example.source or example.id for example in examples], facts)
    return [replace(example, burst=burst) for example, burst in zip(examples, bursts, strict=True)]


def _without_empty_frames(
    knowledge: Knowledge, examples: list[Example], facts: list[Facts]
) -> tuple[list[Example], list[str]]:
    """With notes. The label of a clip or a sequence is not that of the frames before the animal came."""
    junk = knowledge.classes.junk
    doubtful = [own.inherited and not is_empty(e.label, junk) for e, own in zip(examples, facts, strict=True)]
    if not any(doubtful):
        return examples, []
    judge = knowledge.taught([example for example, doubt in zip(examples, doubtful, strict=True) if not doubt])
    if not any(is_empty(label, junk) for label in judge.labels):
        return examples, [
            f"{sum(doubtful):,} frames take the label of their whole clip or sequence. If some show nothing, teach a "
            "class `empty` first, and those are left out."
        ]
    frames = list(compress(examples, doubtful))
    bursts = defaultdict[object, list[tuple[float, bool, Key]]](list)
    for frame, found in zip(frames, Predictor(judge).predict([frame.embedded for frame in frames]), strict=True):
        empty = found.label is not None and is_empty(found.label, junk)
        bursts[frame.burst or frame.id].append((found.p_nearest if empty else 0, empty, frame.key))
    left_out = {frame for own in bursts.values() for _, empty, frame in own if empty}
    left_out -= {min(own)[2] for own in bursts.values()}  # Each keeps its likeliest frame.
    kept = [example for example in examples if example.key not in left_out]
    note = f"Left out {len(examples) - len(kept):,} frames that look empty, of clips or sequences that have one label."
    return kept, [note] if left_out else []


def _notes(names: dict[str, str], examples: list[Example], after: Examples) -> Iterator[str]:
    yield from notes_on_names(names)
    held = [after.by_id[image] for image in dict.fromkeys(example.id for example in examples)]
    if twice := [" and ".join(f"{e.name} ({e.label})" for e in own) for own in held if len(own) > 1]:
        yield f"The same image is in more than one class: {some(twice)}."


def _report(examples: list[Example], names: dict[str, str], before: Knowledge, after: Knowledge, role: Role) -> Lesson:
    earlier: Examples = getattr(before, role)
    now: Examples = getattr(after, role)
    ids = [example.id for example in examples]
    moved = [
        Move(now.by_id[image][-1], old.label)
        for image in dict.fromkeys(ids)
        for old in earlier.by_id.get(image, ())
        if old.label not in (example.label for example in now.by_id[image])
    ]
    keys = {example.key for example in examples}
    learned = sum(label not in (old.label for old in earlier.by_id.get(image, ())) for label, image in keys)
    new_classes = [label for label in after.labels if label not in before.numbers]
    return Lesson(ids, learned, new_classes, moved, list(_notes(names, examples, now)))


def teach(
    working_copy: WorkingCopy,
    images: EmbeddedItems,
    by: str | None = None,
    good: Sequence[str] | None = None,
    exact_names: bool = False,
    role: Role = "examples",
) -> Lesson:
    """All of the images are learned, or none. The slow part comes first, and holds up no other change."""
    knowledge = working_copy.knowledge
    embedded = []
    examples = []
    facts = []
    pictures: Unsaved = {}
    for item, found in images:
        assert not isinstance(item.content, UnreadableImage)
        embedded.append(found)
        facts.append(item.facts)
        examples.append(_example(item, found, knowledge, by))
        pictures |= working_copy.pictures.make(examples[-1], item.content, knowledge, bool(good) or knowledge.inspects)
    notes: list[str] = []
    if knowledge.has_bursts and not good:
        examples, notes = _without_empty_frames(knowledge, _in_bursts(examples, facts), facts)
    ids = {example.id for example in examples}

    with working_copy.lock:
        before = working_copy.knowledge
        check_embedded_by(before.model, embedded)
        names = class_names((example.label for example in examples), before.labels, exact_names)
        examples = [replace(e, label=names[e.label], id=before.id_of(e.embedded)) for e in examples]
        if role == "separate":
            after = before.with_separate(examples)
        else:
            after = before.taught(examples).unmarked((example.id for example in examples), "skipped", "accepted")
        if good is not None:
            after = after.with_roles("good", list(class_names(good, after.labels).values()))
        working_copy.pictures.unsaved.update({(kind, i): read for (kind, i), read in pictures.items() if i in ids})
        working_copy.change(lambda _: after)
        working_copy.teachers.update(filter(None, [by]))
    lesson = _report(examples, names, before, after, role)
    return replace(lesson, notes=notes + lesson.notes)


def check_teachable_by_names(knowledge: Knowledge, good: Sequence[str] | None = None) -> None:
    """`good` are the classes that are about to be the good ones."""
    check_reads_words(knowledge.model)
    if knowledge.inspects if good is None else any(good):
        raise PcocError("An inspection judges patches, of which names say nothing. Teach images of the defects.")


def _meant(names: Iterable[str], known: list[str], exact: bool) -> dict[str, str]:
    """As `class_names`. Indigo Bunting also stands for a folder's 014.Indigo_Bunting, which reads the same."""
    readings = Counter(map(caption, known))
    alike = {} if exact else {caption(label): label for label in known if readings[caption(label)] == 1}
    return {given: alike.get(caption(name), name) for given, name in class_names(names, known, exact).items()}


def teach_names(working_copy: WorkingCopy, names: Mapping[str, str], by: str | None, exact_names: bool) -> Lesson:
    """`names` have their descriptions. A class that is known already keeps its images, and takes these words."""
    knowledge = working_copy.knowledge
    check_teachable_by_names(knowledge)
    words = [in_words(*pair) for pair in names.items()]
    vectors = embed_words(knowledge.model, words, working_copy.embedder(knowledge.model).cache)

    with working_copy.lock:
        before = working_copy.knowledge
        meant = _meant(names, before.labels, exact_names)
        by_class = dict(zip(meant.values(), words, strict=True))
        after = before.with_classes(before.classes.with_words(by_class, time_now()))
        if before.model is knowledge.model:
            after = after.with_vectors(words, vectors)
        before.model.revise(framing_open=False)  # Or each process would choose it by the images that it met first.
        working_copy.change(lambda _: after)
        working_copy.teachers.update(filter(None, [by]))
    new_classes = [label for label in after.labels if label not in before.numbers]
    return Lesson([], 0, new_classes, [], list(notes_on_names(meant)))
