"""The routes for programs: predict, teach, classes and corrections."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, File, Query

from pipeline.console import printable
from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage
from pipeline.knowledge.examples import Example
from pipeline.knowledge.results import Prediction
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded
from pipeline.recognizer.storage.history import Author
from pipeline.reports.rows import ResultRow
from pipeline.service import messages as m
from pipeline.service.review import Review
from pipeline.sources.items import Facts, Item
from pipeline.sources.recordings import as_recorded

_A_PROGRAM = Author("the service", window="")


def _items(upload: m.Upload, label: str = "") -> Iterator[Item]:
    for file in upload.images:
        yield Item(file.filename or "", file.file.read(), label, facts=Facts(source=file.filename))


def _answer(item: Item, found: Prediction) -> m.Answer:
    columns = [name for name in ("time", "frame") if getattr(item.facts, name) is not None]
    row = ResultRow(item.name, found, columns=columns, facts=item.facts)
    fields: dict[str, Any] = row.fields() | {"probabilities": found.probabilities}
    if found.heat_map is not None:
        fields |= {"defect_box": found.defect_box, "heat_map": found.heat_map.astype(float).round(2).tolist()}
    return m.Answer(**fields)


def _outcome(knowledge: Knowledge, frames: list[tuple[Item, Embedded | UnreadableImage]]) -> m.Accepted | m.Refused:
    """Of one file of a lesson. A clip has the id of the first of its frames that was taught."""
    name = frames[0][0].name
    if errors := [found for _, found in frames if isinstance(found, UnreadableImage)]:
        return m.Refused(path=name, error=str(errors[0]))
    ids = [knowledge.id_of(found) for _, found in frames if isinstance(found, Embedded)]
    return m.Accepted(path=name, id=next(filter(knowledge.holds, ids), ids[0]))


def taught_image(example: Example) -> m.TaughtImage:
    """By its file's name alone, since a client need not know the server's folders."""
    return m.TaughtImage(
        id=example.id, label=example.label, name=printable(Path(example.source or example.id[:12]).name)
    )


def _chosen(knowledge: Knowledge, ids: list[str]) -> list[Example]:
    if missing := set(ids) - knowledge.examples.by_id.keys():
        raise PcocError(f"No taught image has the id {min(missing)}.")
    return [knowledge.examples.by_id[image][-1] for image in ids]


def program_routes(review: Review) -> APIRouter:
    router = APIRouter()
    recognizer = review.recognizer

    @router.post("/predict", response_model_exclude_unset=True)
    def predict(upload: Annotated[m.Upload, File()]) -> list[m.Answer | m.Refused]:
        """One answer an image, in their order. `label` is null for a new one."""
        predictor = recognizer.predictor()
        return [
            m.Refused(path=item.name, error=str(found))
            if isinstance(found, UnreadableImage)
            else _answer(item, predictor.predict([found])[0])
            for item, found in recognizer.look_at_each(_items(upload), predictor)
        ]

    @router.post("/teach")
    def teach(upload: Annotated[m.LabelledUpload, File()]) -> m.LessonAnswer:
        """Teaches the readable images as one class, calibrates and saves. `taught` counts those new to the class."""
        files = [list(as_recorded(item)) for item in _items(upload, upload.label)]
        embedded = recognizer.embed(chain.from_iterable(files))
        results = [list(islice(embedded, len(frames))) for frames in files]
        whole = [own for own in results if all(isinstance(found, Embedded) for _, found in own)]
        images = [(item, found) for own in whole for item, found in own if isinstance(found, Embedded)]
        with recognizer.saving(replace(_A_PROGRAM, name=upload.by or _A_PROGRAM.name)):
            lesson = recognizer.teach_embedded(images, upload.by, exact_names=upload.exact_names)
        review.changed(lesson.ids)
        review.calibrate()
        answers = [_outcome(recognizer.knowledge, own) for own in results]
        return m.LessonAnswer(taught=lesson.learned, images=answers, notes=list(map(printable, lesson.notes)))

    @router.get("/classes")
    def classes() -> list[m.Class]:
        knowledge = recognizer.knowledge
        counts = Counter(label for label, _ in knowledge.examples.by_key)
        return [m.Class(label=label, images=counts[label]) for label in sorted(knowledge.labels, key=str.casefold)]

    @router.get("/examples")
    def examples(
        label: str, start: Annotated[int, Query(ge=0)] = 0, count: Annotated[int, Query(ge=1, le=1000)] = 200
    ) -> list[m.TaughtImage]:
        """A class's taught images, the newest first."""
        return list(map(taught_image, recognizer.examples(label)[::-1][start : start + count]))

    @router.get("/audit")
    def audit() -> dict[str, list[dict[str, Any]]]:
        """The taught images that look mislabelled, and the classes that look the same."""
        now = review.now()
        found = now.predictor.audit()
        suspects = [
            taught_image(s.example).model_dump()
            | {"looks_like": s.looks_like, "probability": s.probability, "class_id": s.example.class_id}
            for s in found.suspects
            if now.settled_answers.get(s.example.id) != s.example.label
        ]
        return {"suspects": suspects, "alike": [{"labels": [a, b], "share": share} for a, b, share in found.alike]}

    @router.post("/classes/rename")
    def rename(asked: m.Renaming) -> list[m.Class]:
        with review.changing(_A_PROGRAM):
            recognizer.rename(asked.label, asked.name)
        return classes()

    @router.post("/classes/merge")
    def merge(asked: m.Merging) -> list[m.Class]:
        with review.changing(_A_PROGRAM):
            recognizer.merge(asked.labels, asked.into)
        return classes()

    @router.post("/classes/forget")
    def forget(asked: m.OneClass) -> list[m.Class]:
        with review.changing(_A_PROGRAM):
            recognizer.forget(asked.label)
        return classes()

    @router.post("/examples/remove")
    def remove(asked: m.Chosen) -> list[m.Class]:
        with review.changing(_A_PROGRAM, asked.ids) as now:
            recognizer.remove(_chosen(now, asked.ids))
        return classes()

    @router.post("/examples/relabel")
    def relabel(asked: m.Relabelling) -> list[m.Class]:
        with review.changing(_A_PROGRAM, asked.ids) as now:
            recognizer.relabel(_chosen(now, asked.ids), asked.label, exact_names=asked.exact_names)
        return classes()

    return router
