"""Class folders: flat, nested, or under train, val and test."""

from functools import partial
from pathlib import Path

from pipeline.data.sources.parts import Source, class_name, file_parts, is_image, split_named
from pipeline.errors import PcocError


def folder_source(root: Path, files: list[Path]) -> Source:
    """A class is the whole path of an image's folder, less the split."""
    images = [path for path in files if is_image(path)]
    folders = {folder: folder.relative_to(root).parts for folder in {path.parent for path in images}}
    # An archive often unpacks into one more folder.
    while len({parts[:1] for parts in folders.values()}) == 1 and min(map(len, folders.values())) > 1:
        if split_named(next(iter(folders.values()))[0]):
            break
        folders = {folder: parts[1:] for folder, parts in folders.items()}
    # A folder named "train" that holds only images may be a class of trains.
    has_splits = any(len(parts) > 1 and split_named(parts[0]) for parts in folders.values())
    meaning = {}
    for folder, parts in folders.items():
        split = split_named(parts[0]) if has_splits and parts else None
        meaning[folder] = (class_name("/".join(parts[1:] if split else parts)) or None, split)
    if not any(label for label, _ in meaning.values()):
        raise PcocError(f"{root} has no class folders with images. Put each class's images in a folder of its own.")
    listed = [(path, *meaning[path.parent]) for path in images]
    return Source(str(root), images, partial(file_parts, listed), [str(p) for p in files if not is_image(p)])
