"""Writes a recogniser for other programs to run."""

import tempfile
from dataclasses import replace
from pathlib import Path

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.guard import claim_folder, output_path
from pipeline.model.files import requirements
from pipeline.recognition import files
from pipeline.recognition.examples import Examples
from pipeline.recognition.recognizer import Recognizer
from pipeline.stages.settings import Export


def run(config: Export) -> None:
    out = output_path(config.out, "--out")
    claim_folder(out.parent, [out.name], "Remove it, or choose another --out.")
    knowledge = Recognizer.load(config.recognizer, device="cpu").knowledge
    if not knowledge.labels:
        raise PcocError(f"{config.recognizer} knows no classes yet. Run `pcoc teach` first.")
    if (config.format or ("onnx" if out.suffix.lower() == ".onnx" else "mlflow")) == "onnx":
        from pipeline.recognition.export.onnx import export_onnx

        export_onnx(knowledge.classifier, out)
        size = knowledge.model.config.framing.size
        return say(f"Wrote {out}. Its input is uint8 RGB of shape (batch, {size}, {size}, 3).")
    from pipeline.runs import tracking

    out.parent.mkdir(parents=True, exist_ok=True)
    # It goes to other people, who need neither the pictures nor their paths.
    bare = Examples.of(replace(example, source=None) for example in knowledge.examples)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as draft:
        files.write(
            Path(draft, "recognizer"),
            replace(knowledge, examples=bare, separate=Examples(), calibration=knowledge.classifier.calibration),
            None,
        )
        tracking.save_served_model(Path(draft, "recognizer"), Path(draft, "model"), requirements(knowledge.model))
        Path(draft, "model").rename(out)
    say(f"Wrote {out}. Serve it with: mlflow models serve -m {out} --env-manager local")
