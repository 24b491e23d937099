"""The inbox's counts, as `pcoc count` makes them from the same images and checks."""

import re
from collections.abc import Iterator

from fastapi import HTTPException

from pipeline.counting.gathering import Gathered, census_of, predicted
from pipeline.counting.table import Counts
from pipeline.images.decoding import UnreadableImage
from pipeline.model.embedder import Embedded
from pipeline.service.inbox import WatchedSource
from pipeline.service.review import Review
from pipeline.sources.items import Item
from pipeline.sources.samples import without_images

MARGIN = 0.05


def _results(inbox: WatchedSource) -> Iterator[tuple[Item, Embedded | UnreadableImage]]:
    for entry, (_, found) in inbox.read.items():
        item = Item(str(entry.path), b"", entry.label or "", None, entry.facts)
        yield item, found if isinstance(found, Embedded) else UnreadableImage(found)


def counts_of(review: Review) -> Counts:
    """Files that were dropped on the page are in no sample."""
    files = review.files
    inbox = files.inbox
    predictor = review.recognizer.predictor()
    if not inbox:
        raise HTTPException(409, "Counts are of an inbox. Start `pcoc serve` with --inbox.")
    if files.is_offline() or files.embedding or not files.suits(predictor):
        raise HTTPException(503, files.offline or "The inbox is still being read. The counts come after that.")
    if not predictor.knowledge.labels:
        raise HTTPException(409, "There are no classes to count yet. Name a group in Review.")
    by_folder = not any(entry.facts.sample for entry in inbox.read)
    bare = without_images(inbox.root, inbox.settings) if by_folder and inbox.source.is_dir() else {}
    gathered = Gathered(predicted(predictor, _results(inbox), inbox.root, inbox.apart), bare, ())
    counts = census_of(predictor, gathered, inbox.source.name, inbox.settings.bursts).count(MARGIN)
    counts.notes = [re.sub(r"\. `--.*", ".", note) for note in counts.notes]  # The page has buttons for those flags.
    return counts
