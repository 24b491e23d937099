"""The one way from anything that a user names to a source.

Whatever lies in a source and could be labels, boxes or images is read, or is named in a refusal or a note.
"""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.locations import Location, user_path
from pipeline.sources.archives import is_archive, unpacked
from pipeline.sources.arrays import array_source
from pipeline.sources.camtrap import camtrap_entries, is_package
from pipeline.sources.choosing import (
    KINDS,
    Choice,
    check_are_classes,
    choose_labelled,
    choose_unlabelled,
    is_ecotaxa,
    kind_of,
)
from pipeline.sources.csv_list import BY_THE_FOLDERS, list_entries
from pipeline.sources.files import files_under, is_media
from pipeline.sources.folders import Naming, exported_classes, folder_entries
from pipeline.sources.glyphs import glyph_source
from pipeline.sources.items import NOTHING, PERSON, VEHICLE, Entry, Sample, Source, split_of
from pipeline.sources.json_labels import json_entries
from pipeline.sources.masks import masks_among
from pipeline.sources.omniglot import omniglot_source
from pipeline.sources.parquet import parquet_source
from pipeline.sources.recordings import with_video_frames
from pipeline.sources.settings import FindingSettings, ReadingSettings
from pipeline.sources.tables import NotUtf8
from pipeline.sources.yolo import yolo_entries

_BUILT_IN = {"glyphs": glyph_source, "omniglot": omniglot_source}
_FLAGS = {  # The kinds of source on which each has an effect.
    "image_column": {"csv", "parquet"},
    "label_column": {"csv", "json", "parquet"},
    "images": {"csv", "json", "camtrap"},
    "encoding": {"csv", "camtrap"},
    "min_confidence": {"json"},
    "detected": {"csv", "json", "camtrap"},
    "guesses": {"json", "yolo", "camtrap"},
    "class_depth": {"folders"},
}


def is_list(path: Path) -> bool:
    """Whether it names its images, so that they cannot be found by walking through a folder."""
    if path.is_dir():
        return any(is_ecotaxa(file) or is_package(file) for file in path.iterdir())
    return kind_of(path) in ("json", "csv", "yolo", "camtrap") or is_archive(path)


@dataclass
class _Listed:
    """What the readers of image files have found."""

    entries: list[Entry] = field(default_factory=list)
    lists: list[Path] = field(default_factory=list)  # The files that name them.
    notes: list[str] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


def _listed(path: Path, choice: Choice, settings: FindingSettings, naming: Naming | None, strict: bool) -> _Listed:
    root = path if path.is_dir() else path.parent
    found = _Listed()
    if choice.kind == "folders" and naming:
        found.entries, found.notes = folder_entries(root, choice.files, naming)
    elif choice.kind == "yolo":
        files = choice.files if path.is_dir() else files_under(root, settings, quietly=True)
        found.entries, found.lists, found.notes = yolo_entries(root, files, settings, bool(naming))
    elif choice.kind in ("csv", "json", "camtrap"):
        for file in choice.files:
            lists = [file]
            samples: list[Sample] = []
            if choice.kind == "csv":
                entries, notes = list_entries(file, settings, bool(naming), strict, naming.known if naming else ())
            elif choice.kind == "json":
                entries, notes = json_entries(file, settings, bool(naming))
            else:
                entries, lists, notes, samples = camtrap_entries(file, settings, bool(naming))
            split = split_of(file, root)
            found.entries += [e._replace(split=e.split or split) for e in entries] if split else entries
            found.lists += lists
            found.notes += notes
            found.samples += samples
    elif naming:
        raise PcocError(f"{path} holds no images with labels. A source is {KINDS}.")
    else:
        found.entries = [Entry(file, None, None) for file in choice.files if file == path or is_media(file)]
    return found


def _each_once(entries: Sequence[Entry], labelled: bool) -> list[Entry]:
    """A repeated row counts once. So does an image that people gave two labels, unless those are to be taught."""
    found: dict[object, Entry] = {}
    for entry in entries:
        facts = entry.facts
        same = str(entry.path), facts.frame, entry.region, facts.detected, facts.sample, entry.split
        first = found.setdefault((*same, entry.label) if labelled else same, entry)
        if entry.label and not first.label:
            found[same] = entry
        elif entry.label and entry.label not in (first.label, *first.facts.also):
            found[same] = first._replace(facts=first.facts._replace(also=(*first.facts.also, entry.label)))
    return list(found.values())


def _is_apart(entry: Entry, settings: FindingSettings) -> bool:
    category = entry.facts.detected
    if entry.problem or not category:
        return bool(entry.problem)
    if settings.detected:
        return category.casefold() not in map(str.casefold, settings.detected)
    return category.casefold() in (NOTHING, PERSON, VEHICLE, "human")


def _notes_on_apart(apart: Sequence[Entry], name: str) -> list[str]:
    categories = Counter(entry.facts.detected for entry in apart if entry.facts.detected)
    notes = []
    if empty := categories.pop(NOTHING, 0):
        notes.append(f"{empty:,} images in {name} have no box that is used.")
    if categories:
        kinds = " and ".join(f"{count:,} of {category}" for category, count in categories.items())
        notes.append(f"Kept apart, and not judged: {kinds}, by their category in {name}. --detected chooses others.")
    return notes


