"""Removes classes from a saved recogniser."""

import unicodedata
from pathlib import Path

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.recognition import files
from pipeline.recognition.recognizer import Recognizer
from pipeline.stages.settings import Forget


def run(config: Forget) -> None:
    if not files.is_recognizer(Path(config.recognizer).expanduser()):
        raise PcocError(f"{config.recognizer} is not a saved recogniser. `pcoc teach` makes one.")
    recognizer = Recognizer.load(config.recognizer)
    for label in dict.fromkeys(config.labels):
        recognizer.forget(label if label in recognizer.labels else unicodedata.normalize("NFC", label))
    say(recognizer.calibrate())
    recognizer.save(config.recognizer)
    say(f"Forgot {', '.join(config.labels)}. Classes left: {len(recognizer.labels):,}.")
