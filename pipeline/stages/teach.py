"""Teaches a source's classes, and calibrates."""

from collections import defaultdict
from dataclasses import replace

from pipeline.console import say, some, warn
from pipeline.data.listing import Listing, image_files, labelled_images, read_files
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.recognition import files
from pipeline.recognition.examples import Example, Examples, check_name
from pipeline.recognition.reading import as_example, readable, source_of
from pipeline.recognition.recognizer import Recognizer
from pipeline.runs.recognizers import naming, open_recognizer
from pipeline.stages.settings import Teach
from pipeline.storage import user_path


def _examples(recognizer: Recognizer, listing: Listing, thumbnails: bool) -> list[Example]:
    for label in {label for part in listing.parts for label in part.labels if label}:
        check_name(label)
    return [
        as_example(image, found, source_of(image), thumbnails)
        for image, found in readable(recognizer.embed(listing), len(listing))
    ]


def _tell(examples: list[Example], before: Examples) -> None:
    """What was new, what has moved, and what is in two classes."""
    earlier, now = defaultdict[str, list[str]](list), defaultdict[str, dict[str, str | None]](dict)
    for example in before:
        earlier[example.id].append(example.label)
    for example in examples:
        now[example.id][example.label] = example.source
    learned = len({example.key for example in examples} - before.by_key.keys())
    known = len(examples) - learned
    say(f"Taught {learned:,} images" + (f"; {known:,} were known already." if known else "."))
    moves = [
        f"Moved {source} from {old!r} to {label!r}."
        for image, labels in now.items()
        for old in earlier[image]
        if old not in labels
        for label, source in labels.items()
    ]
    for line in moves[:20] + [f"Moved {len(moves) - 20:,} more."] * (len(moves) > 20):
        say(line)
    if twins := [" and ".join(f"{s} ({label})" for label, s in held.items()) for held in now.values() if len(held) > 1]:
        warn(f"The same image is in more than one class: {some(twins)}.")


def run(config: Teach) -> None:
    source = user_path(config.model)
    if config.out is None and not files.is_recognizer(source):
        raise PcocError("--out is required, unless MODEL is a recogniser to add to.")
    out = output_path(config.out, "--out") if config.out else source
    files.check_target(out)
    if files.is_recognizer(out) and out.resolve() != source.resolve():
        raise PcocError(
            f"{out} is a recogniser already. Add to it with `pcoc teach {out} {config.source}`, "
            "or choose another --out."
        )
    unlabelled = image_files([config.unlabelled]) if config.unlabelled else []
    recognizer = open_recognizer(config.model, config, config)
    model, read = recognizer.knowledge.model, naming(recognizer, config.groups)
    listing, was_open = labelled_images(config.source, config, read), model.config.framing_open
    separate = labelled_images(config.calibrate_with, config, read) if config.calibrate_with else None
    examples = _examples(recognizer, listing, config.thumbnails)
    if was_open:
        say(f"Framing: {model.config.framing.mode}, chosen from the images. --framing sets it.")
    _tell(examples, recognizer.update(lambda knowledge: knowledge.taught(examples)).examples)
    if unlabelled:
        embedded = [found for _, found in readable(recognizer.embed(read_files(unlabelled)), len(unlabelled))]
        recognizer.update(lambda knowledge: knowledge.with_unlabelled(embedded))
        say(f"Learned how images vary from {len(embedded):,} unlabelled ones.")
    if separate:
        photos = Examples.of(_examples(recognizer, separate, thumbnails=False))
        recognizer.update(lambda knowledge: replace(knowledge, separate=photos))
    if config.finetune:
        recognizer.finetune(config.finetune_steps, config.finetune_lr)
    say(recognizer.calibrate(config.false_alarms, config.novel_rate, config.groups, config.calibrate_on))
    recognizer.save(out, join=True)
    say(f"Saved {out}. Classes ({len(recognizer.labels):,}): {some(recognizer.labels, 12)}")
