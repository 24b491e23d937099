"""Moves what a recogniser knows, or changes to it, to another model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.console import progress, some, warn
from pipeline.data.images import Copy
from pipeline.data.listing import find_images, read_images
from pipeline.errors import PcocError
from pipeline.model.embedder import Embedded, Embedder
from pipeline.recognition import originals, reading
from pipeline.recognition.changes import Changes
from pipeline.recognition.examples import Example, Examples
from pipeline.recognition.knowledge import Knowledge

Vectors = Mapping[str, dict[str, Any]]  # By image id, the fields of an example that an encoder decides.


class Missing(PcocError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f"{len(names):,} taught images cannot be found: {some(names, 10)}. Nothing was changed.")
        self.names = names


@dataclass(frozen=True)
class Mover:
    embedder: Embedder  # Of the other model.
    folder: Path | None  # Of the recogniser, which has the copies.

    def _vectors(self, examples: Iterable[Example], known: Vectors) -> Vectors:
        """Without the images that cannot be found."""
        wanted = list({example.id: example for example in examples if example.id not in known}.values())
        found = reading.embed(self.embedder, originals.listed(self.folder, wanted), Knowledge(self.embedder.model))
        fresh = {
            example.id: {
                "features": one.features,
                "pixels": one.hash,
                "content": example.content or (None if isinstance(image.content, Copy) else one.content),
            }
            for example, (image, one) in zip(wanted, progress(found, len(wanted), "Embedded"), strict=True)
            if isinstance(one, Embedded)
        }
        return {**known, **fresh}

    def changes(self, changes: Changes, onto: Knowledge) -> Changes:
        """`onto` has the other model. What was fitted for the first is of no use to it."""
        known = {e.id: {"features": e.features, "pixels": e.pixels} for e in (*onto.examples, *onto.separate)}
        vectors = self._vectors(changes.examples(), known)
        if missing := [e.source or e.id for e in changes.examples() if e.id not in vectors]:
            raise Missing(missing)
        moved = changes.with_examples(lambda example: replace(example, **vectors[example.id]))
        return replace(moved, model=onto.model, edits=moved.edits | {"base": {}, "patches": {}}, fitted={})

    def _moved(self, old: Knowledge, new: Knowledge, known: Vectors, leave_out: bool) -> Knowledge:
        vectors = self._vectors([*old.examples, *old.separate], known)
        missing = [e.source or e.id for e in (*old.examples, *old.separate) if e.id not in vectors]
        lost = old.base_names.keys() - new.base_names.keys() - old.examples.labels
        if (missing := missing + [f"all of the base class {name}" for name in sorted(lost)]) and not leave_out:
            raise Missing(missing)
        if missing:
            warn(f"Left out {len(missing):,}: {some(missing, 10)}.")
        examples, separate = (
            Examples.of(replace(e, **vectors[e.id]) for e in held if e.id in vectors)
            for held in (old.examples, old.separate)
        )
        return replace(new, examples=examples, separate=separate)

    def knowledge(self, old: Knowledge, leave_out: bool) -> Knowledge:
        """Whatever was fitted is fitted again, with the same settings."""
        kept = {name: getattr(old, name) for name in ("classes", "marks", "old_framing", "settings")}
        new = self._moved(old, Knowledge(self.embedder.model, **kept).with_base_classes(), {}, leave_out)
        if old.finetuned and new.can_finetune and not new.base:
            new = new.with_finetuning(old.finetuned.settings)
        if new.settings.calibrate_on == "validation" and not new.trained:
            warn("This model has no validation tasks, so it is calibrated on the taught images.")
            new = new.with_settings(calibrate_on="default")
        folder = old.settings.unlabelled_from
        if old.unlabelled and folder and Path(folder).is_dir() and not new.base:
            paths = find_images([folder])
            found = reading.readable(reading.embed(self.embedder, read_images(paths), new), len(paths))
            new = new.with_unlabelled([one for _, one in found])
        elif old.unlabelled:
            warn("The unlabelled images are not at hand. Give them again with `pcoc teach RECOGNIZER --unlabelled`.")
        return new.calibrated()

    def back(self, now: Knowledge, earlier: Knowledge, known: Vectors, leave_out: bool) -> Knowledge:
        """`earlier` has what had been fitted for this model. Labels that were given since then stay."""
        kept = {name: getattr(now, name) for name in ("classes", "marks", "old_framing", "settings")}
        forgiven = replace(now, base={})  # Base classes that came with the present model go with it.
        return self._moved(forgiven, replace(earlier, **kept), known, leave_out).corrected().calibrated()
