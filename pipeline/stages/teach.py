"""Teaches a source's classes, and calibrates."""

import os
from dataclasses import replace

from pipeline.console import say, some, warn
from pipeline.counting.taxonomy import listed_parents, nested_parents
from pipeline.data.listing import Listing, find_images, read_images
from pipeline.data.names import near_twins, respellings
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.recognition import files
from pipeline.recognition.catalogue import check_known, check_name
from pipeline.recognition.examples import Example
from pipeline.recognition.folder import is_recognizer
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.reading import as_example, readable
from pipeline.recognition.recognizer import Recognizer
from pipeline.runs.recognizers import labelled, open_recognizer
from pipeline.stages.settings import Teach
from pipeline.storage import user_path


def _examples(recognizer: Recognizer, listing: Listing, config: Teach) -> list[Example]:
    for label in listing.labels:
        check_name(label)
    found = readable(recognizer.embed(listing), len(listing))
    keeping = recognizer.knowledge.expecting_good(config.good)
    examples = (as_example(image, one, keeping, config.thumbnails) for image, one in found)
    return [replace(example, confirmed_by=example.confirmed_by or config.by) for example in examples]


def _tell(examples: list[Example], before: Knowledge, after: Knowledge) -> None:
    """What was new, what has moved, and what is in two classes."""
    learned = len(after.examples.by_key.keys() - before.examples.by_key.keys())
    known = len(examples) - learned
    say(f"Taught {learned:,} images" + (f"; {known:,} were known already." if known else "."))
    if before.labels and (new := [label for label in after.labels if label not in before.labels]):
        say(f"New classes: {some(new, 20)}.")
    now = {image: after.examples.by_id[image] for image in (after.examples.id_of(e.embedded) for e in examples)}
    moves = [
        f"Moved {example.source} from {old.label!r} to {example.label!r}."
        for image, held in now.items()
        for old in before.examples.by_id.get(image, ())
        if old.key not in after.examples.by_key
        for example in held
    ]
    for line in moves[:20] + [f"Moved {len(moves) - 20:,} more."] * (len(moves) > 20):
        say(line)
    if twins := [" and ".join(f"{e.source} ({e.label})" for e in held) for held in now.values() if len(held) > 1]:
        warn(f"The same image is in more than one class: {some(twins)}.")


def _known(names: list[str], labels: list[str]) -> list[str]:
    """As the classes are spelled."""
    found = [respellings([name], labels).get(name, name) for name in names if name]
    check_known(found, list(dict.fromkeys(labels)))
    return found


def _spelled(parents: dict[str, str | None], labels: list[str]) -> dict[str, str | None]:
    same = respellings(filter(None, [*parents, *parents.values()]), labels)
    found = {same.get(name, name): parent and same.get(parent, parent) for name, parent in parents.items()}
    for note in near_twins({*found, *filter(None, found.values())}):
        warn(note)
    return found


def _target(config: Teach) -> os.PathLike[str]:
    source = user_path(config.model)
    if config.out is None and not is_recognizer(source):
        raise PcocError("--out is required, unless MODEL is a recogniser to add to.")
    out = output_path(config.out, "--out") if config.out else source
    files.check_target(out)
    if is_recognizer(out) and out.resolve() != source.resolve():
        raise PcocError(
            f"{out} is a recogniser already. Add to it with `pcoc teach {out} {config.source or 'SOURCE'}`, "
            f"move it to this model with `pcoc switch {out} {config.model}`, or choose another --out."
        )
    if config.source is None and not is_recognizer(source) and not config.unlabelled:
        raise PcocError("Name a SOURCE of labelled images to teach.")
    return out


def run(config: Teach) -> None:
    out, unlabelled = _target(config), find_images([config.unlabelled]) if config.unlabelled else []
    parents = listed_parents(user_path(config.taxonomy)) if config.taxonomy and config.taxonomy != "folders" else {}
    recognizer = open_recognizer(config.model, config, config, config.head)
    recognizer.update(lambda knowledge: knowledge.with_settings(copies=config.copies, groups=config.groups))
    model, was_open = recognizer.knowledge.model, recognizer.knowledge.model.config.framing_open
    listing, separate = (name and labelled(name, config, recognizer) for name in (config.source, config.calibrate_with))
    labels = [*recognizer.labels, *(listing.labels if isinstance(listing, Listing) else ())]
    parents = _spelled(parents, labels) if parents else nested_parents(labels if config.taxonomy else ())
    goods, junk = (
        _known(config.good, labels),
        _known(config.junk or [], [*labels, *filter(None, parents.values()), *recognizer.knowledge.classes.ids]),
    )
    if config.escape_rate and not (goods or recognizer.knowledge.inspects):
        raise PcocError("--escape-rate is for an inspection. Name the class of good parts with --good.")
    if isinstance(listing, Listing):
        examples = _examples(recognizer, listing, config)
        if was_open:
            say(f"Framing: {model.config.framing.mode}, chosen from the images. --framing sets it.")
        _tell(examples, recognizer.update(lambda knowledge: knowledge.taught(examples)), recognizer.knowledge)
    if config.good:
        recognizer.update(lambda knowledge: knowledge.with_roles("good", goods))
    recognizer.set_taxonomy(parents, None if config.junk is None else junk)
    if config.taxonomy:
        placed = [label for label in recognizer.labels if label in recognizer.knowledge.classes.lineages]
        say(f"{len(placed):,} of {len(recognizer.labels):,} classes have a parent.")
    if config.unlabelled:
        embedded = [found for _, found in readable(recognizer.embed(read_images(unlabelled)), len(unlabelled))]
        folder = os.path.abspath(user_path(config.unlabelled))
        recognizer.update(lambda knowledge: knowledge.with_settings(unlabelled_from=folder).with_unlabelled(embedded))
        say(f"Learned how images vary from {len(embedded):,} unlabelled ones.")
    if isinstance(separate, Listing):
        photos = _examples(recognizer, separate, config)
        recognizer.update(lambda knowledge: knowledge.with_separate(photos))
    if config.finetune:
        recognizer.finetune(config.finetune_steps, config.finetune_lr)
    say(
        recognizer.calibrate(
            config.false_alarms, config.novel_rate, config.groups, config.calibrate_on, config.escape_rate
        )
    )
    recognizer.save(out, join=True)
    say(f"Saved {out}. Classes ({len(recognizer.labels):,}): {some(recognizer.labels, 12)}")
