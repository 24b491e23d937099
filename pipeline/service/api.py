"""The routes for programs: predict, teach, classes and corrections."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, File, Query

from pipeline.console import printable
from pipeline.data.images import UnreadableImage
from pipeline.data.listing import Listed
from pipeline.data.names import spelled
from pipeline.errors import PcocError
from pipeline.recognition import answers
from pipeline.recognition.examples import Example
from pipeline.recognition.export.rows import Row
from pipeline.recognition.keeper import Change
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.reading import as_example, relabelled
from pipeline.service import messages as m
from pipeline.service.actions import Actions
from pipeline.service.review import Review


def _listed(upload: m.Upload, label: str = "") -> Iterator[Listed]:
    return (Listed(file.filename or "", file.file.read(), label, None) for file in upload.images)


def described(example: Example) -> m.Taught:
    """By its file's name alone, since a client need not know the server's folders."""
    return m.Taught(id=example.id, label=example.label, name=printable(Path(example.source or example.id[:12]).name))


def _chosen(knowledge: Knowledge, ids: list[str]) -> list[Example]:
    if missing := (wanted := set(ids)) - knowledge.examples.by_id.keys():
        raise PcocError(f"No taught image has the id {min(missing)}.")
    return [example for example in knowledge.examples if example.id in wanted]


def api_routes(review: Review, actions: Actions) -> APIRouter:
    router, recognizer = APIRouter(), review.recognizer

    def act(description: str, change: Change) -> list[m.Class]:
        actions.act(m.Action(), description, change)
        return classes()

    @router.post("/predict", response_model_exclude_unset=True)
    def predict(upload: Annotated[m.Upload, File()]) -> list[m.Answer | m.Refused]:
        """One answer an image, in their order. `label` is null for a new one."""
        results: list[m.Answer | m.Refused] = []
        knowledge = recognizer.knowledge
        for image, found in recognizer.look(_listed(upload), False, knowledge):
            if isinstance(found, UnreadableImage):
                results.append(m.Refused(path=image.name, error=str(found)))
                continue
            (one,), _ = answers.predict(knowledge, [found])
            fields: dict[str, Any] = Row(image.name, one).fields() | {"probabilities": one.probabilities}
            if one.heat_map is not None:
                fields |= {"defect_box": one.defect_box, "heat_map": one.heat_map.astype(float).round(2).tolist()}
            results.append(m.Answer(**fields))
        return results

    @router.post("/teach")
    def teach(upload: Annotated[m.LabelledUpload, File()]) -> m.Lesson:
        """Teaches the readable images as one class, calibrates and saves. `taught` counts those new to the class."""
        results: list[m.Accepted | m.Refused] = []
        knowledge, examples = recognizer.knowledge, []
        for image, found in recognizer.embed(
            _listed(upload, spelled(upload.label, knowledge.labels)), False, knowledge
        ):
            if isinstance(found, UnreadableImage):
                results.append(m.Refused(path=image.name, error=str(found)))
            else:
                examples.append(
                    replace(
                        as_example(image, found, knowledge),
                        id=knowledge.examples.id_of(found),
                        source=image.name or None,
                    )
                )
                results.append(m.Accepted(path=image.name, id=examples[-1].id))
        before = recognizer.update(lambda now: now.taught(examples), True, knowledge.model)
        review.changed([example.id for example in examples])
        review.calibrate()
        return m.Lesson(
            taught=len({example.key for example in examples} - before.examples.by_key.keys()), images=results
        )

    @router.get("/classes")
    def classes() -> list[m.Class]:
        knowledge = recognizer.knowledge
        counts = Counter(label for label, _ in knowledge.examples.by_key)
        return [m.Class(label=label, images=counts[label]) for label in sorted(knowledge.labels, key=str.casefold)]

    @router.get("/examples")
    def examples(
        label: str, start: Annotated[int, Query(ge=0)] = 0, count: Annotated[int, Query(ge=1, le=1000)] = 200
    ) -> list[m.Taught]:
        """A class's taught images, the newest first."""
        return list(map(described, recognizer.examples(label)[::-1][start : start + count]))

    @router.get("/audit")
    def audit() -> dict[str, list[dict[str, Any]]]:
        """The taught images that look mislabelled, and the classes that look the same."""
        found, kept = recognizer.audit(), recognizer.knowledge.settled_checks()
        suspects = [
            {**described(s.example).model_dump(), "looks_like": s.looks_like, "probability": s.probability}
            | {"class_id": s.example.class_id}
            for s in found.suspects
            if kept.get(s.example.id) != s.example.label
        ]
        return {"suspects": suspects, "alike": [{"labels": [a, b], "share": share} for a, b, share in found.alike]}

    @router.post("/classes/rename")
    def rename(asked: m.Renaming) -> list[m.Class]:
        return act(f"renaming {asked.label}", lambda now: now.renamed(asked.label, asked.name))

    @router.post("/classes/merge")
    def merge(asked: m.Merging) -> list[m.Class]:
        return act(f"merging into {asked.into}", lambda now: now.merged(set(asked.labels), asked.into))

    @router.post("/classes/forget")
    def forget(asked: m.OneClass) -> list[m.Class]:
        return act(f"forgetting {asked.label}", lambda now: now.forgotten(asked.label))

    @router.post("/examples/remove")
    def remove(asked: m.Chosen) -> list[m.Class]:
        return act(f"removing {len(asked.ids):,}", lambda now: now.without({e.key for e in _chosen(now, asked.ids)}))

    @router.post("/examples/relabel")
    def relabel(asked: m.Labelled) -> list[m.Class]:
        def change(now: Knowledge) -> Knowledge:
            return now.taught(relabelled(e, spelled(asked.label, now.labels)) for e in _chosen(now, asked.ids))

        return act(f"moving {len(asked.ids):,} to {asked.label}", change)

    return router
