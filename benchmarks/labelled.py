"""A labelled source, embedded once."""

from collections import Counter, defaultdict

from benchmarks.generated import DINO
from pipeline import Recognizer
from pipeline.data.listing import labelled_images
from pipeline.data.settings import ReadingSettings
from pipeline.data.sources.folders import Naming
from pipeline.model.embedder import Embedded
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.reading import readable

Classes = dict[str, list[Embedded]]


def embedded(
    source: str, a_class: int | None = None, model: str = DINO, head: str | None = None
) -> tuple[Knowledge, Classes]:
    """A recogniser that knows nothing yet, and the first images of each class."""
    recognizer, seen, images = Recognizer.load(model, cache=True, head=head), Counter[str](), []
    for image in labelled_images(source, ReadingSettings(), Naming(1)):
        seen[image.label] += 1
        if a_class is None or seen[image.label] <= a_class:
            images.append(image)
    classes = defaultdict(list)
    for image, found in readable(recognizer.embed(images), len(images)):
        classes[image.label].append(found)
    return recognizer.knowledge, dict(classes)
