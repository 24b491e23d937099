"""How the commands open a recogniser, and change one in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from pipeline.console import say, some, warn
from pipeline.data.listing import Listing, labelled_images, listing_of
from pipeline.data.names import respellings, spelled
from pipeline.data.settings import ReadingSettings
from pipeline.data.sources.folders import Naming
from pipeline.data.store import is_store
from pipeline.errors import PcocError
from pipeline.model.files import with_head
from pipeline.model.network import Model, take_in
from pipeline.model.settings import FramingSettings, IntakeSettings
from pipeline.model.variants import split_variant, variant
from pipeline.recognition.folder import is_recognizer
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.recognizer import Recognizer
from pipeline.recognition.settings import InferenceSettings
from pipeline.runs.inputs import open_source
from pipeline.runs.models import open_model
from pipeline.storage import Location, user_path


def open_recognizer(
    name: str, settings: InferenceSettings, view: FramingSettings | None = None, head: str | None = None
) -> Recognizer:
    """A saved recogniser, or one with no classes yet from any model."""
    if not is_recognizer(user_path(name)):
        model = with_head(open_model(name, view), head)
        return Recognizer(
            Knowledge.blank(take_in(model, view) if isinstance(view, IntakeSettings) else model), None, settings
        )
    given = view.model_dump(include={*FramingSettings.model_fields, *IntakeSettings.model_fields}) if view else {}
    return Recognizer.load(name, head=head, **given, **settings.model_dump(include={*InferenceSettings.model_fields}))


def open_saved(name: str, settings: InferenceSettings | None = None) -> Recognizer:
    if not is_recognizer(user_path(name)):
        raise PcocError(f"{name} is not a saved recogniser. `pcoc teach` makes one.")
    return open_recognizer(name, settings or InferenceSettings(cache=False))


def other_model(name: str, present: Model, view: FramingSettings | None = None) -> Model:
    """Any model, or with a name such as `+turns` a variant of the present one. A hub backbone takes its head."""
    plain, changes = split_variant(name)
    if not plain:
        return variant(deepcopy(present), changes)
    model = open_model(name, view)
    if name.startswith("hf:"):
        model.served = deepcopy(present.served)
    return model


@contextmanager
def correcting(name: str) -> Iterator[Recognizer]:
    """Afterwards it is calibrated and saved, unless the correction was refused."""
    recognizer = open_saved(name)
    yield recognizer
    promise = recognizer.calibrate()
    recognizer.save(name)
    say(promise)


def labelled(name: str, settings: ReadingSettings, recognizer: Recognizer) -> Listing:
    """One folder a class, and the folders below it are its groups. Labels are spelled as the recogniser's are."""
    groups = getattr(settings, "groups", None)
    nested, grouped = getattr(settings, "taxonomy", None) == "folders", recognizer.knowledge.settings.groups
    naming = Naming(None if nested else 1, bool(grouped if groups is None else groups), set(recognizer.labels), nested)
    is_source = not is_store(Location.of(name))
    listing = listing_of(open_source(name, settings, naming)) if is_source else labelled_images(name, settings, naming)
    labels, known = listing.labels, recognizer.labels
    same = {label: spelled(label, known) for label in labels}
    if not getattr(settings, "exact_names", False) and (near := respellings(same.values(), known)):
        read = some([f"{label!r} as {name!r}" for label, name in near.items()])
        warn(f"Read {read}. If they are other classes, pass --exact-names.")
        same = {label: near.get(name, name) for label, name in same.items()}
    return listing.respelled(same)
