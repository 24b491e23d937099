"""Joins classes."""

from pipeline.console import say
from pipeline.data.names import spelled
from pipeline.runs.recognizers import correcting
from pipeline.stages.settings import Merge


def run(config: Merge) -> None:
    with correcting(config.recognizer) as recognizer:
        into = spelled(config.into, recognizer.labels)
        recognizer.merge([spelled(label, recognizer.labels) for label in config.labels], into)
    say(f"{into!r} now has {len(recognizer.examples(into)):,} images. Classes: {len(recognizer.labels):,}.")
