"""Gives a class another name."""

from pipeline.console import say
from pipeline.recognition.examples import spelled
from pipeline.runs.recognizers import open_saved
from pipeline.stages.settings import Rename


def run(config: Rename) -> None:
    recognizer = open_saved(config.recognizer)
    recognizer.rename(spelled(config.label, recognizer.labels), spelled(config.name, ()))
    recognizer.save(config.recognizer)
    say(f"Renamed {config.label!r} to {config.name!r}.")
