"""Teaches a folder of classes, and calibrates."""

from collections import defaultdict
from pathlib import Path

from pipeline.console import say, some, warn
from pipeline.errors import PcocError
from pipeline.recognition import files
from pipeline.recognition.memory import Memory
from pipeline.recognition.reading import batched, labelled_folder, readable
from pipeline.recognition.recognizer import Recognizer
from pipeline.stages.settings import Teach


def _start(name: str) -> Memory:
    if name.startswith("hf:") or Path(name).expanduser().exists() or files.is_recognizer(Path(name)):
        return Memory.load(name)
    from pipeline.runs.models import open_model  # Only a run's name needs MLflow.

    return Memory(open_model(name))


def run(config: Teach) -> None:
    source = Path(config.model).expanduser()
    if config.out is None and not files.is_recognizer(source):
        raise PcocError("--out is required, unless MODEL is a recogniser to add to.")
    out = Path(config.out).expanduser() if config.out else source
    files.check_target(out)
    if files.is_recognizer(out) and out.resolve() != source.resolve():
        raise PcocError(
            f"{out} is a recogniser already. Add to it with `pcoc teach {out} {config.folder}`, "
            "or choose another --out."
        )
    images = labelled_folder(Path(config.folder).expanduser())
    memory = _start(config.model)
    recognizer = Recognizer(memory)
    read = learned = 0
    for batch in batched(readable(list(images), memory.model.config.framing)):
        labels, groups = zip(*(images[path] for path, _ in batch), strict=True)
        learned += recognizer.teach([image for _, image in batch], labels, groups)
        read += len(batch)
    say(f"Taught {learned:,} images" + (f"; {read - learned:,} were known already." if read > learned else "."))
    classes = defaultdict(list)
    for label, content in memory.examples:
        classes[content].append(label)
    if twins := [" and ".join(labels) for labels in classes.values() if len(labels) > 1]:
        warn(f"The same image is in more than one class: {some(twins)}.")
    if config.finetune:
        recognizer.finetune(config.finetune_steps, config.finetune_lr)
    say(recognizer.calibrate(config.false_alarms, config.novel_rate, config.groups, config.calibrate_on))
    recognizer.save(out)
    say(f"Saved {out}. Classes ({len(recognizer.labels):,}): {some(recognizer.labels, 12)}")
