"""Shows what a store holds."""

from pathlib import Path

import numpy as np

from pipeline.commands.settings import Inspect
from pipeline.console import say, table
from pipeline.guard import claim_file
from pipeline.locations import Location
from pipeline.reports.plots import contact_sheet
from pipeline.sources.settings import SPLITS
from pipeline.store.store import ClassRows, Store

LISTED = 120
SHEET_CLASSES, SHEET_IMAGES = 4, 10  # A split, and a class.


def _largest_task(classes: ClassRows) -> str:
    counts = classes.counts[classes.counts >= 2]
    return (
        f"{len(counts)} classes (known + novel) x {np.sort(counts)[-2]} images (shots + queries)"
        if len(counts) > 1
        else "none"
    )


def run(config: Inspect) -> None:
    sheet = claim_file(config.sheet, "--sheet", (".png",))
    store = Store.open(Location.of(config.store))
    store.check(*SPLITS)
    splits = {split: classes for split in SPLITS if len(classes := store.classes(split))}
    rows = [
        [split, name, f"{count:,}"]
        for split, c in splits.items()
        for name, count in zip(c.names, c.counts, strict=True)
    ]
    if len(rows) > LISTED:
        say(f"The {LISTED // 6} smallest of {len(rows):,} classes (manifest.json has them all):")
        rows = sorted(rows, key=lambda row: int(row[2].replace(",", "")))[: LISTED // 6]
    table(["split", "class", "images"], rows)
    say("")
    table(
        ["split", "classes", "images", "a class", "largest task"],
        [
            [
                s,
                f"{len(c):,}",
                f"{c.counts.sum():,}",
                f"{c.counts.min()} to {c.counts.max()}",
                _largest_task(c),
            ]
            for s, c in splits.items()
        ],
    )
    say(f"\nFingerprint {store.manifest.fingerprint}; images of at most {store.manifest.max_side} px.")
    for note in store.manifest.notes:
        say(note)
    lines = []
    for split, classes in splits.items():
        for k in np.unique(np.linspace(0, len(classes) - 1, SHEET_CLASSES).astype(int)):
            found = store.read(split, classes.starts[k] + np.arange(min(SHEET_IMAGES, classes.counts[k])))
            lines.append([(image, f"{split}\n{classes.names[k]}" if i == 0 else "") for i, image in found])
    contact_sheet(lines, Path(store.location.path).name, sheet)
    say(f"Contact sheet: {sheet}")
