import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms
from samples import encoded, picture

from pipeline.data.framing import frame
from pipeline.data.images import UnreadableImage, decode, for_store
from pipeline.schema import Framing

SHOWN = picture(1, 0, 64).crop((0, 0, 64, 32))
GREY = SHOWN.convert("L")


def turned(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(SHOWN.transpose(Image.Transpose.ROTATE_90), format, exif=exif.tobytes(), quality=95)


def clear_palette():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 255, 0, 0])
    return encoded(image, transparency=1)


SIXTEEN = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
CASES = {
    "grey": (encoded(GREY), GREY),
    "1-bit": (encoded(GREY.convert("1")), GREY.convert("1")),
    "palette": (encoded(SHOWN.quantize(16)), SHOWN),
    "clear palette": (clear_palette(), Image.new("RGB", (8, 8), "white")),
    "alpha": (encoded(Image.new("RGBA", (8, 8), (255, 0, 0, 128))), Image.new("RGB", (8, 8), (255, 127, 127))),
    "cmyk": (encoded(SHOWN.convert("CMYK"), "JPEG", quality=95), SHOWN),
    "16-bit png": (encoded(SIXTEEN), GREY),
    "16-bit tiff": (encoded(SIXTEEN, "TIFF"), GREY),
    "float tiff": (encoded(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY),
    "exif jpeg": (turned("JPEG"), SHOWN),
    "exif heic": (turned("HEIF"), SHOWN),
    "profile": (encoded(SHOWN, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()), SHOWN),
    "broken profile": (encoded(SHOWN, icc_profile=b"nonsense"), SHOWN),
    **{format: (encoded(SHOWN, format), SHOWN) for format in ("WEBP", "TIFF", "BMP")},
}


@pytest.mark.parametrize("case", CASES)
def test_decodes_as_a_viewer_shows(case):
    content, expected = CASES[case]
    found = decode(content)
    assert (found.mode, found.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(found, float) - np.asarray(expected.convert("RGB"), float)).mean() < 5


def test_small_originals_are_kept_and_large_ones_scaled_upright():
    content = turned("JPEG")
    assert for_store(content, 64, bgr=False) == (content, 32)
    assert decode(for_store(content, 32, bgr=False)[0]).size == (32, 16)


@pytest.mark.parametrize("side", [20_000, 100_000])
def test_absurd_pixel_counts_are_refused_from_the_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    content = encoded(SHOWN)
    with pytest.raises(UnreadableImage, match="250 megapixels"):
        decode(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


@pytest.mark.parametrize("content", [b"", b"<html>", encoded(SHOWN, "JPEG")[:-150]])
def test_damaged_files_are_unreadable(content):
    with pytest.raises(UnreadableImage):
        decode(content)


@pytest.mark.parametrize(("mode", "ends", "top"), [("crop", False, 0), ("whole", True, 200), ("squash", True, 0)])
def test_framing_keeps_the_ends_of_a_long_object_unless_it_crops(mode, ends, top):
    pixels = np.full((20, 80, 3), 200, np.uint8)
    pixels[2:-2, 2:-2], pixels[2:-2, 4:16] = 0, (255, 0, 0)
    found = frame(Image.fromarray(pixels), Framing(size=40, mode=mode))
    assert found.shape == (40, 40, 3)
    assert (found == (255, 0, 0)).all(-1).any() == ends
    assert found[8, 20].tolist() == [top] * 3
