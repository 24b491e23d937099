"""A recogniser at scale, after embedding: `discover`, `count` and visits in bulk, and 100,000 taught images."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from sklearn.metrics import adjusted_rand_score

from benchmarks.generated import (
    DINO,
    TAUGHT,
    WIDTH,
    cheap_recognizer,
    features,
    long_tail,
    taught_on_tiles,
    tiles,
    vectors,
    write_photos,
)
from benchmarks.harness import scratch_home, seconds
from pipeline import Recognizer, cli
from pipeline.bulk.layout import part_name
from pipeline.bulk.pieces import PIECE
from pipeline.console import say
from pipeline.heads.constants import NEIGHBOURS, PART
from pipeline.heads.neighbours import nearest
from pipeline.knowledge.examples import Example
from pipeline.model.settings import InferenceSettings

SAMPLE = 5000


def _teach(recognizer: Recognizer, labels: np.ndarray) -> Recognizer:
    examples = [Example(str(k), e.hash, e.features) for k, e in zip(labels, features(labels, 1), strict=True)]
    return Recognizer.knowing(recognizer.knowledge.taught(examples).calibrated(), InferenceSettings(cache=False))


def _write_bulk(saved: Path, out: Path, labels: np.ndarray, embeddings: bool, times: list[str] | None = None) -> None:
    """One real piece, and then as many like it as there are `labels`."""
    inbox = Path(tempfile.mkdtemp(dir=out.parent))
    for i, image in enumerate(tiles(long_tail(PIECE), 2)):
        image.save(inbox / f"{i}.png")
    cli.run(
        [
            "predict-bulk",
            str(saved),
            str(inbox),
            "--out",
            str(out),
            "--no-ray",
            *(["--embeddings"] if embeddings else []),
        ]
    )
    piece = pq.read_table(out / part_name(0))
    z = vectors(labels, 2) if embeddings else None
    for number, start in enumerate(range(0, len(labels), PIECE)):
        rows = range(len(labels))[start : start + PIECE]
        forms = {"path": "/survey/{1}/{0}.jpg", "id": "{0:032x}", "sample": "{1}"}
        own = {name: [form.format(row, row // SAMPLE) for row in rows] for name, form in forms.items()}
        if times:
            own |= {"time": times[start : start + PIECE], "camera": own["sample"]}
        if z is not None:
            own["embedding"] = pa.FixedSizeListArray.from_arrays(z[rows].ravel(), WIDTH).cast(pa.list_(pa.float32()))
        columns = [own.get(name, piece[name][: len(rows)]) for name in piece.column_names]
        pq.write_table(pa.table(columns, piece.schema), out / part_name(number), use_dictionary=False)


def _measured(result: Path, *arguments: object) -> str:
    began = time.perf_counter()
    with result.open("w") as file:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=file)
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak = int(status[0]) if status else peak
            time.sleep(0.2)
    assert process.returncode == 0
    return f"{time.perf_counter() - began:.0f} s and {peak / 2**20:.1f} GiB"


def bulk(scratch: Path, name: str, sizes: list[int]) -> None:
    # `count` reads the answers about the real piece, so that needs classes that it resembles.
    recognizer = _teach(cheap_recognizer(), TAUGHT) if name == "discover" else taught_on_tiles()
    saved = scratch / "recognizer"
    recognizer.save(saved)
    for size in sizes:
        out = scratch / str(size)
        labels = long_tail(size)
        _write_bulk(saved, out, labels, name == "discover")
        taken = _measured(scratch / "result.csv", "-m", "pipeline", name, saved, out, "--format", "csv")
        say(f"{name} on {size:,} rows: {taken}.")
        if name == "discover":
            group = pyarrow.csv.read_csv(scratch / "result.csv")["group"].fill_null(0).to_numpy()
            new = ~np.isin(labels, TAUGHT)
            say(f"The new images' groups: an adjusted Rand index of {adjusted_rand_score(labels[new], group[new]):.3f}")


def _moments(size: int) -> list[str]:
    """Bursts of three frames, with a mean pause of 40 minutes."""
    pauses = np.where(np.arange(size) % 3, 1, np.random.default_rng(0).exponential(2400, size)).astype(int)
    since = pauses.cumsum()
    since -= since[np.arange(size) // SAMPLE * SAMPLE]
    return np.datetime_as_string(np.datetime64("2024-05-01T00:00:00") + since).tolist()


def visits(scratch: Path, sizes: list[int]) -> None:
    """From bulk predictions of a folder, whose bursts have yet to be found. Then the reading of a list of files."""
    saved = scratch / "recognizer"
    taught_on_tiles().save(saved)
    for size in sizes:
        out = scratch / str(size)
        times = _moments(size)
        _write_bulk(saved, out, long_tail(size), False, times)
        table = scratch / f"visits{size}.csv"
        taken = _measured(
            scratch / "result.csv", "-m", "pipeline", "count", saved, out, "--events", 30, "--visits", table
        )
        say(f"Visits of {size:,} rows, with their table: {taken}.")
        names = [f"{row // SAMPLE}/IMG_{row % SAMPLE:04}.JPG" for row in range(size)]
        for path in (scratch / f"survey{size}" / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        listed = scratch / f"survey{size}" / "list.csv"
        pyarrow.csv.write_csv(pa.table({"path": names, "time": times}), listed)
        code = "import sys; from pipeline.sources.listing import list_images; list_images(sys.argv[1:], strict=True)"
        say(f"A list of {size:,} files, read into bursts: {_measured(scratch / 'result.csv', '-c', code, listed)}.")


def recall() -> None:
    z = torch.from_numpy(vectors(long_tail(PART), 2))
    z = torch.nn.functional.normalize(z - z.mean(0))
    exact = (z[::50] @ z.T).topk(NEIGHBOURS + 1).indices[:, 1:]
    found = nearest(z, NEIGHBOURS)[1][::50]
    share = (found[..., None] == exact[:, None]).any(2).float().mean()
    say(f"Among {PART:,} images, the index finds {share:.1%} of the nearest neighbours.")


def one_more(scratch: Path) -> None:
    recognizer = _teach(Recognizer.load(DINO, framing="crop"), long_tail(100_000))
    recognizer.save(scratch / "r")
    opening = seconds(partial(Recognizer.load, scratch / "r"), 1)
    recognizer.teach(write_photos(scratch / "photos", 1), ["0"])
    before = psutil.Process().io_counters().write_chars
    saving = seconds(partial(recognizer.save, scratch / "r"), 1)
    written = psutil.Process().io_counters().write_chars - before
    say(f"One image more than 100,000 is saved in {saving:.2f} s, writing {written / 1000:.0f} kB.")
    say(f"Opening that recogniser takes {opening:.1f} s, and calibrating it {seconds(recognizer.calibrate, 1):.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["discover", "count", "visits", "taught"])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    with scratch_home() as scratch:
        if options.what == "taught":
            one_more(scratch)
        elif options.what == "visits":
            visits(scratch, options.rows)
        else:
            bulk(scratch, options.what, options.rows)
    if options.what == "discover":
        recall()


if __name__ == "__main__":
    main()
