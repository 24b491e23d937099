"""The one path from an image file to the picture that a viewer shows."""

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps

from pipeline.errors import PcocError

MAX_PIXELS = 250_000_000  # Above the 200 megapixels of the largest phone cameras.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "PPM", "JPEG2000")
_LOSSY = ("JPEG", "MPO", "HEIF", "AVIF")
_SRGB = ImageCms.createProfile("sRGB")

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableImage(PcocError):
    """Its message is the reason alone; the caller knows the file's name."""


def _open(source: bytes | Path) -> Image.Image:
    file: BinaryIO | Path = io.BytesIO(source) if isinstance(source, bytes) else source
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(too_large) from None
    except Exception as error:  # Decoders raise many kinds.
        raise UnreadableImage(getattr(error, "strerror", None) or "not an image in a known format") from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UnreadableImage(too_large)
    return image


def decode(source: bytes | Path | Image.Image) -> Image.Image:
    """An upright sRGB picture, with transparency shown on white."""
    if isinstance(source, bytes | Path):
        with _open(source) as image:
            return decode(image)
    try:
        return _as_shown(source)
    except Exception as error:
        raise UnreadableImage(f"damaged image ({error})") from None


def _as_shown(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = (
            65535
            if image.mode.startswith("I;16")
            else next((limit for limit in (1, 255, 65535) if values.max() <= limit), values.max())
        )
        image = Image.fromarray((values * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK"):
        try:
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB") or image
        except ImageCms.PyCMSError:
            image = image.convert("RGB")  # Viewers also ignore a broken profile.
    shown = image if image.mode == "RGB" else image.convert("RGB")
    shown.info = {}
    return shown


def encode(image: Image.Image, lossy: bool = False) -> bytes:
    file = io.BytesIO()
    if lossy:
        image.save(file, "JPEG", quality=95, subsampling=0)
    else:
        image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def for_store(content: bytes, max_side: int, bgr: bool) -> tuple[bytes, int]:
    """Checks an image, and gives the bytes to store and their picture's shorter side."""
    with _open(content) as original:
        large, lossy = max(original.size) > max_side, original.format in _LOSSY
        if large:
            original.draft(None, (2 * max_side, 2 * max_side))
        image = decode(original)
    if bgr:
        image = Image.merge("RGB", image.split()[::-1])
    if large:
        image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    return encode(image, lossy and large) if large or bgr else content, min(image.size)
