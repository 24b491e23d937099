"""Moves a taught image to another class."""

from pipeline.console import say
from pipeline.recognition.examples import spelled
from pipeline.runs.recognizers import correcting
from pipeline.stages.settings import Relabel


def run(config: Relabel) -> None:
    with correcting(config.recognizer) as recognizer:
        example, label = recognizer.find(config.image)[0], spelled(config.label, recognizer.labels)
        kind = "" if label in recognizer.labels else "the new class "
        recognizer.relabel(example, label)
    say(f"Moved {example.source or example.id} from {example.label!r} to {kind}{label!r}.")
