"""A model seen another way, named as in `hf:facebook/dinov2-small+turns+336px`."""

import re

from pipeline.errors import PcocError
from pipeline.model.network import Model, joined, measured_width

_VARIANT = re.compile(r"(.*?)((?:\+(?:middle|turns|\d{2,4}px))*)", re.DOTALL)


def split_variant(name: str) -> tuple[str, list[str]]:
    found = _VARIANT.fullmatch(name)
    assert found
    return found[1], found[2].split("+")[1:]


def _of_each_part(model: Model, changes: list[str]) -> Model:
    varied = joined([variant(part, changes) for part in model.parts()])
    varied.revise(framing_open=model.config.framing_open)
    varied.served = model.served
    if varied.config.width != model.config.width:
        return varied
    other = model.sharing_backbone()
    own = {name: getattr(varied.config, name) for name in ("parts", "framing", "average_turns")}
    other.revise(**own, validation_scores=[])
    return other


def variant(model: Model, changes: list[str]) -> Model:
    """It shares the backbone. Middle layers widen the features, so they come with a plain output layer."""
    config = model.config
    if changes and config.setting == "incremental":
        raise PcocError("An I-PCOC model's base classes are tied to the way in which it sees images.")
    if changes and config.parts:
        return _of_each_part(model, changes)
    sizes = [int(change.removesuffix("px")) for change in changes if change.endswith("px")]
    if sizes and not 16 <= sizes[-1] <= 1024:
        raise PcocError(f"A model's input is from 16 to 1,024 pixels, not {sizes[-1]}.")
    other = model.at_size(sizes[-1] if sizes else config.framing.size)
    if not changes:
        return other
    other.revise(
        average_turns=config.average_turns or "turns" in changes,
        middle_layers=config.middle_layers or "middle" in changes,
        validation_scores=[],
    )
    width = measured_width(other)
    if width == config.width:
        return other
    if sizes and not config.architecture:
        raise PcocError(f"The backbone {config.backbone} gives other features at {sizes[-1]} pixels.")
    wider = Model(other.config.model_copy(update={"width": width, "dim": width, "base_classes": []}), model.backbone)
    wider.served = other.served
    return wider
