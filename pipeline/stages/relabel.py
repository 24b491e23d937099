"""Moves a taught image to another class."""

from pipeline.console import say
from pipeline.data.names import respellings
from pipeline.runs.recognizers import correcting
from pipeline.stages.settings import Relabel


def run(config: Relabel) -> None:
    with correcting(config.recognizer) as recognizer:
        example, label = recognizer.find(config.image)[0], config.label
        label = label if config.exact_names else respellings([label], recognizer.labels).get(label, label)
        kind = "" if label in recognizer.labels else "the new class "
        recognizer.relabel(example, label)
    say(f"Moved {example.source or example.id} from {example.label!r} to {kind}{label!r}.")
