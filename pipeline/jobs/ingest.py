"""Makes a store at a place of the user's choice."""

from pathlib import Path

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.jobs.inputs import source_to_ingest, write_store
from pipeline.jobs.settings import Ingest
from pipeline.locations import Location
from pipeline.sources.settings import SPLITS
from pipeline.store.store import MANIFEST, UNFINISHED, Store, is_store
from pipeline.store.summary import summary


def run(config: Ingest) -> None:
    target = Location.of(config.store)
    origin = Location.of(config.source)
    if not origin.local:
        raise PcocError(f"A source must be on a disk, and {origin} is not. Copy it there first.")
    if is_store(origin):
        raise PcocError(f"{origin} is a store already. Pass it as --data, or copy the folder.")
    if target.local and Path(target.path).resolve().is_relative_to(Path(origin.path).resolve()):
        raise PcocError(f"The store {target} would be inside its own source. Put it elsewhere.")
    if target.exists():
        raise PcocError(f"{target} is a file. A store is a folder.")
    source = source_to_ingest(config.source, config)
    names = target.names()
    if MANIFEST in names and is_store(target):
        if not config.overwrite:
            store = Store.open(target)
            if store.manifest.source_signature != source.signature(config):
                raise PcocError(
                    f"{target} holds a store of another source, or its source or settings have changed. "
                    "Pass --overwrite to replace it."
                )
            store.check(*SPLITS)
            return say(f"{target} is up to date: {summary(store)}")
    elif names and UNFINISHED not in names:
        raise PcocError(f"{target} holds files and is not a store. Choose a new or empty folder.")
    say(f"Done: {summary(write_store(source, target, config, config.no_ray))}")
