"""Real inboxes to review: a few taught classes, and images of all."""

import argparse
import io
from collections import Counter
from dataclasses import replace

import numpy as np
from PIL import Image

from benchmarks.generated import DINO
from pipeline import Recognizer
from pipeline.images.decoding import decode
from pipeline.knowledge.embedding import readable
from pipeline.model.embedder import Embedded
from pipeline.sources.folders import Naming
from pipeline.sources.items import Item
from pipeline.sources.listing import list_labelled
from pipeline.sources.settings import ReadingSettings

TAUGHT_CLASSES = 10
SHOTS = 5
DOMINANT = 0.85  # Of a dominated inbox.


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="Labelled images, such as plankton's test.parquet.")
    parser.add_argument("--model", default=DINO)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--dominated", action="store_true", help="The largest class, with turned copies, is 85%%.")
    parser.add_argument("--seed", type=int, default=0)


def _turned(image: Item, way: Image.Transpose) -> Item:
    file = io.BytesIO()
    decode(image.content).transpose(way).save(file, "PNG")  # type: ignore[arg-type]
    return replace(image, content=file.getvalue())


def _dominated(images: list[Item], count: int) -> tuple[list[Item], list[Item]]:
    """The inbox and the images beside it. No class is large enough as it is, and plankton has no upright."""
    ((largest, _),) = Counter(image.label for image in images).most_common(1)
    own = [image for image in images if image.label == largest]
    others = [image for image in images if image.label != largest]
    many = round(DOMINANT * count)
    filled = own[SHOTS:]
    for way in Image.Transpose:
        filled += [_turned(image, way) for image in own[SHOTS:][: max(0, many - len(filled))]]
    return filled[:many] + others[: count - many], own[:SHOTS] + others[count - many :]


def taught_and_inbox(options: argparse.Namespace) -> tuple[Recognizer, dict[str, tuple[Item, Embedded]]]:
    """The inbox is by image id. Unless it is dominated, it has the source's own long tail."""
    listed = list(list_labelled(options.source, ReadingSettings(), Naming(1, False, set())))
    rng = np.random.default_rng(options.seed)
    images = [listed[i] for i in rng.permutation(len(listed))]
    count = options.images
    inbox, spare = _dominated(images, count) if options.dominated else (images[:count], images[count:])
    teachable = sorted(label for label, size in Counter(image.label for image in spare).items() if size >= SHOTS)
    known = list(rng.choice(teachable, TAUGHT_CLASSES, replace=False))
    if options.dominated and inbox[0].label not in known:
        known[0] = inbox[0].label
    taught = [image for label in known for image in [one for one in spare if one.label == label][:SHOTS]]

    recognizer = Recognizer.load(options.model, cache=True)
    recognizer.teach([image.content for image in taught], [image.label for image in taught])  # type: ignore[misc]
    recognizer.calibrate()
    embedded = {found.id: (image, found) for image, found in readable(recognizer.embed(inbox), len(inbox))}
    return recognizer, {
        name: pair for name, pair in embedded.items() if name not in recognizer.knowledge.examples.by_id
    }
