"""Lists a recogniser's classes, or their images."""

from collections import Counter

from pipeline.console import say, table
from pipeline.recognition.examples import spelled
from pipeline.runs.recognizers import open_saved
from pipeline.stages.settings import Classes


def run(config: Classes) -> None:
    recognizer = open_saved(config.recognizer)
    if config.labels or config.images:
        labels: list[str | None] = [spelled(label, recognizer.labels) for label in config.labels] or [None]
        examples = sorted((e for label in labels for e in recognizer.examples(label)), key=lambda e: e.label)
        return table(
            ["class", "id", "group", "source"], [[e.label, e.id[:12], e.group or "", e.source or ""] for e in examples]
        )
    counts = Counter(example.label for example in recognizer.examples())
    table(["class", "images"], [[label, f"{counts[label]:,}"] for label in sorted(recognizer.labels, key=str.casefold)])
    if recognizer.labels:
        say(f"\n{recognizer.knowledge.promise()}")
