"""Teaches a source's classes, and calibrates."""

import os
from pathlib import Path

from pipeline.commands.opening import list_for, open_recognizer
from pipeline.commands.settings import Teach
from pipeline.console import say, some, warn
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.knowledge.catalogue import check_known
from pipeline.knowledge.embedding import readable
from pipeline.knowledge.settings import CalibrationSettings, PictureSettings
from pipeline.knowledge.state import Knowledge
from pipeline.locations import user_path
from pipeline.recognizer.storage.folder import check_target, is_recognizer
from pipeline.recognizer.teach import EmbeddedItems, Lesson, check_teachable_by_names
from pipeline.sources.listing import Listing, list_images
from pipeline.sources.name_lists import as_described
from pipeline.sources.names import class_names, near_twins
from pipeline.sources.parents import listed_parents, nested_parents

MOVES_SHOWN = 20


def _target(config: Teach) -> Path:
    model = user_path(config.model)
    if config.out is None and not is_recognizer(model):
        raise PcocError("--out is required, unless MODEL is a recogniser to add to.")
    out = output_path(config.out, "--out") if config.out else model
    check_target(out)
    if is_recognizer(out) and out.resolve() != model.resolve():
        raise PcocError(
            f"{out} is a recogniser already. Add to it with `pcoc teach {out} {config.source or 'SOURCE'}`, "
            f"move it to this model with `pcoc switch {out} {config.model}`, or choose another --out."
        )
    if config.source is None and not is_recognizer(model) and not (config.unlabelled or config.names):
        raise PcocError("Name a SOURCE of labelled images to teach, or a list of --names.")
    return out


def _parents(config: Teach, labels: list[str]) -> dict[str, str | None]:
    if config.taxonomy == "folders":
        return nested_parents(labels)
    parents = listed_parents(user_path(config.taxonomy), labels) if config.taxonomy else {}
    for note in near_twins(set(class_names(filter(None, [*parents, *parents.values()]), labels).values())):
        warn(note)
    return parents


def _named(given: list[str] | None, known: list[str]) -> list[str] | None:
    """The classes that a flag names. A misspelt one is refused before any image is embedded."""
    if given is None:
        return None
    names = list(class_names(filter(None, given), known).values())
    check_known(names, list(dict.fromkeys(known)))
    return names


def _tell(lesson: Lesson, first: bool) -> None:
    known = len(lesson.ids) - lesson.learned
    say(f"Taught {lesson.learned:,} images" + (f"; {known:,} were known already." if known else "."))
    if lesson.new_classes and not first:
        say(f"New classes: {some(lesson.new_classes, 20)}.")
    for move in lesson.moved[:MOVES_SHOWN]:
        say(f"Moved {move.example.name} from {move.left!r} to {move.example.label!r}.")
    if len(lesson.moved) > MOVES_SHOWN:
        say(f"Moved {len(lesson.moved) - MOVES_SHOWN:,} more.")
    if lesson.moved:
        say("If that was a mistake, `pcoc undo` takes this lesson back.")
    for note in lesson.notes:
        warn(note)


def _tell_of_names(lesson: Lesson, count: int, now: Knowledge) -> None:
    say(f"Taught {count:,} names.")
    if len(now.examples) and now.only_named:
        say(f"Classes with a name and no image: {some(now.only_named, 20)}.")
    if unnamed := [label for label in now.labels if label not in now.classes.words]:
        say(f"Classes that are not in the list, and go by their images alone: {some(unnamed, 20)}.")
    for note in lesson.notes:
        warn(note)


def run(config: Teach) -> None:
    out = _target(config)
    unlabelled = list_images([config.unlabelled]) if config.unlabelled else None
    names = as_described(config.names) if config.names else {}
    recognizer = open_recognizer(config.model, config)
    if names:
        check_teachable_by_names(recognizer.knowledge, config.good)
    recognizer.configure(**config.given(CalibrationSettings), **config.given(PictureSettings))
    nested = config.taxonomy == "folders"
    listing = list_for(recognizer, config.source, config, nested) if config.source else Listing([])
    separate = list_for(recognizer, config.calibrate_with, config, nested) if config.calibrate_with else None

    before = recognizer.knowledge
    labels = [*before.labels, *class_names(listing.labels, before.labels, config.exact_names).values()]
    labels += class_names(names, labels, config.exact_names).values()
    parents = _parents(config, labels)
    good = _named(config.good, labels)
    junk = _named(config.junk, [*labels, *filter(None, parents.values()), *before.classes.ids])
    if config.escape_rate and not (good or before.inspects):
        raise PcocError("--escape-rate is for an inspection. Name the class of good parts with --good.")

    def embedded(images: Listing) -> EmbeddedItems:
        return readable(recognizer.embed(images), len(images)) if len(images) else ()

    earlier = before.model.config
    lesson = recognizer.teach_embedded(embedded(listing), config.by, good, config.exact_names)
    if config.source:
        intake = before.model.config.intake
        if intake and intake.levels and intake != earlier.intake:
            black, white = intake.levels
            say(f"Levels: {black:g} is black and {white:g} is white, chosen from the images. --levels sets them.")
        if earlier.framing_open:
            say(f"Framing: {before.model.config.framing.mode}, chosen from the images. --framing sets it.")
        _tell(lesson, first=not before.labels)
    if config.unlabelled and unlabelled:
        images = [found for _, found in embedded(unlabelled)]
        recognizer.learn_variation(images, os.path.abspath(user_path(config.unlabelled)))
        say(f"Learned how images vary from {len(images):,} unlabelled ones.")
    if names:  # After the images, which choose the framing.
        named = recognizer.teach_names(names, by=config.by, exact_names=config.exact_names)
        _tell_of_names(named, len(names), recognizer.knowledge)
    recognizer.set_taxonomy(parents, junk)
    if config.taxonomy:
        placed = recognizer.knowledge.classes.lineages.keys() & recognizer.labels
        say(f"{len(placed):,} of {len(recognizer.labels):,} classes have a parent.")
    if separate:
        for note in recognizer.teach_embedded(
            embedded(separate), config.by, None, config.exact_names, "separate"
        ).notes:
            warn(note)
    if config.finetune:
        recognizer.finetune(config.finetune_steps, config.finetune_lr)
    say(recognizer.calibrate())
    for warning in recognizer.predictor().warnings():
        warn(warning)
    recognizer.save(out, by=config.by, join=True)
    say(f"Saved {out}. Classes ({len(recognizer.labels):,}): {some(recognizer.labels, 12)}")
