import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from samples import encoded, picture

from pipeline.images.decoding import FIRST_FRAME, SCALED_DOWN, UnreadableImage, decode, for_store
from pipeline.images.framing import frame, suitable_mode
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
    assert for_store(content, 64, bgr=False) == (content, 32, [])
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
    pixels[3:-3, 3:-3], pixels[3:-3, 4:16] = 0, (255, 0, 0)
    found = frame(Image.fromarray(pixels), Framing(size=40, mode=mode))
    assert found.shape == (40, 40, 3)
    assert (found == (255, 0, 0)).all(-1).any() == ends
    assert found[8, 20].tolist() == [top] * 3


RAMP = np.linspace(0, 1, 48 * 64).reshape(48, 64)


def png_of_16_bit_colour(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def with_pixel(values, value):
    values = values.copy()
    values[20, 20] = value
    return values


DEEP = {
    **{f"{bits} bits in 16": (RAMP * (2**bits - 1)).astype(np.uint16) for bits in (8, 10, 12, 14, 16)},
    "narrow band": (30000 + 900 * RAMP).astype(np.uint16),
    "hot pixel": with_pixel(4095 * RAMP, 65535).astype(np.uint16),
    "float just over 1": with_pixel(RAMP, 1.01).astype(np.float32),
    "float with a hole": with_pixel(RAMP, np.nan).astype(np.float32),
    "tiny floats": (1e-4 * RAMP).astype(np.float32),
    "signed": (2000 * RAMP - 1000).astype(np.int32),
}


@pytest.mark.parametrize("case", [*DEEP, "12-bit colour"])
def test_deep_images_show_their_whole_range(case):
    colour = np.repeat(4095 * RAMP[..., None], 3, 2)
    content = encoded(Image.fromarray(DEEP[case]), "TIFF") if case in DEEP else png_of_16_bit_colour(colour)
    assert np.abs(np.asarray(decode(content))[..., 0] - 255 * RAMP).mean() < 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "TIFF", "PNG"])
def test_every_orientation_is_applied_once(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(SHOWN, format, exif=exif.tobytes())
    assert decode(content).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).tobytes()


def test_a_tag_of_the_wrong_type_does_not_spoil_a_turned_photo():
    entries = [(0x0112, 3, 1, struct.pack("<HH", 6, 0)), (0x011A, 2, 3, b"72\0\0")]  # A resolution as text.
    tags = b"".join(struct.pack("<HHI", *entry[:3]) + entry[3] for entry in entries)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + tags + bytes(4)
    assert decode(encoded(SHOWN, "JPEG", exif=exif)).size == (32, 64)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_lacks_only_its_end_marker_is_read(progressive):
    content = encoded(SHOWN, "JPEG", progressive=progressive)
    assert decode(content[:-2]).tobytes() == decode(content).tobytes()
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(content[:-40])


def test_what_is_no_image_is_named():
    with pytest.raises(UnreadableImage, match="Git LFS pointer"):
        decode(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(UnreadableImage, match="no pixels"):
        decode(SHOWN.crop((5, 0, 5, 20)))


def test_a_long_image_keeps_its_shorter_side_in_a_store_and_losses_are_named():
    strip = encoded(SHOWN.resize((2400, 240)))
    assert for_store(strip, 512, bgr=False) == (strip, 240, [])
    assert for_store(encoded(SHOWN.resize((4800, 480))), 512, bgr=False)[1:] == (256, [SCALED_DOWN])
    frames = encoded(SHOWN.copy(), "TIFF", save_all=True, append_images=[SHOWN.rotate(180)])
    assert for_store(frames, 512, bgr=False)[2] == [FIRST_FRAME]


def test_cut_outs_are_framed_whole_and_photos_are_cropped():
    cut_out = ImageOps.expand(SHOWN, 3, "white")
    samples = ([cut_out, cut_out, SHOWN], [SHOWN], [SHOWN.resize((90, 30))], [])
    assert list(map(suitable_mode, samples)) == ["whole", "crop", "whole", None]
