"""Moves a recogniser to another model, or back."""

from pipeline.commands.opening import open_saved
from pipeline.commands.settings import Switch
from pipeline.console import say, warn
from pipeline.errors import MissingImages, PcocError
from pipeline.runs.models import other_model


def run(config: Switch) -> None:
    if config.back == (config.model is not None):
        raise PcocError("Name the MODEL to switch to, or else pass --back.")
    recognizer = open_saved(config.recognizer, config)
    model = other_model(config.model, recognizer.knowledge.model, config) if config.model else None
    try:
        recognizer.switch_to(model, config.leave_out_missing, config.by)
    except MissingImages as error:
        for name in error.names:
            warn(f"Missing: {name}")
        raise PcocError(
            f"{len(error.names):,} taught images cannot be found, so nothing was changed. Teach them again from where "
            "they are now, or pass --leave-out-missing."
        ) from None
    knowledge = recognizer.knowledge
    say(recognizer.predictor().promise())
    say(
        f"{config.recognizer} now uses {config.model or knowledge.model.config.backbone}, with "
        f"{len(knowledge.examples):,} images in {len(knowledge.labels):,} classes. --back returns to the model before."
    )
