"""The one path from an image file to the picture that a viewer shows."""

import hashlib
import io
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageFile

from pipeline.errors import PcocError
from pipeline.images.depth import (
    colour_values,
    deep_colour,
    is_deep_colour,
    is_deep_grey,
    measured,
    spread,
    to_eight_bits,
)
from pipeline.schema import Intake, Levels

MAX_PIXELS = 250_000_000  # Above the 200 megapixels of the largest phone cameras.
DECODER = 3  # Raised whenever the same file comes to decode to other pixels, which retires cached features.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "PPM", "JPEG2000")
LOSSY = ("JPEG", "MPO", "HEIF", "AVIF")
SCALED_DOWN = "Scaled down to --max-side"
FIRST_FRAME = "Only the first of several frames is used"
OWN_SCALE = "Of more than 8 bits, and each put on a scale of its own"
_T = Image.Transpose
_TURNS = dict(
    enumerate(
        [
            _T.FLIP_LEFT_RIGHT,
            _T.ROTATE_180,
            _T.FLIP_TOP_BOTTOM,
            _T.TRANSPOSE,
            _T.ROTATE_270,
            _T.TRANSVERSE,
            _T.ROTATE_90,
        ],
        2,
    )
)
_SRGB = ImageCms.createProfile("sRGB")

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableImage(PcocError):
    """Its message is the reason alone; the caller knows the file's name."""


Box = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels of the upright picture.


class Whole:
    """An image file that its boxes share, and that is decoded once for all of them."""

    def __init__(self, file: bytes) -> None:
        self.file = file
        self._lock = threading.Lock()
        self._pictures: dict[Levels | None, Image.Image] = {}

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Whole, (self.file,)

    @cached_property
    def size(self) -> tuple[int, int]:
        return header(self.file).size

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.file).digest()

    def picture(self, levels: Levels | None) -> Image.Image:
        with self._lock:
            if levels not in self._pictures:
                self._pictures[levels] = decode(self.file, levels=levels)
        return self._pictures[levels]


@dataclass(frozen=True)
class Cut:
    whole: Whole
    box: Box


class Copy(bytes):
    """A recogniser's copy of an image, which has been trimmed already."""


Content = bytes | Image.Image | Cut


def uncut(source: Content) -> bytes | Image.Image:
    """For a box, the file that it is in."""
    return source.whole.file if isinstance(source, Cut) else source


def content_digest(source: Content) -> bytes | None:
    """Of a file, and its box if it has one. A picture in memory has no file."""
    if isinstance(source, Cut):
        return hashlib.sha256(source.whole.digest + repr(tuple(source.box)).encode()).digest()
    return hashlib.sha256(source).digest() if isinstance(source, bytes) else None


def content_hash(source: Content) -> str | None:
    digest = content_digest(source)
    return digest.hex()[:32] if digest else None


def cut_out(image: Image.Image, box: Box) -> Image.Image:
    left, top, right, bottom = box
    if not (0 <= left < right <= image.width and 0 <= top < bottom <= image.height):
        raise UnreadableImage(f"the box {box} is empty or not inside its {image.width} x {image.height} pixels")
    return image.crop(box)


def _channels(content: bytes, pages: tuple[int, ...], levels: Levels | None) -> Image.Image:
    """One page is grey, and two or three are red, green and blue."""
    with open_image(content) as file:
        if max(pages) > (count := getattr(file, "n_frames", 1)):
            raise UnreadableImage(f"--channels asks for page {max(pages)}, and it has {count}")
        planes = []
        for page in pages:
            file.seek(page - 1)
            planes.append(decode(file, levels=levels).convert("L"))
    return Image.merge("RGB", planes * 3 if len(planes) == 1 else [*planes, Image.new("L", planes[0].size)][:3])


def taken_in(source: Content, intake: Intake) -> Image.Image:
    """A box has been chosen already, and a copy has been taken in, so nothing is removed from those."""
    if isinstance(source, Cut | Copy):
        return decode(source, levels=intake.levels)
    try:
        if intake.channels and isinstance(source, bytes):
            image = _channels(source, intake.channels, intake.levels)
        else:
            image = decode(source, levels=intake.levels)
    except (OSError, ValueError, EOFError) as error:
        raise UnreadableImage(
            error if isinstance(error, UnreadableImage) else f"damaged or unequal pages ({error})"
        ) from None
    if intake.left + intake.right >= image.width or intake.top + intake.bottom >= image.height:
        raise UnreadableImage(f"--trim leaves nothing of its {image.width} x {image.height} pixels")
    return image.crop((intake.left, intake.top, image.width - intake.right, image.height - intake.bottom))


class Header(NamedTuple):
    size: tuple[int, int]  # Upright.
    frames: int
    transparent: bool


def header(content: bytes) -> Header:
    """What a file tells without being decoded."""
    with open_image(content) as image:
        try:
            turned = image.format != "TIFF" and "exif" in image.info and _turn(image) in list(_TURNS.values())[3:]
            return Header(image.size[::-1] if turned else image.size, _frames(image), image.has_transparency_data)
        except Exception as error:
            raise UnreadableImage(f"damaged image ({error})") from None


def _frames(image: Image.Image) -> int:
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # A phone's second frame is a preview.


