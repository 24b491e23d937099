"""Removes classes from a saved recogniser."""

from pipeline.console import say
from pipeline.data.names import spelled
from pipeline.runs.recognizers import correcting
from pipeline.stages.settings import Forget


def run(config: Forget) -> None:
    with correcting(config.recognizer) as recognizer:
        for label in dict.fromkeys(config.labels):
            recognizer.forget(spelled(label, recognizer.labels))
    say(f"Forgot {', '.join(config.labels)}. Classes left: {len(recognizer.labels):,}.")