def _read(path: Path, choice: Choice, settings: FindingSettings, naming: Naming | None, strict: bool) -> Source:
    root = path if path.is_dir() else path.parent
    if choice.kind == "parquet":
        return parquet_source(root, choice.files, settings, labelled=bool(naming))
    if choice.kind == "arrays":
        return array_source(root, choice.files)
    found = _listed(path, choice, settings, naming, strict)
    entries = found.entries
    if found.lists:
        top = settings.images_folder(root)
        entries = _each_once([entry for entry in entries if not settings.excludes(entry.path, top)], bool(naming))
    apart: list[Entry] = []
    to_judge: list[Entry] = []
    for entry in entries:
        (apart if _is_apart(entry, settings) else to_judge).append(entry)
    judged = list(with_video_frames(to_judge))
    name = found.lists[0] if len(found.lists) == 1 else path
    notes = found.notes + _notes_on_apart(apart, name.name)
    if naming and not any(entry.label for entry in judged):
        raise PcocError(" ".join([f"{name} holds no labelled images.", *notes]))
    return replace(Source.of_files(name, found.lists, judged, notes), apart=apart, samples=found.samples)


def _with_the_rest_named(source: Source, files: Sequence[Path], choice: Choice) -> Source:
    """`files` are those in its folder."""
    used = {*source.files, *choice.noted, *(entry.path for entry in source.apart)} if files else set()
    unread = [file for file in files if file not in used]
    notes = source.notes + choice.notes
    if unlisted := list(filter(is_media, unread)):
        lists = some([file.name for file in choice.files])
        notes.append(f"Left out {len(unlisted):,} images that {lists} does not list, such as {unlisted[0]}.")
    return replace(source, kind=choice.kind, notes=notes, skipped=[str(file) for file in unread if not is_media(file)])


def _of_a_folder(path: Path, settings: FindingSettings, naming: Naming | None, strict: bool, quietly: bool) -> Source:
    files = files_under(path, settings, quietly)
    if naming:
        naming = replace(naming, known={*naming.known, *exported_classes(path)})
    if naming and isinstance(settings, ReadingSettings):
        choice = choose_labelled(path, files, settings)
        if settings.class_depth is not None:
            naming = replace(naming, depth=settings.class_depth or None)
    else:
        choice = choose_unlabelled(files)
    if choice.kind in ("folders", "images") and (masks := masks_among(path, files, naming.known if naming else ())):
        note = f"Left out {len(masks):,} masks, such as {min(masks)}."
        kept = [file for file in files if file not in masks]
        choice = Choice(choice.kind, kept, [*choice.notes, note], {*choice.noted, *masks})
    by_choice = getattr(settings, "source_format", None)
    try:
        source = _read(path, choice, settings, naming, strict)
    except PcocError as error:
        instead = naming and not by_choice and choice.kind in ("json", "yolo")
        error.args = (" ".join([str(error), *choice.notes, *([BY_THE_FOLDERS] if instead else [])]),)
        raise
    source = _with_the_rest_named(source, files, choice)
    if naming and choice.kind == "folders" and not by_choice:
        unread = [*(file for file in choice.noted if not is_media(file)), *map(Path, source.skipped)]
        check_are_classes(path, {entry.label for entry in source.entries if entry.label}, naming.known, unread)
    return source


def _of_ours(name: str) -> Source | None:
    """A store or a recogniser. Their readers are slow to import, and are built on this package."""
    from pipeline.store.as_source import store_source
    from pipeline.store.store import is_store

    if (user_path(name) / "recognizer.json").is_file():
        from pipeline.recognizer.as_source import recognizer_source

        return recognizer_source(user_path(name))
    return store_source(Location.of(name)) if is_store(Location.of(name)) else None


def open_source(
    name: str, settings: FindingSettings, naming: Naming | None = None, strict: bool = False, quietly: bool = False
) -> Source:
    """With a `naming`, its images must have labels, and `settings` are `ReadingSettings`.

    `strict` is as for `list_entries`. With `quietly`, nothing is said of the files that are passed over.
    """
    given = user_path(name)
    if not given.is_file() and (ours := _of_ours(name)):
        return ours
    if name in _BUILT_IN and not given.exists():
        return _BUILT_IN[name]()
    given = Path(os.path.realpath(given)) if naming else given
    path = unpacked(given)
    if naming and not path.exists():
        raise PcocError(f"There is no file or folder {path}.")

    def as_given(message: str) -> str:
        """With the user's own archive in place of our copy of it."""
        return message.replace(str(path), str(given))

    try:
        if path.is_dir():
            source = _of_a_folder(path, settings, naming, strict, quietly)
        else:
            choice = Choice(kind_of(path) if path.is_file() else "images", [path], [])
            source = replace(_read(path, choice, settings, naming, strict), kind=choice.kind)
    except NotUtf8 as error:
        remedy = "" if settings.encoding else " Or name its encoding, as in --encoding latin-1."
        raise PcocError(as_given(f"{error}{remedy}")) from None
    except PcocError as error:
        raise PcocError(as_given(str(error))) from None
    return replace(source, notes=list(map(as_given, source.notes)), skipped=list(map(as_given, source.skipped)))


def warn_of_unused_flags(sources: Sequence[Source], settings: FindingSettings) -> None:
    kinds = {source.kind for source in sources}
    unused = [flag for flag, uses in _FLAGS.items() if not kinds & uses]
    settings.warn_idle(f"on a source of {' and '.join(sorted(kinds))}", *unused)
