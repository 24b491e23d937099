"""The half of the recogniser's methods that change nothing."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from pipeline.bulk.reading import discover_stored
from pipeline.counting.gathering import Census, take_census
from pipeline.counting.table import Counts
from pipeline.counting.visit_counts import Visits
from pipeline.errors import PcocError
from pipeline.inspection.predictor import predictor_for
from pipeline.knowledge.audit import Audit
from pipeline.knowledge.embedding import FRAMING_SAMPLE, Results, all_readable, first_spreads, framing_sample
from pipeline.knowledge.examples import Example
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import Discovery, Prediction, Similar, Sorting
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.verdicts import burst_verdicts
from pipeline.knowledge.words import Vocabulary
from pipeline.locations import Location
from pipeline.model.embedder import Embedded
from pipeline.recognizer.arguments import as_items, as_name
from pipeline.recognizer.as_source import as_file
from pipeline.recognizer.lookup import find_taught
from pipeline.recognizer.storage.history import Change
from pipeline.recognizer.working_copy import WorkingCopy
from pipeline.schema import Intake
from pipeline.sources.bursts import bursts_of
from pipeline.sources.in_memory import Picture, Pictures
from pipeline.sources.items import Item, NamedFile
from pipeline.sources.name_lists import NameList, as_described
from pipeline.sources.names import spelled
from pipeline.sources.recordings import as_recorded
from pipeline.sources.settings import FindingSettings

Place = str | os.PathLike[str]
P = TypeVar("P", bound=Prediction)


def _check_coarseness(coarseness: float) -> None:
    if not 0 < coarseness < math.inf:
        raise PcocError(f"coarseness must be above 0, not {coarseness}.")


def _described(predictor: Predictor, found: Sequence[P], items: list[Item]) -> list[P]:
    """With their files, times and bursts."""
    bursts = bursts_of([item.name for item in items], [item.facts for item in items])
    knowledge = predictor.knowledge
    verdicts = burst_verdicts(knowledge, bursts if knowledge.has_bursts else [None] * len(items), found)
    return [
        replace(
            one,
            path=item.name or None,
            time=item.facts.time,
            frame=item.facts.frame,
            burst=verdict.number,
            burst_label=verdict.label,
        )
        for one, item, verdict in zip(found, items, verdicts, strict=True)
    ]


class Answering:
    def __init__(self, working_copy: WorkingCopy) -> None:
        self._working_copy = working_copy
        self._predictor = predictor_for(working_copy.knowledge)

    @property
    def knowledge(self) -> Knowledge:
        """Its present state, which a change replaces and never alters."""
        return self._working_copy.knowledge

    @property
    def labels(self) -> list[str]:
        """The known classes."""
        return list(self.knowledge.labels)

    @property
    def folder(self) -> Path | None:
        """Where it was last read or saved."""
        saved = self._working_copy.saved
        return saved.folder if saved else None

    def predictor(self, **rates: float | None) -> Predictor:
        """Answers from the present state, whatever changes later. `rates` take the place of the remembered ones."""
        knowledge = self.knowledge.with_settings(**rates) if rates else self.knowledge
        predictor = self._predictor
        if predictor.knowledge is not knowledge:
            predictor = self._predictor = predictor_for(knowledge)
        return predictor

    def look(self, items: Iterable[Item], predictor: Predictor, quick: bool = False, features: bool = False) -> Results:
        """The images as `predictor` takes them. The other arguments are as for `Predictor.look`."""
        model = predictor.knowledge.model
        remaining = iter(items)
        first: list[Item] = []
        intake = model.config.intake or Intake()
        if not (predictor.knowledge.labels or predictor.knowledge.unlabelled or intake.levels):
            first, spreads = first_spreads(remaining, intake.channels)
            with self._working_copy.lock:
                model.settle_levels(spreads)
        if model.config.framing_open:
            first = first or list(islice(remaining, FRAMING_SAMPLE))
            with self._working_copy.lock:
                model.settle_framing(framing_sample(item.content for item in first))
        return predictor.look(self._working_copy.embedder(model), chain(first, remaining), quick, features)

    def embed(self, items: Iterable[Item]) -> Results:
        """The images as `teach_embedded` takes them."""
        return self.look(items, Predictor(self.knowledge))

    def look_at_each(self, items: Iterable[Item], predictor: Predictor, quick: bool = False) -> Results:
        """As `look`, for files as callers hand them over. A clip gets one result: the frame that speaks for it."""
        lengths = deque[int]()

        def frames() -> Iterator[Item]:
            for item in items:
                own = list(as_recorded(item))
                lengths.append(len(own))
                yield from own

        results = self.look(frames(), predictor, quick)
        for first in results:
            own = [first, *islice(results, lengths.popleft() - 1)]
            embedded = [found for _, found in own if isinstance(found, Embedded)]
            if len(embedded) < len(own) or len(own) == 1:
                yield next((result for result in own if not isinstance(result[1], Embedded)), first)
            else:
                verdicts = burst_verdicts(predictor.knowledge, [""] * len(own), predictor.predict(embedded))
                yield own[verdicts[0].decided_by]

    def _looked_at(self, images: Pictures, predictor: Predictor, quick: bool) -> tuple[list[Item], list[Embedded]]:
        """The items have no content any more."""
        items = []
        embedded = []
        for item, found in all_readable(self.look_at_each(as_items(images), predictor, quick)):
            items.append(replace(item, content=b""))
            embedded.append(found)
        return items, embedded

    def predict(self, images: Pictures) -> list[Prediction]:
        """Judges each image alone, so no result but a burst's verdict depends on the others."""
        predictor = self.predictor()
        items, embedded = self._looked_at(images, predictor, quick=True)
        return _described(predictor, predictor.predict(embedded), items)

    def vocabulary(self, names: NameList) -> Vocabulary:
        """Names to suggest or to search by, in any form that `teach_names` takes."""
        return Vocabulary.of(self._working_copy.embedder(self.knowledge.model), as_described(names))

    def discover(self, images: Pictures, coarseness: float = 1.0, *, vocabulary: NameList | None = None) -> Discovery:
        """Judges the images together, and puts the new ones into groups.

        A `coarseness` above 1 makes fewer and larger groups, and one below 1 more and smaller. Each group gets
        the `names` of a `vocabulary` that fit it.
        """
        _check_coarseness(coarseness)
        predictor = self.predictor()
        words = None if vocabulary is None else self.vocabulary(vocabulary)
        items, embedded = self._looked_at(images, predictor, quick=False)
        found = predictor.discover(embedded, coarseness)
        if words:
            found.groups = words.named(found.groups, [image.features for image in embedded])
        found[:] = _described(predictor, found, items)
        return found

    def discover_bulk(
        self, source: Place, coarseness: float = 1.0, *, vocabulary: NameList | None = None, **rates: float | None
    ) -> Sorting:
        """The same in arrays, for the folder that `pcoc predict-bulk --embeddings` wrote with this model."""
        _check_coarseness(coarseness)
        words = None if vocabulary is None else self.vocabulary(vocabulary)
        return discover_stored(self.predictor(**rates), Location.of(os.fspath(source)), coarseness, words)

    def census(
        self,
        source: Place,
        checked: Place | None,
        samples: Place | None = None,
        settings: FindingSettings | None = None,
    ) -> Census:
        """What `count` and `draw` work from."""
        predictor = self.predictor()
        look = partial(self.look, predictor=predictor, quick=True)
        return take_census(predictor, look, os.fspath(source), checked, samples, settings or FindingSettings())

    def count(
        self, source: Place, checked: Place | None = None, *, samples: Place | None = None, margin: float = 0.05
    ) -> Counts:
        """How many images of each class each sample holds. The arguments are those of `pcoc count`."""
        if not 0 < margin < 1:
            raise PcocError(f"margin is a share of a sample, between 0 and 1, and not {margin}.")
        return self.census(source, checked, samples).count(margin)

    def visits(
        self, source: Place, minutes: float = 30, checked: Place | None = None, *, samples: Place | None = None
    ) -> Visits:
        """The independent visits of each class to each camera, as `pcoc count --events` finds them."""
        if not 0 < minutes <= 1_000_000:
            raise PcocError(f"minutes must be above 0, and at most a million, not {minutes}.")
        return self.census(source, checked, samples).visits(minutes)

    def draw(self, source: Place, count: int, checked: Place | None = None) -> list[dict[str, str]]:
        """So many random images of each sample, beyond those `checked`: rows of a list to fill in for `count`."""
        if count < 1:
            raise PcocError(f"count must be at least 1, not {count}.")
        return self.census(source, checked).draw(count)

    def similar(self, images: Pictures, count: int = 3) -> list[list[Similar]]:
        """For each image, the nearest taught examples."""
        predictor = self.predictor()
        return predictor.similar(self._looked_at(images, Predictor(predictor.knowledge), quick=True)[1], count)

    def audit(self) -> Audit:
        """The taught images that look mislabelled, and the classes that look the same."""
        return self.predictor().audit()

    def examples(self, label: str | None = None) -> list[Example]:
        """The taught images, of one class or of all."""
        knowledge = self.knowledge
        if label is None:
            return list(knowledge.examples)
        label = spelled(as_name(label), knowledge.labels)
        knowledge.check_known([label])
        return [example for example in knowledge.examples if example.label == label]

    def find(self, image: Picture | Example) -> list[Example]:
        """The examples for a taught image, given as itself, its id, or the name of the file that it came from."""
        whole = Predictor(self.knowledge)
        return find_taught(
            whole.knowledge.examples, image, lambda one: self._looked_at([one], whole, quick=False)[1][0]
        )

    def thumbnail(self, example: Example) -> bytes | None:
        """A small JPEG, if one was kept."""
        return self._working_copy.pictures.get("thumbnail", example)

    def copy(self, example: Example) -> bytes | None:
        """The image file that was kept of it, if any."""
        return self._working_copy.pictures.get("copy", example)

    def items(self, examples: Iterable[Example]) -> Iterator[Item]:
        """Taught images, each from its own file if that is unchanged, and otherwise from its copy."""
        return self._working_copy.pictures.items(examples)

    def files(self, examples: Iterable[Example]) -> Iterator[NamedFile]:
        """The same as files to pass on: boxes are cut out, and no position is left in them."""
        return (as_file(item, None) for item in self.items(examples))

    def history(self) -> list[Change]:
        """Its saved changes, the oldest first."""
        saved = self._working_copy.saved
        return list(saved.history) if saved else []
