"""The one path from an image file to the picture that a viewer shows."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageFile

from pipeline.data.depth import deep_colour, is_deep_colour, to_eight_bits
from pipeline.errors import PcocError

MAX_PIXELS = 250_000_000  # Above the 200 megapixels of the largest phone cameras.
DECODER = 2  # Raised whenever the same file comes to decode to other pixels, which retires cached features.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "PPM", "JPEG2000")
_LOSSY = ("JPEG", "MPO", "HEIF", "AVIF")
SCALED_DOWN = "Scaled down to --max-side"
FIRST_FRAME = "Only the first of several frames is used"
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


def _open(content: bytes) -> ImageFile.ImageFile:
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(too_large) from None
    except Exception:  # Decoders raise many kinds.
        if content.startswith((b"II*\0", b"MM\0*")):
            raise UnreadableImage("a TIFF that is damaged, or has floating-point colour or many channels") from None
        raise UnreadableImage((describe_start(content) or "not an image in a known format").rstrip(".")) from None
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImage(too_large)
    return image


def decode(source: bytes | Path | Image.Image, at_least: int | None = None) -> Image.Image:
    """An upright sRGB picture of 8 bits, with transparency shown on white. `info` has the file's format and frames.

    A large JPEG is decoded faster at a smaller size if both sides need only be `at_least` so long.
    """
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source, source)
        content = source if isinstance(source, bytes) else source.read_bytes()
        try:
            return _decode_file(content, at_least)
        except OSError:
            if not content.startswith(b"\xff\xd8"):
                raise
            # A JPEG that lacks only its end marker gives the same picture whatever follows it.
            first, second = (_decode_file(content + filler * 64 + b"\xff\xd9", at_least) for filler in (b"\0", b"\xa5"))
            if first.tobytes() != second.tobytes():
                raise
            return first
    except UnreadableImage:
        raise
    except Exception as error:
        raise UnreadableImage(getattr(error, "strerror", None) or f"damaged image ({error})") from None


def _decode_file(content: bytes, at_least: int | None) -> Image.Image:
    with _open(content) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        shown = _as_shown(deep_colour(image, content) if is_deep_colour(image) else image, image)
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # A phone's second frame is a preview.
    shown.info = {"format": image.format, "frames": frames}
    return shown


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Only this one tag is read, so that no other can spoil the picture."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return None


def _as_shown(image: Image.Image, tagged: Image.Image) -> Image.Image:
    if not (image.width and image.height):
        raise UnreadableImage(f"it has no pixels ({image.width} x {image.height})")
    image.load()  # Pillow turns a TIFF as it loads, and then drops its tag.
    turn, profile = _turn(tagged), tagged.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(ImageCms.PyCMSError):  # Viewers also ignore a broken profile.
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB") or image
    shown = image.convert("RGB")
    shown.info = {}
    return shown if turn is None else shown.transpose(turn)


def thumbnail(source: bytes | Path | Image.Image, side: int) -> bytes:
    """A JPEG of the whole picture, at most `side` pixels long."""
    image, file = decode(source, side), io.BytesIO()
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
    info, scale = image.info, max(max_side / max(image.size), max_side / 2 / min(image.size))
    if bgr:
        image = Image.merge("RGB", image.split()[::-1])
    if large := scale < 1:
        image = image.resize((round(scale * image.width), round(scale * image.height)), Image.Resampling.LANCZOS)
    lost = [SCALED_DOWN] * large + [FIRST_FRAME] * (info["frames"] > 1)
    return encode(image, large and info["format"] in _LOSSY) if large or bgr else content, min(image.size), lost
