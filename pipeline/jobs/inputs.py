"""Turns --data into a store."""

import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipeline.console import say
from pipeline.locations import Location, home
from pipeline.sources.dispatch import open_source, warn_of_unused_flags
from pipeline.sources.folders import Naming
from pipeline.sources.items import Source
from pipeline.sources.settings import SourceSettings
from pipeline.store.ingest import Mapper, ingest
from pipeline.store.store import MANIFEST, Store, is_store


def mapper(no_ray: bool) -> Mapper:
    def on_ray(function: Any, items: Any) -> Any:
        from pipeline.distributed.runtime import ray_map

        return ray_map(function, items)

    return map if no_ray else on_ray


def write_store(source: Source, target: Location, settings: SourceSettings, no_ray: bool) -> Store:
    say(f"Ingesting {source.name}{' (rendered data)' if source.name == 'glyphs' else ''} into {target}")
    store = ingest(source, target, settings, mapper(no_ray))
    for note in store.manifest.notes:
        say(note)
    return store


def source_to_ingest(name: str, settings: SourceSettings) -> Source:
    source = open_source(name, settings, Naming())
    warn_of_unused_flags([source], settings)
    settings.warn_idle("on what is ingested", "bursts")
    return source


def open_data(data: str, settings: SourceSettings, root: Location, no_ray: bool) -> Store:
    """A source is ingested once, and again whenever it has changed."""
    if is_store(Location.of(data)):
        settings.warn_idle("on a store", *SourceSettings.model_fields)
        return Store.open(Location.of(data))
    return stored(source_to_ingest(data, settings), settings, root, no_ray)


def stored(source: Source, settings: SourceSettings, root: Location, no_ray: bool) -> Store:
    name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(source.name).stem)[:40]}-{source.signature(settings)}"
    target = root / "stores" / name
    (home() / "locks").mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "locks" / name):
        return Store.open(target) if (target / MANIFEST).exists() else write_store(source, target, settings, no_ray)
