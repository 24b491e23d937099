"""What a file tells of itself: when it was taken, by which camera, and for a clip which frames stand for it."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from pipeline.images.clips import Clip, animation, is_video, read_frames, video_clip
from pipeline.images.decoding import Copy, Cut, UnreadableImage, open_image, uncut
from pipeline.locations import digest
from pipeline.sources.dates import time_in
from pipeline.sources.items import Entry, Facts, Item

_TAG = ExifTags.Base
_OFTEN_ANIMATED = (".gif", ".webp")


class Recording(NamedTuple):
    time: str | None = None
    body: str = ""  # The camera's make, model and number, and the size of its pictures.
    clip: Clip | None = None


def _of_image(image: Image.Image) -> Recording:
    clip = animation(image)
    if image.format == "PNG" and "exif" not in image.info:  # Pillow would decode it, to look for tags at its end.
        return Recording(clip=clip)
    exif = image.getexif()
    tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    time = time_in(tags.get(_TAG.DateTimeOriginal)) or time_in(tags.get(_TAG.DateTimeDigitized))
    if not time and _TAG.Software not in tags:  # A program that edits a picture puts its own time there.
        time = time_in(tags.get(_TAG.DateTime))
    zoned = time_in(f"{time}{tags.get(_TAG.OffsetTimeOriginal, '')}")
    body = digest([tags.get(tag) for tag in (_TAG.Make, _TAG.Model, _TAG.BodySerialNumber)], image.size)
    return Recording(zoned or time, body, clip)


def _recording(file: Path | bytes) -> Recording:
    """A file that is at fault says how when it is read. For that, a damaged clip has one frame."""
    try:
        if is_video(file):
            clip = video_clip(file)
            return Recording(time_in(clip.created), clip=clip)
        with open_image(file) as image:
            return _of_image(image)
    except Exception:  # Tags can be broken in many ways.
        return Recording(clip=Clip(1, 1) if is_video(file) else None)


@lru_cache(2**17)
def _remembered(path: str, size: int, changed: int) -> Recording:
    """The service looks through its inbox again and again."""
    return _recording(Path(path))


def recording_of(path: Path) -> Recording:
    try:
        state = path.stat()
    except (OSError, ValueError):
        return Recording()
    regular = stat.S_ISREG(state.st_mode)
    return _remembered(os.path.abspath(path), state.st_size, state.st_mtime_ns) if regular else Recording()


@lru_cache(2**12)
def camera_of(folder: str, label: str | None, sample: str | None, body: str) -> str:
    """A name that the images of one camera share. They lie in one folder, unless they were sorted by class."""
    return digest([part for part in os.path.abspath(folder).split(os.sep) if part != label], sample, body)


def _of_frames(facts: Facts, found: Recording, burst: str) -> list[Facts]:
    assert found.clip
    start = facts.time or found.time
    frames = []
    for number in found.clip.sampled if facts.frame is None else [facts.frame]:
        later = timedelta(seconds=int(number / found.clip.rate))
        time = (datetime.fromisoformat(start) + later).isoformat() if start else None
        inherited = facts.inherited or facts.frame is None
        frames.append(facts._replace(time=time, frame=number, burst=facts.burst or burst, inherited=inherited))
    return frames


def _of_still(facts: Facts, found: Recording, name: str, label: str | None) -> Facts:
    time = facts.time or found.time
    if not time or facts.burst or facts.object_id:
        return facts._replace(time=time) if time != facts.time else facts
    return facts._replace(time=time, camera=camera_of(os.path.dirname(name), label, facts.sample, found.body))


def _frame_entries(entry: Entry, found: Recording) -> list[Entry]:
    burst = digest(entry.path.name, camera_of(str(entry.path.parent), None, None, ""))
    return [entry._replace(facts=facts) for facts in _of_frames(entry.facts, found, burst)]


def with_video_frames(entries: Sequence[Entry]) -> Iterator[Entry]:
    for entry in entries:
        found = recording_of(entry.path) if is_video(entry.path) else None
        yield from _frame_entries(entry, found) if found and found.clip else [entry]


def with_times(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Animated images become their frames. A file is not opened if its list has told what there is to know."""
    for entry in entries:
        facts = entry.facts
        name = str(entry.path)
        told = (facts.time or facts.object_id) and not name.lower().endswith(_OFTEN_ANIMATED)
        if facts.frame is not None and facts.burst:
            yield entry
            continue
        found = Recording() if told else recording_of(entry.path)
        if found.clip:
            yield from _frame_entries(entry, found)
        else:
            yield entry._replace(facts=_of_still(facts, found, name, entry.label))


def with_own_time(entry: Entry) -> Entry:
    """Of an entry that is not to be judged. A clip stays one."""
    if entry.facts.time or entry.problem:
        return entry
    return entry._replace(facts=entry.facts._replace(time=recording_of(entry.path).time))


def as_recorded(item: Item) -> Iterator[Item]:
    """The same for a file that has been read: itself with its time, or its frames."""
    file = None if isinstance(item.content, UnreadableImage) else uncut(item.content)
    if not isinstance(file, bytes) or isinstance(file, Copy):
        yield item
        return
    found = _recording(file)
    if not found.clip or isinstance(item.content, Cut):
        yield replace(item, facts=_of_still(item.facts, found, item.name, item.label or None))
        return
    frames = _of_frames(item.facts, found, digest(item.name, len(file), file[-256:]))
    contents = read_frames(file, [facts.frame or 0 for facts in frames])
    for facts, content in zip(frames, contents, strict=True):
        yield replace(item, content=content, facts=facts)


def all_as_recorded(items: Iterable[Item]) -> Iterator[Item]:
    return chain.from_iterable(map(as_recorded, items))
