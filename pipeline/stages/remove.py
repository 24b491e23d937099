"""Takes back taught images."""

from pipeline.console import say
from pipeline.runs.recognizers import correcting
from pipeline.stages.settings import Remove


def run(config: Remove) -> None:
    with correcting(config.recognizer) as recognizer:
        examples = {example.key: example for image in config.images for example in recognizer.find(image)}
        recognizer.update(lambda knowledge: knowledge.without(examples))
    for example in examples.values():
        say(f"Removed {example.source or example.id} from {example.label!r}.")
