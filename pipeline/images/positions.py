"""Removes from an image file where it was taken. That can give away the site of a rare species."""

import re
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

from pipeline.images.decoding import LOSSY, decode, encode, open_image

_GEOTIFF = {33922, 34264}  # The tags that tie pixels to the ground.
_WRITTEN_OUT = re.compile(rb"latitude", re.IGNORECASE)  # As XMP has it.
_HARMLESS = (ExifTags.Base.Orientation, ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.Base.DateTime)
_START = b"\xff\xd8"
_SCAN = b"\xff\xda"
_END = b"\xff\xd9"


def _has_position(image: Image.Image) -> bool:
    exif = image.getexif()
    in_exif = ExifTags.GPS.GPSLatitude in exif.get_ifd(ExifTags.IFD.GPSInfo) or _GEOTIFF & exif.keys()
    return bool(in_exif or _WRITTEN_OUT.search(image.info.get("xmp") or b""))


def _segment(name: str, content: bytes) -> bytes:
    """Of a JPEG file, by a name such as APP1."""
    marker = 0xFE if name == "COM" else 0xE0 + int(name.removeprefix("APP"))
    return bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content


def _bare_jpeg(file: bytes, image: Any) -> bytes:
    """The same pixels, with only the segments that say how to show them. Previews and clips after the end go too."""
    for name, content in image.applist:
        if not (name in ("APP0", "APP14") or content.startswith(b"ICC_PROFILE")):
            file = file.replace(_segment(name, content), b"", 1)
    exif = Image.Exif()
    exif.update({tag: value for tag, value in image.getexif().items() if tag in _HARMLESS})
    end = file.find(_END, file.find(_SCAN, _header_length(file)))
    body = file[len(_START) : end] if end > 0 else file[len(_START) :]
    return _START + _segment("APP1", exif.tobytes()) + body + _END


def _header_length(jpeg: bytes) -> int:
    """A colour profile may hold any bytes, markers too."""
    profile = jpeg.rfind(b"ICC_PROFILE\0", 0, 2**22)
    return profile - 2 + int.from_bytes(jpeg[profile - 2 : profile]) if profile > 0 else 0


def without_position(file: bytes) -> bytes:
    """A file that has none is returned as it is."""
    with open_image(file) as image:
        with suppress(Exception):  # Tags that cannot be read may hide one.
            if not _has_position(image):
                return file
            if image.format in ("JPEG", "MPO"):
                return _bare_jpeg(file, image)
        return encode(decode(file), lossy=image.format in LOSSY)
