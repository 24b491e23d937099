"""Video files and animated images, of which some frames are read. Frames are numbered from 0."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pipeline.images.decoding import MAX_PIXELS, UnreadableImage, decode, encode, open_image

VIDEO_SUFFIXES = frozenset((".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf"))
ANIMATED = ("GIF", "WEBP", "PNG", "AVIF")
FEWEST_FRAMES = 12  # Between these two, one frame a second is taken.
MOST_FRAMES = 60
MAX_DECODED = 5 * 10**10  # Pixels of one clip, those on the way to the frames that are taken included.
_NEAR = 300  # Frames. Up to here it is quicker to read on than to seek.
_SLACK = 3  # Frames by which a sound file's header may overstate its length.
_OPTIONS = {"format_whitelist": "mov,avi,matroska,asf", "protocol_whitelist": "none"}  # A playlist opens nothing.
_STILLS = (b"hei", b"hev", b"mif", b"msf", b"avi")  # Brands of HEIF and AVIF, which share MP4's container.


class Clip(NamedTuple):
    length: int  # In frames.
    rate: float  # Frames a second.
    created: str | None = None  # By its camera's clock.

    @property
    def sampled(self) -> list[int]:
        """Evenly, from the first to the last."""
        count = np.clip(round(self.length / self.rate), FEWEST_FRAMES, MOST_FRAMES)
        return np.linspace(0, self.length - 1, min(count, self.length)).round().astype(int).tolist()


def is_video(file: Path | bytes) -> bool:
    if isinstance(file, Path):
        return file.suffix.lower() in VIDEO_SUFFIXES
    if file[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return not file[8:12].startswith(_STILLS)
    return file[8:12] == b"AVI " or file.startswith((b"\x1a\x45\xdf\xa3", b"\x30\x26\xb2\x75"))


@contextmanager
def _opened(file: Path | bytes) -> Iterator[tuple[Any, Any]]:
    """The container, and its first video stream."""
    try:
        import av
    except ImportError:
        raise UnreadableImage("a video, which needs PyAV: pip install 'pcoc[video]'") from None
    try:
        with (
            file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as opened,
            av.open(opened, "r", options=_OPTIONS, metadata_errors="replace") as container,
        ):
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise UnreadableImage("a clip with no pictures that can be decoded")
            yield container, container.streams.video[0]
    except (av.FFmpegError, OSError) as error:
        raise UnreadableImage(f"a clip that is damaged or cannot be opened ({error.strerror})") from None


def _clip(container: Any, stream: Any) -> Clip:
    rate = float(stream.average_rate or stream.guessed_rate or 0)
    seconds = float(stream.duration * stream.time_base) if stream.duration else (container.duration or 0) / 1e6
    timed = round(seconds * rate)
    # An AVI file's header has its length even if it was cut short. An MP4 file may hold frames that it does not show.
    length = stream.frames if container.format.name == "avi" and stream.frames else timed or stream.frames
    if not (length > 0 and rate > 0):
        raise UnreadableImage("a damaged clip, which does not say how long it is")
    if stream.width * stream.height > MAX_PIXELS:
        raise UnreadableImage(f"more than the limit of {MAX_PIXELS // 10**6} megapixels")
    tags = stream.metadata | container.metadata
    # FFmpeg marks `creation_time` as UTC, whatever the camera's clock was set to.
    created = tags.get("com.apple.quicktime.creationdate") or tags.get("creation_time", "").removesuffix("Z")
    return Clip(length, rate, created or tags.get("date"))


def video_clip(file: Path | bytes) -> Clip:
    with _opened(file) as (container, stream):
        return _clip(container, stream)


def animation(image: Image.Image) -> Clip | None:
    """Of an opened image. The pages of a TIFF are no animation."""
    if image.format not in ANIMATED or not getattr(image, "is_animated", False):
        return None
    return Clip(getattr(image, "n_frames", 1), 1000 / (image.info.get("duration") or 100))


def _video_frames(file: Path | bytes, numbers: Sequence[int]) -> Iterator[bytes]:
    with _opened(file) as (container, stream):
        rate = _clip(container, stream).rate
        start = stream.start_time or 0
        frames = container.decode(stream)
        frame = None
        at = -1
        decoded = 0
        for number in numbers:
            if not at <= number <= at + _NEAR:
                container.seek(start + int(number / rate / stream.time_base), stream=stream)
                frames = container.decode(stream)
                at = -1
            while at < number and (following := next(frames, None)) is not None:
                frame = following
                stamp = frame.pts if frame.pts is not None else frame.dts
                at = at + 1 if stamp is None else round((stamp - start) * stream.time_base * rate)
                decoded += frame.width * frame.height
                if decoded > MAX_DECODED:
                    raise UnreadableImage("a long clip with too few key frames. Cut it into shorter ones")
            if frame is None or at < 0 or at < number - _SLACK:
                raise UnreadableImage(f"a damaged clip, which ends before frame {number}")
            yield encode(frame.to_image().rotate(frame.rotation, expand=True), lossy=True)


def _animated_frames(file: Path | bytes, numbers: Sequence[int]) -> Iterator[bytes]:
    with open_image(file) as image:
        for number in numbers:
            if number * image.width * image.height > MAX_DECODED / 10:  # Pillow is that much slower.
                raise UnreadableImage("an animation that is too long. Save it as a video")
            try:
                image.seek(number)
            except Exception as error:
                raise UnreadableImage(f"a damaged animation ({error})") from None
            yield encode(decode(image))


def read_frames(file: Path | bytes, numbers: Sequence[int]) -> Iterator[bytes | UnreadableImage]:
    """Each as an image file. The frames before a fault are kept."""
    done = 0
    try:
        for frame in (_video_frames if is_video(file) else _animated_frames)(file, numbers):
            yield frame
            done += 1
    except UnreadableImage as error:
        yield from [error] * (len(numbers) - done)
