"""A labelled source, embedded once."""

from collections import Counter, defaultdict

from benchmarks.generated import DINO
from pipeline import Recognizer
from pipeline.knowledge.embedding import readable
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded
from pipeline.sources.folders import Naming
from pipeline.sources.listing import list_labelled
from pipeline.sources.settings import ReadingSettings

Classes = dict[str, list[Embedded]]


def embedded(
    source: str, a_class: int | None = None, model: str = DINO, head: str | None = None
) -> tuple[Knowledge, Classes]:
    """A recogniser that knows nothing yet, and the first images of each class."""
    recognizer = Recognizer.load(model, cache=True, head=head)
    seen = Counter[str]()
    images = []
    for image in list_labelled(source, ReadingSettings(), Naming(1)):
        seen[image.label] += 1
        if a_class is None or seen[image.label] <= a_class:
            images.append(image)
    classes = defaultdict(list)
    for image, found in readable(recognizer.embed(images), len(images)):
        classes[image.label].append(found)
    return recognizer.knowledge, dict(classes)
