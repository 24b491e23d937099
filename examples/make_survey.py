"""Draws a small camera-trap survey for the guide.

python examples/make_survey.py wood
"""

import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw

START = datetime(2024, 5, 1)
# Colour, length and height of the body, and length of the legs and of the neck.
ANIMALS = {"deer": ("#a9784a", 110, 48, 60, 50), "fox": ("#d9601c", 90, 32, 24, 8), "boar": ("#2f2a28", 120, 70, 20, 0)}
VISITS = {"brook": {"deer": 7, "fox": 2, "empty": 5}, "ridge": {"deer": 2, "fox": 4, "boar": 3, "empty": 5}}
rng = np.random.default_rng(0)


def frame(camera: str, kind: str) -> Image.Image:
    image = Image.new("RGB", (320, 240), "#5d7a45")
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, 320, 110), "#a9bfa0")
    for x in np.random.default_rng(list(camera.encode())).integers(0, 320, 5):
        pen.rectangle((x, 0, x + 12, 130), "#55483a")
    if kind in ANIMALS:
        colour, length, height, legs, neck = ANIMALS[kind]
        x, y = rng.integers((60, 100), (140, 125))
        pen.ellipse((x, y, x + length, y + height), colour)
        for share in (0.15, 0.3, 0.7, 0.85):
            leg = x + share * length
            pen.line((leg, y + height / 2, leg + rng.integers(-8, 9), y + height + legs), colour, 7)
        pen.line((x + length - 15, y + 20, x + length + 5, y + 15 - neck), colour, 16)
        pen.ellipse((x + length - 8, y + 2 - neck, x + length + 34, y + 28 - neck), colour)
        pen.line((x + 8, y + 14, x - (48 if kind == "fox" else 8), y + 24), colour, 18 if kind == "fox" else 5)
    pixels = np.asarray(image) * rng.uniform(0.8, 1.1) + rng.normal(0, 5, (240, 320, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_camera(folder: Path) -> None:
    """A visit sets the camera off up to three times. A burst has three frames, of which the last may be empty."""
    folder.mkdir(parents=True)
    kinds = rng.permutation([kind for kind, count in VISITS[folder.name].items() for _ in range(count)])
    number = 0
    for place, kind in enumerate(kinds):
        arrival = START + timedelta(days=1.3 * place, seconds=int(rng.integers(30_000)))
        for burst in range(rng.integers(1, 4)):
            for second, shown in enumerate([kind, kind, rng.choice([kind, "empty"])]):
                taken = arrival + timedelta(minutes=4 * burst, seconds=second)
                exif = Image.Exif()
                exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
                number += 1
                frame(folder.name, shown).save(folder / f"IMG_{number:04}.JPG", exif=exif)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for name in ("deer", "fox", "empty"):
        (root / "taught" / name).mkdir(parents=True)
        for nth in range(14):
            frame(list(VISITS)[nth % 2], name).save(root / "taught" / name / f"{nth}.jpg")
    for name in VISITS:
        write_camera(root / "cameras" / name)
    (root / "cameras.csv").write_text("camera,start,end\nbrook,2024-05-01,2024-05-21\nridge,2024-05-01,2024-05-26\n")
