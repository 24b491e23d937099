"""Names images' classes."""

import json
import sys
from pathlib import Path

from pipeline.console import table, warn
from pipeline.errors import PcocError
from pipeline.recognition.export.report import Row, as_csv, write_page
from pipeline.recognition.memory import Memory
from pipeline.recognition.reading import batched, images_under, readable
from pipeline.recognition.recognizer import Recognizer
from pipeline.stages.settings import Predict


def predict_files(memory: Memory, paths: list[Path]) -> tuple[list[Row], int]:
    """A row for each readable file, and how many of them the recogniser was taught."""
    taught = {content for _, content in memory.examples}
    rows, seen = [], 0
    for batch in batched(readable(paths, memory.model.config.framing)):
        seen += sum(image.hash in taught for _, image in batch)
        for (path, _), found in zip(batch, Recognizer(memory).predict(image for _, image in batch), strict=True):
            nearest = max(found.probabilities.items(), key=lambda item: item[1], default=(None, 0.0))
            rows.append(Row(path, found.label, found.p_novel, *nearest))
    return rows, seen


def run(config: Predict) -> None:
    given = [Path(path).expanduser() for path in config.paths]
    paths = [image for path in given for image in (images_under(path) if path.is_dir() else [path])]
    if config.report and Path(config.report).suffix.lower() not in (".html", ".htm"):
        raise PcocError(f"--report must name an .html file, not {config.report}.")
    memory = Memory.load(config.recognizer)
    memory.settings = memory.revised(false_alarms=config.false_alarms, novel_rate=config.novel_rate)
    if not memory.labels:
        warn(f"{config.recognizer} knows no classes yet, so every image is new. Run `pcoc teach` first.")
    elif config.false_alarms and memory.threshold() is None:
        raise PcocError(memory.standing(""))
    rows, _ = predict_files(memory, paths)
    if config.format == "json":
        print(json.dumps([{"path": str(r.path), "label": r.label, "p_novel": r.p_novel} for r in rows], indent=1))
    elif config.format == "csv":
        sys.stdout.write(as_csv(rows))
    else:
        cells = [[str(r.path), "NEW" if r.label is None else "known", r.label or "", f"{r.p_novel:.3f}"] for r in rows]
        table(["path", "result", "label", "p_novel"], cells)
    if config.report:
        write_page(rows, Path(config.recognizer).name, Path(config.report))
        warn(f"Wrote {config.report}")
