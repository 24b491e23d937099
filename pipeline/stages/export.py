"""Writes a recogniser for other programs to run, or its labelled images for them to read."""

import tempfile
from dataclasses import replace
from pathlib import Path

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.guard import claim_folder, output_path
from pipeline.model.files import requirements
from pipeline.recognition import files
from pipeline.recognition.examples import Examples
from pipeline.recognition.export.labelled import as_folders, as_parquet
from pipeline.recognition.recognizer import Recognizer
from pipeline.stages.settings import Export
from pipeline.storage import user_path


def run(config: Export) -> None:
    out = output_path(config.out, "--out")
    claim_folder(out.parent, [out.name], "Remove it, or choose another --out.")
    knowledge = Recognizer.load(config.recognizer, device="cpu").knowledge
    if not knowledge.labels:
        raise PcocError(f"{config.recognizer} knows no classes yet. Run `pcoc teach` first.")
    format = config.format or {".onnx": "onnx", ".parquet": "parquet"}.get(out.suffix.lower(), "mlflow")
    if format in ("folders", "parquet"):
        (as_folders if format == "folders" else as_parquet)(user_path(config.recognizer), knowledge, out)
        return say(f"Wrote the labelled images to {out}.")
    if knowledge.inspector:
        raise PcocError(
            "This export cannot carry the bank of good patches, and would let defects pass. "
            f"Copy the folder {config.recognizer} instead, and use `pcoc serve` or `Recognizer.load`."
        )
    if format == "onnx":
        from pipeline.recognition.export.onnx import export_onnx

        export_onnx(knowledge.classifier, out)
        size = knowledge.model.config.framing.size
        return say(f"Wrote {out}. Its input is uint8 RGB of shape (batch, {size}, {size}, 3).")
    from pipeline.runs import tracking

    out.parent.mkdir(parents=True, exist_ok=True)
    # It goes to other people, who need neither the pictures nor their paths.
    bare = Examples.of(replace(e, source=None, has_copy=False, confirmed_by=None) for e in knowledge.examples)
    private = {"separate": Examples(), "marks": {}, "spare": None, "calibration": knowledge.classifier.calibration}
    knowledge = replace(knowledge.with_settings(unlabelled_from="default"), examples=bare, **private)  # type: ignore[arg-type]
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as draft:
        files.write(Path(draft, "recognizer"), knowledge, None)
        tracking.save_served_model(Path(draft, "recognizer"), Path(draft, "model"), requirements(knowledge.model))
        Path(draft, "model").rename(out)
    say(f"Wrote {out}. Serve it with: mlflow models serve -m {out} --env-manager local")