def describe_start(start: bytes) -> str | None:
    """Names the usual results of a failed download, from a file's first bytes."""
    start = start[:200].lstrip()
    if not start:
        return "it is empty. Download it again."
    if start.startswith(b"<"):
        return "it is an HTML page, probably the error page of a failed download. Download it again."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`."
    return None


def open_image(content: bytes | Path) -> ImageFile.ImageFile:
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(too_large) from None
    except Exception as error:  # Decoders raise many kinds.
        unknown = "not an image in a known format"
        if isinstance(content, Path):
            raise UnreadableImage(getattr(error, "strerror", None) or unknown) from None
        if content.startswith((b"II*\0", b"MM\0*")):
            raise UnreadableImage("a TIFF that is damaged, or has floating-point colour or many channels") from None
        raise UnreadableImage((describe_start(content) or unknown).rstrip(".")) from None
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImage(too_large)
    return image


def _deep_values(image: Image.Image, file: bytes | None, pages: tuple[int, ...]) -> Iterator[np.ndarray]:
    if file and isinstance(image, ImageFile.ImageFile) and is_deep_colour(image):
        yield colour_values(image, file)
    for page in (pages if file else ()) or (None,):
        if page:
            image.seek(page - 1)
        if is_deep_grey(image):
            yield measured(image)


def deep_spreads(source: Content, pages: tuple[int, ...] = ()) -> list[Levels]:
    """The range of its values, or of each of these pages'. An image of 8 bits, or a damaged one, has none."""
    whole = uncut(source)
    file = whole if isinstance(whole, bytes) else None
    with suppress(Exception), open_image(whole) if isinstance(whole, bytes) else nullcontext(whole) as image:
        return list(filter(None, map(spread, _deep_values(image, file, pages))))
    return []


def decode(source: Content | Path, at_least: int | None = None, levels: Levels | None = None) -> Image.Image:
    """An upright sRGB picture of 8 bits, with transparency shown on white. `info` tells of its file.

    A large JPEG is decoded faster at a smaller size if both sides need only be `at_least` so long.
    """
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source, source, levels)
        if isinstance(source, Cut):
            return cut_out(source.whole.picture(levels), source.box)
        content = source if isinstance(source, bytes) else source.read_bytes()
        try:
            return _decode_file(content, at_least, levels)
        except OSError:
            if not content.startswith(b"\xff\xd8"):
                raise
            # A JPEG that lacks only its end marker gives the same picture whatever follows it.
            ends = (filler * 64 + b"\xff\xd9" for filler in (b"\0", b"\xa5"))
            first, second = (_decode_file(content + end, at_least, levels) for end in ends)
            if first.tobytes() != second.tobytes():
                raise
            return first
    except UnreadableImage:
        raise
    except Exception as error:
        raise UnreadableImage(getattr(error, "strerror", None) or f"damaged image ({error})") from None


def _decode_file(content: bytes, at_least: int | None, levels: Levels | None) -> Image.Image:
    with open_image(content) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        deep = is_deep_colour(image) or is_deep_grey(image)
        shown = _as_shown(deep_colour(image, content, levels) if is_deep_colour(image) else image, image, levels)
        frames = _frames(image)
    shown.info = {"format": image.format, "frames": frames, "deep": deep}
    return shown


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Only this one tag is read, so that no other can spoil the picture."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return None


def _on_a_ground(image: Image.Image) -> Image.Image:
    """White, unless nothing would show on that."""
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    darkest = np.min(shown.getextrema())
    faintest, strongest = image.getchannel("A").getextrema()
    if darkest < 240 or faintest == strongest:
        return shown
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")


def _as_shown(image: Image.Image, tagged: Image.Image, levels: Levels | None) -> Image.Image:
    if not (image.width and image.height):
        raise UnreadableImage(f"it has no pixels ({image.width} x {image.height})")
    image.load()  # Pillow turns a TIFF as it loads, and then drops its tag.
    turn = _turn(tagged)
    profile = tagged.info.get("icc_profile")
    if is_deep_grey(image):
        image = Image.fromarray(to_eight_bits(measured(image), levels))
    if image.has_transparency_data:
        image = _on_a_ground(image.convert("RGBA"))
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(ImageCms.PyCMSError):  # Viewers also ignore a broken profile.
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB") or image
    shown = image.convert("RGB")
    shown.info = {}
    return shown if turn is None else shown.transpose(turn)


def thumbnail(source: Content | Path, side: int) -> bytes:
    """A JPEG of the whole picture, at most `side` pixels long."""
    image = decode(source, side)
    file = io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "JPEG", quality=80)
    return file.getvalue()


def encode(image: Image.Image, lossy: bool = False) -> bytes:
    file = io.BytesIO()
    if lossy:
        image.save(file, "JPEG", quality=95, subsampling=0)
    else:
        image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def for_store(content: bytes, max_side: int, bgr: bool) -> tuple[bytes, int, list[str]]:
    """Checks an image. Returns the bytes to store, their picture's shorter side, and what was lost of it.

    A large image is scaled to `max_side`, unless that would leave its shorter side under half of that.
    """
    image = decode(content, 2 * max_side)
    info = image.info
    scale = max(max_side / max(image.size), max_side / 2 / min(image.size))
    if bgr:
        image = Image.merge("RGB", image.split()[::-1])
    if large := scale < 1:
        image = image.resize((round(scale * image.width), round(scale * image.height)), Image.Resampling.LANCZOS)
    lost = [SCALED_DOWN] if large else []
    if info["frames"] > 1:
        lost.append(FIRST_FRAME)
    if info["deep"]:
        lost.append(OWN_SCALE)
    return encode(image, large and info["format"] in LOSSY) if large or bgr else content, min(image.size), lost
