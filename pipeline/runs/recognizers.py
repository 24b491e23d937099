"""How the commands open a recogniser, and change one in place."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.console import say
from pipeline.data.sources.folders import Naming
from pipeline.errors import PcocError
from pipeline.model.settings import FramingSettings
from pipeline.recognition import files
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.recognizer import Recognizer
from pipeline.recognition.settings import InferenceSettings
from pipeline.runs.models import open_model
from pipeline.storage import user_path


def open_recognizer(name: str, settings: InferenceSettings, view: FramingSettings | None = None) -> Recognizer:
    """A saved recogniser, or one with no classes yet from any model."""
    if not files.is_recognizer(user_path(name)):
        return Recognizer(Knowledge.blank(open_model(name, view)), None, settings)
    given = view.model_dump(include={*FramingSettings.model_fields}) if view else {}
    return Recognizer.load(name, **given, **settings.model_dump(include={*InferenceSettings.model_fields}))


def open_saved(name: str) -> Recognizer:
    if not files.is_recognizer(user_path(name)):
        raise PcocError(f"{name} is not a saved recogniser. `pcoc teach` makes one.")
    return Recognizer.load(name)


@contextmanager
def correcting(name: str) -> Iterator[Recognizer]:
    """Afterwards it is calibrated and saved, unless the correction was refused."""
    recognizer = open_saved(name)
    yield recognizer
    promise = recognizer.calibrate()
    recognizer.save(name)
    say(promise)


def naming(recognizer: Recognizer, groups: bool | None = None) -> Naming:
    """One folder a class, and the folders below it are its groups."""
    return Naming(1, bool(recognizer.knowledge.settings.groups if groups is None else groups), set(recognizer.labels))
