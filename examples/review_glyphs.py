"""Opens the review page on rendered glyphs, of which only some classes are taught. `make review` runs this.

Nothing is downloaded. The first call trains a small model, in a minute or two. Arguments go to `pcoc serve`.
"""

import sys
from pathlib import Path

from pipeline import cli
from pipeline.locations import Location, home
from pipeline.model.files import load_model
from pipeline.sources.folders import folder_name
from pipeline.store.store import Store

TAUGHT_CLASSES = 10
NEW_CLASSES = 6
SHOTS = 4


def write_images(model: Path, taught: Path, inbox: Path) -> None:
    """From test classes, which the model has never seen."""
    origin = load_model(model).config.origin
    assert origin
    store = Store.open(Location(origin.store))
    classes = store.classes("test")
    for k in range(TAUGHT_CLASSES + NEW_CLASSES):
        one = classes.select([k * len(classes) // (TAUGHT_CLASSES + NEW_CLASSES)])  # type: ignore[arg-type]
        for nth, image in store.read("test", one.rows()):
            folder = taught / folder_name(one.names[0]) if k % 8 < 5 and nth < SHOTS else inbox
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{nth:02}{k:02}.png").write_bytes(image)


def main() -> None:
    folder = home() / "review-glyphs"
    if not (folder / "recognizer").exists():
        cli.run(["meta-train", "--tasks", "150", "--no-ray", "--out", str(folder / "model")])
        write_images(folder / "model", folder / "taught", folder / "inbox")
        cli.run(["teach", str(folder / "model"), str(folder / "taught"), "--out", str(folder / "recognizer")])
    sys.argv[1:1] = [str(folder / "recognizer"), "--inbox", str(folder / "inbox")]
    cli.main("serve")


if __name__ == "__main__":
    main()
