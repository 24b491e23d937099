"""Turns the commands' arguments into a recogniser, and into the labelled images to show it."""

from pipeline.knowledge.state import Knowledge
from pipeline.locations import user_path
from pipeline.model.files import with_head
from pipeline.model.network import take_in
from pipeline.model.settings import FramingSettings, InferenceSettings, IntakeSettings, ServedSettings
from pipeline.recognizer.api import Recognizer
from pipeline.recognizer.index import saved_folder
from pipeline.recognizer.storage.folder import is_recognizer
from pipeline.runs.models import find_model
from pipeline.schema import Settings
from pipeline.sources.folders import Naming
from pipeline.sources.listing import Listing, list_labelled
from pipeline.sources.settings import ReadingSettings


def open_recognizer(name: str, config: Settings) -> Recognizer:
    """A saved recogniser, or one with no classes yet from any model. It takes those of the flags that concern it."""
    inference = InferenceSettings(**config.given(InferenceSettings))
    view = FramingSettings(**config.given(FramingSettings))
    intake = IntakeSettings(**config.given(IntakeSettings))
    head = ServedSettings(**config.given(ServedSettings)).head
    if is_recognizer(user_path(name)):
        return Recognizer.load(name, head=head, **dict(inference), **dict(view), **dict(intake))
    model = with_head(take_in(find_model(name, view), intake), head)
    return Recognizer.knowing(Knowledge.blank(model), inference)


def open_saved(name: str, config: Settings) -> Recognizer:
    saved_folder(name)
    return open_recognizer(name, config)


def list_for(recognizer: Recognizer, name: str, settings: ReadingSettings, nested: bool = False) -> Listing:
    """One folder a class, and the folders below it are its groups. With `nested`, the whole path names the class."""
    grouped = bool(recognizer.knowledge.settings.groups)
    return list_labelled(name, settings, Naming(None if nested else 1, grouped, set(recognizer.labels), nested))
