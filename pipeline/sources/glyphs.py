"""Rendered data that needs no download: a class is a character, in the typefaces that matplotlib ships."""

import unicodedata
from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from pipeline.images.decoding import encode
from pipeline.sources.items import NamedFile, Part, Source

SIZE = 32
IMAGES_A_CLASS = 24
MIN_TYPEFACES = 8
LOOK_ALIKE = 0.95  # The correlation, in one typeface, from which two characters count as one.
_CANVAS = 64
_CODES = [*range(0x21, 0x2B0), *range(0x370, 0x590), *range(0x10A0, 0x1100), *range(0x2190, 0x2300)]
_UPRIGHT = ("DejaVuSans.ttf", "DejaVuSerif.ttf", "STIXGeneral.ttf")


def _fonts() -> list[Path]:
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    folder = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf"
    return sorted(
        f for f in folder.glob("*.ttf") if f.name.startswith(("DejaVu", "STIXGeneral")) and "Display" not in f.name
    )


@cache
def _font(path: Path) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, 44, layout_engine=ImageFont.Layout.BASIC)


def render(character: str, font: Path) -> Image.Image:
    """White on black, centred, with its longer side the same for all characters."""
    sheet = Image.new("L", (128, 128))
    ImageDraw.Draw(sheet).text((32, 32), character, 255, _font(font))
    ink = ImageOps.contain(sheet.crop(sheet.getbbox()), (44, 44))
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    canvas.paste(ink, ((_CANVAS - ink.width) // 2, (_CANVAS - ink.height) // 2))
    return canvas


def characters() -> dict[str, list[Path]]:
    """Distinct characters, each with the typefaces that have it."""
    from matplotlib.ft2font import FT2Font

    coverage = {font: FT2Font(str(font)).get_charmap() for font in _fonts()}
    candidates = {}
    for character in map(chr, _CODES):
        fonts = [font for font, codes in coverage.items() if ord(character) in codes]
        plain = unicodedata.category(character) in ("Lu", "Ll", "Lo", "Nd", "Sm", "Sc", "So")
        if plain and not unicodedata.decomposition(character) and len(fonts) >= MIN_TYPEFACES:
            candidates[character] = fonts
    likeness = np.zeros((len(candidates),) * 2)
    for font in (font for font in coverage if font.name in _UPRIGHT):
        shapes = np.zeros((len(candidates), 16 * 16))
        for i, (character, fonts) in enumerate(candidates.items()):
            if font in fonts:
                ink = np.asarray(render(character, font).resize((16, 16), Image.Resampling.BILINEAR), float).ravel()
                shapes[i] = (ink - ink.mean()) / np.linalg.norm(ink - ink.mean())
        likeness = np.maximum(likeness, shapes @ shapes.T)
    repeated = np.tril(likeness, -1).max(1) > LOOK_ALIKE
    return {c: fonts for (c, fonts), drop in zip(candidates.items(), repeated, strict=True) if not drop}


def _distorted(glyph: Image.Image, rng: np.random.Generator) -> Image.Image:
    corners = np.array([0, 0, 0, 1, 1, 1, 1, 0]) * _CANVAS + rng.normal(0, 3.5, 8)
    glyph = glyph.transform(glyph.size, Image.Transform.QUAD, corners.tolist(), Image.Resampling.BILINEAR)
    glyph = glyph.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2)))
    return ImageOps.invert(glyph.resize((SIZE, SIZE), Image.Resampling.BILINEAR))


def _name(character: str) -> str:
    return unicodedata.name(character).lower()


def _read(chosen: dict[str, list[Path]]) -> Iterator[NamedFile]:
    for character, fonts in chosen.items():
        rng = np.random.default_rng(ord(character))
        clean = [render(character, font) for font in fonts]
        for i in range(IMAGES_A_CLASS):
            yield f"{_name(character)} {i}", encode(_distorted(clean[i % len(clean)], rng))


def _parts() -> list[Part]:
    found = list(characters().items())
    groups = [dict(found[start : start + 100]) for start in range(0, len(found), 100)]
    return [Part([_name(c) for c in g for _ in range(IMAGES_A_CLASS)], None, partial(_read, g)) for g in groups]


def glyph_source() -> Source:
    return Source("glyphs", _fonts(), _parts)
