"""Draws machined plates, some with a scratch, a pit or a stain, for the guide's inspection.

python examples/make_parts.py parts
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

DEFECTS = ("scratch", "pit", "stain")


def part(seed: int, defect: str = "good", size: tuple[int, int] = (320, 320)) -> tuple[Image.Image, tuple[int, int]]:
    """A plate, and the centre of its defect."""
    rng = np.random.default_rng(seed)
    width, height = size
    brushed = 150 + rng.normal(0, 5) + rng.normal(0, 4, (height, 1, 1)) + rng.normal(0, 3, (height, width, 1))
    image = Image.fromarray((brushed * [0.95, 1, 1.05]).clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(image, "RGBA")
    dx, dy = rng.integers(-4, 5, 2)
    for x, y in ((x + dx, y + dy) for x in (45, width - 45) for y in (45, height - 45)):
        draw.circle((x, y), 16, (45, 45, 50), (205, 205, 210), 3)
    x = int(rng.integers(90, width - 90))
    y = int(rng.integers(20, height - 20))
    if defect == "scratch":
        dx, dy = rng.integers(8, 16, 2) * [1, rng.choice([-1, 1])]
        draw.line((x - dx, y - dy, x + dx, y + dy), (245, 245, 250), 2)
    elif defect == "pit":
        draw.circle((x, y), 5, (30, 30, 35))
    elif defect == "stain":
        for dx, dy in rng.integers(-7, 8, (5, 2)):
            draw.circle((x + dx, y + dy), 8, (150, 80, 20, 70))
    return image, (x, y)


def main(root: Path) -> None:
    wanted = [("taught/good", "good", 20), ("taught/scratch", "scratch", 3), ("taught/pit", "pit", 3)]
    wanted += [("line", "good", 8), *(("line", defect, 4) for defect in DEFECTS)]
    for seed, (folder, defect) in enumerate((folder, defect) for folder, defect, count in wanted for _ in range(count)):
        (root / folder).mkdir(parents=True, exist_ok=True)
        part(seed, defect)[0].save(root / folder / f"{defect}-{seed}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
