"""A store as a source, for the commands that read images one by one."""

from collections.abc import Iterator

import numpy as np

from pipeline.locations import Location
from pipeline.sources.items import NamedFile, Part, Source
from pipeline.sources.settings import SPLITS
from pipeline.store.store import Store

_STORE_ROWS = 256


def _store_part(store: Store, split: str) -> Part:
    classes = store.classes(split)

    def read() -> Iterator[NamedFile]:
        for start in range(0, classes.counts.sum(), _STORE_ROWS):
            rows = np.arange(start, min(start + _STORE_ROWS, classes.counts.sum()))
            names = dict(store.read(split, rows, "source"))
            images = dict(store.read(split, rows))
            yield from ((str(names[i]), images[i]) for i in range(len(rows)))

    return Part([classes.names[k] for k in classes.labels()], split, read)


def store_source(location: Location) -> Source:
    store = Store.open(location)
    return Source(str(location), [], lambda: [_store_part(store, split) for split in SPLITS])
