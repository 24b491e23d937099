"""Writes a recogniser for other programs to run, or its labelled images for them to read."""

import tempfile
from pathlib import Path

from pipeline.commands.settings import Export
from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.guard import claim_folder, output_path
from pipeline.model.files import requirements
from pipeline.recognizer.api import Recognizer
from pipeline.reports.labelled import as_folders, as_parquet


def _as_onnx(recognizer: Recognizer, out: Path) -> None:
    from pipeline.reports.onnx import export_onnx, framings

    export_onnx(recognizer.knowledge.classifier, out)
    shapes = [f"(batch, {own.size}, {own.size}, 3)" for own in framings(recognizer.knowledge.model).values()]
    several = "" if len(shapes) == 1 else ": each image once for each backbone, framed as the metadata says"
    say(f"Wrote {out}. Its input is uint8 RGB of shape {' and '.join(shapes)}{several}.")


def _as_mlflow(recognizer: Recognizer, out: Path) -> None:
    from pipeline.runs.tracking import save_served_model

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as draft:
        recognizer.save_anonymous(Path(draft, "recognizer"))
        save_served_model(Path(draft, "recognizer"), Path(draft, "model"), requirements(recognizer.knowledge.model))
        Path(draft, "model").rename(out)
    say(f"Wrote {out}. Serve it with: mlflow models serve -m {out} --env-manager local")


def run(config: Export) -> None:
    out = output_path(config.out, "--out")
    claim_folder(out.parent, [out.name], "Remove it, or choose another --out.")
    recognizer = Recognizer.load(config.recognizer, device="cpu")
    if not recognizer.labels:
        raise PcocError(f"{config.recognizer} knows no classes yet. Run `pcoc teach` first.")
    format = config.format or {".onnx": "onnx", ".parquet": "parquet"}.get(out.suffix.lower(), "mlflow")
    if format in ("onnx", "mlflow") and recognizer.predictor().inspects:
        raise PcocError(
            "This export cannot carry the bank of good patches, and would let defects pass. "
            f"Copy the folder {config.recognizer} instead, and use `pcoc serve` or `Recognizer.load`."
        )
    writers = {"onnx": _as_onnx, "mlflow": _as_mlflow, "folders": as_folders, "parquet": as_parquet}
    writers[format](recognizer, out)
    if format in ("folders", "parquet"):
        say(f"Wrote the labelled images to {out}.")
