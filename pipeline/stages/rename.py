"""Gives a class another name."""

from pipeline.console import say
from pipeline.data.names import spelled
from pipeline.recognition import register
from pipeline.stages.settings import Rename
from pipeline.storage import user_path


def run(config: Rename) -> None:
    if register.has_register(folder := user_path(config.recognizer)):
        register.rename(folder, config.label, spelled(config.name, ()))
    else:  # Saving migrates it.
        from pipeline.runs.recognizers import open_saved

        recognizer = open_saved(config.recognizer)
        recognizer.rename(spelled(config.label, recognizer.labels), spelled(config.name, ()))
        recognizer.save(config.recognizer)
    say(f"Renamed {config.label!r} to {config.name!r}.")
