"""Class folders: flat, nested, or under train, val and test. The only place that names classes after folders."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.locations import digest
from pipeline.sources.files import is_clutter, is_media
from pipeline.sources.items import Entry, split_named
from pipeline.sources.names import class_name
from pipeline.sources.tables import key

ALONE = "new-alone"
CLASS_LIST = ".classes.txt"  # In an export, so that no class's folder is taken for a split or a wrapper.
_GENERATED = re.compile(rf"new-group-\d+|{ALONE}")
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_UNLABELLED = re.compile(r"no(label|class)s?|(un|not)(labell?ed|classified|sorted|annotated|categori[sz]ed|assigned)")
Folders = dict[Path, tuple[str, ...]]  # Each folder that holds images, and what is left of its path.


@dataclass(frozen=True)
class Naming:
    """How nested folders are read. The first `depth` of them name the class, and the next a group within it."""

    depth: int | None = None  # None: all of them.
    groups: bool = False  # The user has said that classes have sub-folders.
    known: Collection[str] = ()  # A recogniser's classes, whose folders are never taken for anything else.
    taxonomy: bool = False  # The user has said that the folders above a class are its parents.


def group_folder(number: int) -> str:
    return f"new-group-{number:02}"


def folder_name(label: str) -> str:
    """One safe folder name for a class. Reading maps it back."""
    name = _UNSAFE.sub(lambda found: f"%{ord(found.group()):02X}", label)
    if _GENERATED.fullmatch(name) or _DEVICE.fullmatch(name) or is_clutter(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    return name if len(name.encode()) <= 200 else f"{name[:40]}%{digest(label)}"


def _unescaped(name: str) -> str:
    """The name that `folder_name` made this one of. Any other per cent sign is the user's own."""
    plain = unquote(name)
    return plain if folder_name(plain) == name else name


def write_class_list(folder: Path, labels: Iterable[str]) -> None:
    (folder / CLASS_LIST).write_text("".join(f"{quote(label)}\n" for label in labels))


def exported_classes(root: Path) -> list[str]:
    """An archive of an export may unpack into a folder of its own."""
    lists = [*root.glob(CLASS_LIST), *root.glob(f"*/{CLASS_LIST}")]
    return [unquote(line) for file in lists for line in file.read_text(errors="replace").split()]


def _unwrapped(folders: Folders, naming: Naming, known: Collection[str]) -> Folders:
    """Without the folder that an archive often unpacks into. Loose images beside it do not count."""
    while len(tops := {parts[0] for parts in folders.values() if parts}) == 1:
        depths = [len(parts) for parts in folders.values() if parts]
        if split_named(*tops) or tops <= set(known) or min(depths) < 2 or (naming.groups and max(depths) < 3):
            break
        folders = {folder: parts[1:] for folder, parts in folders.items()}
    return folders


def _split_level(folders: Folders, known: Collection[str]) -> int | None:
    """The level at which folders name splits, as in train/CLASS or in CLASS/train."""
    # A folder named "train" that holds only images may be a class of trains.
    if any(len(parts) > 1 and split_named(parts[0]) and parts[0] not in known for parts in folders.values()):
        return 0
    second = {split_named(parts[1]) if len(parts) > 1 else None for parts in folders.values() if parts}
    return 1 if len(second) > 1 and None not in second else None


def folder_entries(root: Path, files: list[Path], naming: Naming) -> tuple[list[Entry], list[str]]:
    """With notes."""
    images = [path for path in files if is_media(path)]
    known = {folder_name(label): label for label in naming.known}
    whole = {f: tuple(map(class_name, f.relative_to(root).parts)) for f in dict.fromkeys(p.parent for p in images)}
    folders = _unwrapped(whole, naming, known)
    level = _split_level(folders, known)
    meaning = {}
    nested = None
    unnamed = set()
    unlabelled: set[str] = set()
    for folder, parts in folders.items():
        split = split_named(parts[level]) if level is not None and len(parts) > level else None
        if split and level is not None:
            parts = parts[:level] + parts[level + 1 :]
        depth = len(parts) if "/".join(parts) in naming.known else naming.depth or len(parts)
        label = "/".join(parts[:depth])
        group = next(iter(parts[depth:]), None)
        if label not in naming.known and _UNLABELLED.fullmatch(key(label)):
            unlabelled.add(label)
            label = ""
        if parts and _GENERATED.fullmatch(parts[0]):
            unnamed.add(parts[0])
            label = ""
        meaning[folder] = (known.get(label) or _unescaped(label) or None, split, group and _unescaped(group))
        nested = nested or (folder if len(parts) > 1 and label else None)
    if not any(label for label, _, _ in meaning.values()):
        remedy = "Rename the groups' folders" if unnamed else "Put each class's images in a folder of its own"
        raise PcocError(f"{root} has no class folders with images. {remedy}.")
    notes = [f"Left out the folders that still have a generated name: {some(sorted(unnamed))}."] if unnamed else []
    if unlabelled:
        notes.append(f"Left out {some(sorted(unlabelled))}, which by its name holds no class. Rename it if it does.")
    if nested and not naming.taxonomy:
        notes.append(
            f"Nested folders such as {nested.relative_to(root)} were read as the class {meaning[nested][0]!r}. "
            "--class-depth changes that."
        )
    return [Entry(path, *meaning[path.parent]) for path in images], notes
