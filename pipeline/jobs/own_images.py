"""A recogniser's confirmed images and a folder of unlabelled ones, as one store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.console import say
from pipeline.images.copies import copy_of
from pipeline.images.decoding import UnreadableImage, content_hash
from pipeline.jobs.inputs import stored
from pipeline.knowledge.examples import Example
from pipeline.knowledge.state import Knowledge
from pipeline.locations import digest
from pipeline.recognizer.as_source import taught_files
from pipeline.runs.settings import Training, storage_root
from pipeline.schema import Intake
from pipeline.sources.items import Entry, NamedFile, Part, Source, read_entries
from pipeline.sources.listing import list_files
from pipeline.sources.settings import FindingSettings
from pipeline.store.store import Store

MAX_UNLABELLED = 50_000
_PART = 256


def _confirmed(folder: Path, examples: Sequence[Example], intake: Intake | None) -> Iterator[NamedFile]:
    found = taught_files(folder, examples, intake)
    return ((f"{example.id} {name}", content) for example, (name, content) in zip(examples, found, strict=True))


def _unlabelled(files: Sequence[tuple[str, Entry]], intake: Intake | None) -> Iterator[NamedFile]:
    for (image, _), (path, content) in zip(files, read_entries(entry for _, entry in files), strict=True):
        try:
            yield f"{image} {path}", copy_of(content, intake) if intake and isinstance(content, bytes) else content
        except UnreadableImage as error:
            yield path, error


def _unlabelled_files(folder: str | None, knowledge: Knowledge, settings: FindingSettings) -> list[tuple[str, Entry]]:
    """With their ids. A tenth stay out, so that some of those that are confirmed later can score the model."""
    known = [*knowledge.examples, *knowledge.separate]
    taught = {name for e in known for name in (e.id, e.content or e.source)}
    entries = [e._replace(path=e.path.absolute()) for e in list_files(folder, settings).entries] if folder else []
    contents = zip(entries, read_entries(entries), strict=True)
    found = {str(content_hash(file)): entry for entry, (_, file) in contents if not isinstance(file, UnreadableImage)}
    fresh = sorted(image for image, entry in found.items() if not {image, str(entry.path)} & taught)
    used = set(fresh[: min(MAX_UNLABELLED, len(fresh) - len(fresh) // 10)])
    if folder:
        others = f"{len(fresh) - len(used):,} stay out, and {len(found) - len(fresh):,} are taught"
        say(f"Unlabelled images: {len(used):,} train, {others}.")
    return [(image, entry) for image, entry in found.items() if image in used]


@dataclass(frozen=True)
class OwnImages:
    store: Store
    rows: dict[str, int]  # By image id, for those that could be read.
    unlabelled: list[str]

    @classmethod
    def of(
        cls, recognizer: Path, knowledge: Knowledge, examples: Sequence[Example], folder: str | None, config: Training
    ) -> "OwnImages":
        files = _unlabelled_files(folder, knowledge, config)
        intake = knowledge.model.config.intake
        readers: dict[str, tuple[Callable[..., Iterator[NamedFile]], Sequence[object]]] = {
            "confirmed": (partial(_confirmed, recognizer), examples),
            "unlabelled": (_unlabelled, files),
        }
        parts = [
            Part([kind] * len(some), None, partial(read, some, intake))
            for kind, (read, items) in readers.items()
            for some in (items[start : start + _PART] for start in range(0, len(items), _PART))
        ]
        images = digest([example.id for example in examples], [image for image, _ in files], intake)
        source = Source(recognizer.name, [], lambda: parts, content=images)
        whole = config.model_copy(update={"val_share": 0.0, "test_share": 0.0})
        store = stored(source, whole, storage_root(config.storage), config.no_ray)
        store.check("train")
        names = store.read("train", np.arange(store.classes("train").counts.sum()), "source")
        rows = {str(name).partition(" ")[0]: int(row) for row, name in names}
        return cls(store, rows, [image for image, _ in files if image in rows])
