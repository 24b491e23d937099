"""What a calibration can and cannot promise, as a sentence for the user."""

from pipeline.errors import PcocError
from pipeline.heads.constants import FALSE_ALARMS
from pipeline.heads.decision import needed
from pipeline.model.network import ID_START
from pipeline.recognition.knowledge import Knowledge


def check_promised(knowledge: Knowledge, false_alarms: object) -> None:
    """Refuses a rate that was asked for, if there is too little to set its threshold by."""
    if isinstance(false_alarms, float) and not knowledge.inspector and knowledge.classifier.rule.cap is None:
        raise PcocError(promise(knowledge))


def promise(knowledge: Knowledge) -> str:
    if knowledge.inspector:
        return knowledge.threshold.promise()
    if knowledge.inspects:
        return "Inspection needs at least two good parts, and 20 or more work well. Until then whole images are judged."
    settings, fitted, separate = knowledge.settings, knowledge.calibration_in_use.fitted, len(knowledge.separate)
    rate, count = settings.false_alarms or FALSE_ALARMS, len(fitted.known.scores)
    if fitted.known.threshold(rate) is not None:
        basis = {"validation": "the model's validation tasks", "separate photos": f"{count:,} separate photos"}
        amount = "about" if settings.false_alarms else "at most about"
        caveat = " Fine-tuning saw those images, so expect more." if knowledge.finetuned and not separate else ""
        taught = knowledge.as_tensors
        if taught.trained_on and not separate and taught.support.unseen is None:
            seen = any(example.id[:ID_START] in taught.trained_on for example in knowledge.examples)
            caveat = " The model was trained on those images, so expect more." if seen else caveat
        return (
            f"Calibrated on {basis.get(fitted.basis, f'{count:,} left-out images')}: "
            f"{amount} {100 * rate:g}% of known-class images will be called new.{caveat}"
        )
    until = "an image is called new when p_novel is above 0.5, and p_novel is rough."
    if fitted.typical_new is not None:
        until = "the threshold aims to find at least half of the new images, with no promise on false alarms."
    sampled = count and not separate and (knowledge.as_tensors.support.units >= 0).sum() < len(knowledge.examples)
    if sampled or (count and fitted.basis == "validation"):
        return (
            f"{100 * rate:g}% false alarms needs {needed(rate):,} scores, and calibration is limited to {count:,}. "
            f"More images will not help, so ask for a higher rate. Until then {until}"
        )
    units = "groups" if settings.groups else "images"
    source = "separate photos of taught classes" if separate else f"images in classes of two or more {units}"
    hint = " For images like the model's own, calibrate on validation instead." if knowledge.trained else ""
    return (
        f"Too little to calibrate on: {100 * rate:g}% false alarms needs {needed(rate):,} {source} "
        f"(there are {count:,}). Until then {until}{hint}"
    )
