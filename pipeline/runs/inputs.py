"""Turns --data into a store."""

import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipeline.console import say
from pipeline.data.ingest import Mapper, ingest
from pipeline.data.settings import SPLITS, ReadingSettings, SourceSettings
from pipeline.data.sources.detect import find_source
from pipeline.data.sources.folders import Naming
from pipeline.data.sources.parts import Source
from pipeline.data.store import MANIFEST, Store, is_store
from pipeline.storage import Location, home, user_path


def mapper(no_ray: bool) -> Mapper:
    def on_ray(function: Any, items: Any) -> Any:
        from pipeline.distributed.runtime import ray_map

        return ray_map(function, items)

    return map if no_ray else on_ray


def storage_root(storage: str | None) -> Location:
    return Location.of(storage or home())


def store_name(store: Store) -> str:
    """Its folder's name, less the signature that `open_data` adds."""
    return re.sub(r"-[0-9a-f]{16}$", "", Path(store.location.path).name)


def summary(store: Store) -> str:
    sizes = {split: store.classes(split).counts for split in SPLITS}
    return ", ".join(f"{split} {len(counts):,} classes / {counts.sum():,} images" for split, counts in sizes.items())


def write_store(source: Source, target: Location, settings: SourceSettings, no_ray: bool) -> Store:
    say(f"Ingesting {source.name}{' (rendered data)' if source.name == 'glyphs' else ''} into {target}")
    store = ingest(source, target, settings, mapper(no_ray))
    for note in store.manifest.notes:
        say(note)
    return store


def open_source(name: str, settings: ReadingSettings, naming: Naming | None = None) -> Source:
    """A recogniser is a source too, of its labelled images."""
    if not (user_path(name) / "recognizer.json").is_file():
        return find_source(name, settings, naming)
    from pipeline.recognition.originals import as_source  # Only this needs torch.

    return as_source(user_path(name))


def open_data(data: str, settings: SourceSettings, root: Location, no_ray: bool) -> Store:
    """A source is ingested once, and again whenever it has changed."""
    if is_store(Location.of(data)):
        settings.warn_idle("on a store", *SourceSettings.model_fields)
        return Store.open(Location.of(data))
    return stored(open_source(data, settings), settings, root, no_ray)


def stored(source: Source, settings: SourceSettings, root: Location, no_ray: bool) -> Store:
    name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(source.name).stem)[:40]}-{source.signature(settings)}"
    target = root / "stores" / name
    (home() / "locks").mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "locks" / name):
        return Store.open(target) if (target / MANIFEST).exists() else write_store(source, target, settings, no_ray)
