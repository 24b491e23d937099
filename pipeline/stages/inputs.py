"""Turns --data into a store, and MODEL into a model."""

import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from pipeline.console import say, warn
from pipeline.data.ingest import SHARD_NAME, Mapper, ingest
from pipeline.data.settings import SPLITS, SourceSettings
from pipeline.data.sources.detect import find_source
from pipeline.data.sources.parts import Source
from pipeline.data.store import MANIFEST, UNFINISHED, Store
from pipeline.errors import PcocError
from pipeline.storage import Location, home

if TYPE_CHECKING:
    from pipeline.model.network import Model


def mapper(no_ray: bool, use_gpus: bool = False) -> Mapper:
    def on_ray(function: Any, items: Any) -> Any:
        from pipeline.distributed.runtime import ray_map

        return ray_map(function, items, use_gpus)

    return map if no_ray else on_ray


def storage_root(storage: str | None) -> Location:
    return Location.of(storage or home())


def is_store(location: Location) -> bool:
    """Some sources have a manifest.json of their own, but no shards named as ours are."""
    if not location.local:
        return True
    folder = Path(location.path)
    ours = (folder / UNFINISHED).is_dir() or any(SHARD_NAME.fullmatch(f.name) for f in folder.glob("*.parquet"))
    return ours or ((folder / MANIFEST).is_file() and b'"fingerprint"' in (folder / MANIFEST).read_bytes())


def summary(store: Store) -> str:
    sizes = {split: store.classes(split).counts for split in SPLITS}
    return ", ".join(f"{split} {len(counts):,} classes / {counts.sum():,} images" for split, counts in sizes.items())


def write_store(source: Source, target: Location, settings: SourceSettings, no_ray: bool) -> Store:
    say(f"Ingesting {source.name}{' (rendered data)' if source.name == 'glyphs' else ''} into {target}")
    store = ingest(source, target, settings, mapper(no_ray))
    for note in store.manifest.notes:
        say(note)
    return store


def open_data(data: str, settings: SourceSettings, root: Location, no_ray: bool) -> Store:
    """A source is ingested once, and again whenever it has changed."""
    if is_store(Location.of(data)):
        return Store.open(Location.of(data))
    source = find_source(data, settings)
    name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(source.name).stem)[:40]}-{source.signature(settings)}"
    target = root / "stores" / name
    (home() / "locks").mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "locks" / name):
        return Store.open(target) if (target / MANIFEST).exists() else write_store(source, target, settings, no_ray)


def open_model(name: str | None) -> "Model":
    """A folder, a hub backbone, an MLflow run, or with no name the newest finished model."""
    from pipeline.model.files import load_model, model_folder
    from pipeline.model.network import create_model
    from pipeline.model.settings import EncoderSettings

    if name is not None:
        path = Path(name).expanduser()
        if name.startswith("hf:"):
            return create_model(EncoderSettings(backbone=name))
        if model_folder(path) or path.exists() or ("/" in name and not name.startswith("runs:/")):
            return load_model(path)
    from pipeline import tracking

    run_id = tracking.find_model(name and name.removeprefix("runs:/").removesuffix("/model"))
    if run_id is None:
        if name is None:
            raise PcocError("There is no finished model yet. Train one with `pcoc meta-train`, or pass --model.")
        raise PcocError(f"{name} is neither a model folder nor an MLflow run with a model in {tracking.where()}.")
    if name is None:
        warn(f"Using the newest finished model, from the run {run_id}.")
    with tempfile.TemporaryDirectory() as folder:
        return load_model(tracking.download_model(run_id, Path(folder)))


def model_data(model: "Model", data: str | None) -> str:
    if data is None and model.config.origin is None:
        raise PcocError("This model was not trained on a store. Name the images with --data.")
    return data or model.config.origin.store  # type: ignore[union-attr]


def held_out_images(model: "Model", store: Store) -> int:
    """How many images of each of this store's training classes the model has never seen."""
    origin = model.config.origin
    return origin.hold_out if origin and origin.fingerprint == store.manifest.fingerprint else 0
