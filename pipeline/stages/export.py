"""Writes a recogniser for other programs to run."""

import tempfile
from pathlib import Path

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.model.files import requirements
from pipeline.recognition.memory import Memory
from pipeline.stages.settings import Export


def run(config: Export) -> None:
    out = Path(config.out).expanduser()
    if out.exists():
        raise PcocError(f"{out} is there already. Remove it, or choose another --out.")
    memory = Memory.load(config.recognizer)
    if not memory.labels:
        raise PcocError(f"{config.recognizer} knows no classes yet. Run `pcoc teach` first.")
    if (config.format or ("onnx" if out.suffix.lower() == ".onnx" else "mlflow")) == "onnx":
        from pipeline.recognition.export.onnx import export_onnx

        export_onnx(memory, out)
        size = memory.model.config.framing.size
        return say(f"Wrote {out}. Its input is uint8 RGB of shape (batch, {size}, {size}, 3).")
    from pipeline.runs import tracking

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as draft:
        memory.save(Path(draft, "recognizer"))
        tracking.save_served_model(
            Path(draft, "recognizer"),
            Path(draft, "model"),
            requirements(memory.model),
        )
        Path(draft, "model").rename(out)
    say(f"Wrote {out}. Serve it with: mlflow models serve -m {out} --env-manager local")
