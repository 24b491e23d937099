"""What a calibration can and cannot promise, as sentences for the user."""

from collections.abc import Iterator

import numpy as np

from pipeline.console import some
from pipeline.heads.constants import FALSE_ALARMS, FENCE, SHAKY
from pipeline.heads.thresholds import KnownScores, needed
from pipeline.knowledge.state import Knowledge
from pipeline.model.network import ID_START


def _by_class(known: KnownScores, labels: list[str], rate: float, thresholds: np.ndarray) -> Iterator[str]:
    """The classes for which the rate may not hold."""
    from scipy.special import bdtrc

    names = np.array(labels, object)
    sizes = known.sizes(len(labels))
    alarms = known.above(thresholds)
    small = (sizes > 0) & (sizes < needed(rate))
    if small.all():
        yield "That is a mean over the classes, and one that varies more than the others has more."
    elif small.any():
        yield f"It may be more in a class of under {needed(rate):,} scored images: {some(names[small].tolist())}."
    by_chance = bdtrc(alarms - 1, sizes, rate) * small.sum()  # That any small class has so many false alarms.
    shaky = np.flatnonzero(small & (by_chance < SHAKY))
    more = [f"{labels[k]} ({alarms[k]} of its {sizes[k]} were)" for k in shaky]
    more += [f"{name} (no image to score)" for name in names[sizes == 0]]
    if more:
        yield f"Expect more in {some(more)}."


def _set_by_odd_image(known: KnownScores, labels: list[str], threshold: float) -> Iterator[str]:
    low, high = np.quantile(known.scores, [0.25, 0.75])
    odd = [k for k, score in zip(known.labels, known.scores, strict=True) if score >= threshold and k >= 0]
    if odd and threshold > max(0, high + FENCE * (high - low)):
        yield (
            f"An odd image of {labels[odd[0]]} sets the threshold, so few new images will be found. "
            "`pcoc check` looks for wrong labels."
        )


def _flattered(knowledge: Knowledge) -> bool:
    """Whether the scored images are ones that the encoder was trained on."""
    taught = knowledge.as_tensors
    if len(knowledge.separate) or not taught.trained_on or taught.support.unseen is not None:
        return False
    return any(example.id[:ID_START] in taught.trained_on for example in knowledge.examples)


def _calibrated(knowledge: Knowledge, rate: float, thresholds: np.ndarray) -> Iterator[str]:
    known = knowledge.known_scores
    basis = knowledge.calibration_in_use.basis
    if basis == "validation":
        yield f"Calibrated on the model's validation tasks, where {100 * rate:g}% of known-class images are called new."
        yield "Your own classes may have more."
        return
    images = f"{len(known.scores):,} {'separate photos' if basis == 'separate photos' else 'left-out images'}"
    if _flattered(knowledge):
        yield f"Calibrated on {images}, of which {100 * rate:g}% are called new."
        yield "The model was trained on those images, so expect more."
        return
    yield f"Calibrated on {images}: at most about {100 * rate:g}% of known-class images will be called new."
    if known.labels:
        names = list(map(repr, knowledge.labels))  # In quotes, by which `index.rename` finds them.
        yield from _by_class(known, names, rate, thresholds)
        yield from _set_by_odd_image(known, names, thresholds.min())


def _too_little(knowledge: Knowledge, rate: float) -> str:
    calibration = knowledge.calibration_in_use
    separate = len(knowledge.separate)
    count = len(calibration.known.scores)
    until = "an image is called new when p_novel is above 0.5, and p_novel is rough."
    if calibration.typical_new is not None:
        until = "the threshold aims to find about half of the new images, with no promise on false alarms."
    sampled = count and not separate and (knowledge.as_tensors.support.units >= 0).sum() < len(knowledge.examples)
    if sampled or (count and calibration.basis == "validation"):
        return (
            f"{100 * rate:g}% false alarms needs {needed(rate):,} scores, and calibration is limited to {count:,}. "
            f"More images will not help, so ask for a higher rate. Until then {until}"
        )
    units = "bursts" if any(example.burst for example in knowledge.examples) else "images"
    units = "groups" if knowledge.settings.groups else units
    source = "separate photos of taught classes" if separate else f"images in classes of two or more {units}"
    hint = " For images like the model's own, calibrate on validation instead." if knowledge.trained else ""
    if units == "bursts":
        hint += " If photos that were taken within seconds show different things, teach afresh with --no-bursts."
    return (
        f"Too little to calibrate on: {100 * rate:g}% false alarms needs {needed(rate):,} {source} "
        f"(there are {count:,}). Until then {until}{hint}"
    )


def promise(knowledge: Knowledge) -> str:
    if knowledge.inspects:
        return "Inspection needs at least two good parts, and 20 or more work well. Until then whole images are judged."
    if knowledge.only_named and not (len(knowledge.examples) or len(knowledge.separate)):
        return (
            "With names and no images there is nothing to calibrate on, so no rate of false alarms is promised. "
            "Each label is a guess, and p_novel is rough. Confirm some images, and they take over."
        )
    rate = knowledge.settings.false_alarms or FALSE_ALARMS
    thresholds = knowledge.known_scores.by_class(rate, len(knowledge.labels))
    return _too_little(knowledge, rate) if thresholds is None else " ".join(_calibrated(knowledge, rate, thresholds))
