"""Tells the masks of an inspection or a segmentation set from its images."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from pipeline.images.decoding import UnreadableImage, decode
from pipeline.sources.files import is_image
from pipeline.sources.tables import key

FLAT = 0.97  # The share of a mask's pixels that have one of a few colours.
_SURE_FOLDERS = ("groundtruth", "groundtruths")
_FOLDERS = re.compile(r"masks?|gt|labels?|annotations?|trimaps|segmentations?(class|object|masks?)?|groundtruths?")
_ENDING = re.compile(r"[-_. ](mask|gt|label|seg)$", re.IGNORECASE)


def _looks_like_one(file: Path) -> bool:
    try:
        pixels = np.asarray(decode(file, 256)) // 32
    except UnreadableImage:
        return False
    colours = pixels @ np.array([64, 8, 1])
    counts = np.sort(np.bincount(colours.ravel()))[::-1]
    return bool(counts[:6].sum() >= FLAT * colours.size and counts[0] >= 0.3 * colours.size)


def masks_among(root: Path, files: Sequence[Path], known: Collection[str] = ()) -> set[Path]:
    """Their names must say so, and then their look, since `masks` may be a product. `known` are classes."""
    images = [file for file in files if is_image(file)]
    folders = {folder: folder.relative_to(root).parts for folder in {file.parent for file in images}}
    named = {
        folder: next((key(part) for part in parts if _FOLDERS.fullmatch(key(part)) and part not in known), None)
        for folder, parts in folders.items()
    }
    photos = {(file.parent, file.stem) for file in images if file.suffix.lower() != ".png"}
    suspects = defaultdict[str, list[Path]](list)
    for file in images:
        if name := named[file.parent]:
            suspects[name].append(file)
        elif _ENDING.search(file.stem):
            suspects["by their ending"].append(file)
        elif file.suffix.lower() == ".png" and (file.parent, file.stem) in photos:
            suspects["beside a photo"].append(file)
    masks: set[Path] = set()
    for name, own in suspects.items():
        if name in _SURE_FOLDERS or all(map(_looks_like_one, own[:: -(-len(own) // 5)])):
            masks.update(own)
    return masks if len(masks) < len(images) else set()
