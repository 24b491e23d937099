"""A store's classes and sizes, in words."""

import re
from pathlib import Path

from pipeline.sources.settings import SPLITS
from pipeline.store.store import Store


def store_name(store: Store) -> str:
    """Its folder's name, less the signature that `open_data` adds."""
    return re.sub(r"-[0-9a-f]{16}$", "", Path(store.location.path).name)


def summary(store: Store) -> str:
    sizes = {split: store.classes(split).counts for split in SPLITS}
    return ", ".join(f"{split} {len(counts):,} classes / {counts.sum():,} images" for split, counts in sizes.items())
