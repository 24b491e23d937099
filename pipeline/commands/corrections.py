"""The commands that put a saved recogniser right. Each calibrates and saves."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.commands.opening import open_saved
from pipeline.commands.settings import Changing, Forget, Merge, Relabel, Remove, Undo
from pipeline.console import say
from pipeline.recognizer.api import Recognizer
from pipeline.recognizer.storage.history import Author


@contextmanager
def _correcting(config: Changing) -> Iterator[Recognizer]:
    recognizer = open_saved(config.recognizer, config)
    with recognizer.saving(Author(config.by)):
        yield recognizer
        promised = recognizer.calibrate()
    say(promised)


def relabel(config: Relabel) -> None:
    with _correcting(config) as recognizer:
        known = recognizer.labels
        example = recognizer.find(config.image)[0]
        label = recognizer.relabel(example, config.label, by=config.by, exact_names=config.exact_names)
    say(f"Moved {example.name} from {example.label!r} to {'' if label in known else 'the new class '}{label!r}.")


def remove(config: Remove) -> None:
    with _correcting(config) as recognizer:
        removed = recognizer.remove(config.images)
    for example in removed:
        say(f"Removed {example.name} from {example.label!r}.")


def merge(config: Merge) -> None:
    with _correcting(config) as recognizer:
        recognizer.merge(config.labels, config.into)
    size = len(recognizer.examples(config.into))
    say(f"{config.into!r} now has {size:,} images. Classes: {len(recognizer.labels):,}.")


def forget(config: Forget) -> None:
    with _correcting(config) as recognizer:
        for label in dict.fromkeys(config.labels):
            recognizer.forget(label)
    say(f"Forgot {', '.join(config.labels)}. Classes left: {len(recognizer.labels):,}.")


def undo(config: Undo) -> None:
    recognizer = open_saved(config.recognizer, config)
    undone = recognizer.undo(config.number, by=config.by).change
    if recognizer.labels:
        say(recognizer.predictor().promise())
    say(f"Undid change {undone.number} ({undone.what}).")
    say(f"To bring it back: {shlex.join(['pcoc', 'undo', config.recognizer, str(recognizer.history()[-1].number)])}")
