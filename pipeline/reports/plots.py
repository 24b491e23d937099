"""Pictures of an evaluation, a search or a store."""

import textwrap
import warnings
from pathlib import Path

import numpy as np
from cycler import cycler
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.console import printable
from pipeline.evaluation import curves
from pipeline.evaluation.metrics import ECE_BINS
from pipeline.evaluation.outcomes import Outcomes
from pipeline.guard import MARK
from pipeline.images.decoding import decode
from pipeline.images.framing import frame
from pipeline.schema import Framing

MIN_QUERIES = 30  # For a point on a curve.
_LINES = cycler(color=[*colormaps["tab10"].colors, "black", "gold", "navy", "lime", "indigo"])  # type: ignore[attr-defined]
CAPTION = 22  # Characters a line.


def _axes(title: str, x: str, y: str) -> Axes:
    axes = Figure((6, 4.8), layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.3)
    axes.set_prop_cycle(_LINES)
    return axes


def _save(axes: Axes, file: Path) -> None:
    axes.legend(fontsize="small", loc="lower right")
    axes.figure.savefig(file, dpi=120)  # type: ignore[union-attr]


@np.errstate(invalid="ignore")  # With nothing new, there is no curve.
def plot_roc(methods: dict[str, Outcomes], protocol: str, file: Path) -> None:
    axes = _axes(
        f"Finding novel classes: {protocol}, all tasks pooled",
        "share of known queries called novel",
        "share of novel queries found",
    )
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, outcomes in methods.items():
        weights = curves.weights(outcomes.novelty[outcomes.valid], outcomes.novel[outcomes.valid])
        axes.plot(
            *(np.r_[0, rate] for rate in curves.roc(*weights)),
            label=f"{name} ({curves.auroc(*weights):.3f})",
            lw=1.2,
        )
    _save(axes, file)


def _means(bins: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    counts = np.bincount(bins)
    kept = counts >= min(MIN_QUERIES, counts.max(initial=1))
    return [np.bincount(bins, value)[kept] / counts[kept] for value in values]


def plot_reliability(methods: dict[str, Outcomes], protocol: str, file: Path) -> None:
    top, novel = Figure((11, 4.8), layout="constrained").subplots(1, 2)
    top.set_prop_cycle(_LINES)
    novel.set_prop_cycle(_LINES)
    top.set(title=f"Reliability of the top label: {protocol}", xlabel="its probability", ylabel="share right")
    novel.set(title="Reliability of p_novel", xlabel="p_novel", ylabel="share that is novel")
    for name, found in methods.items():
        for axes, said, true in ((top, found.confidence, found.hit), (novel, found.p_novel, found.novel)):
            bins = np.minimum(said[found.valid] * ECE_BINS, ECE_BINS - 1).astype(int)
            axes.plot(*_means(bins, said[found.valid], true[found.valid]), ".-", label=name, lw=1.2)
    for axes in (top, novel):
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.grid(alpha=0.3)
    _save(top, file)


def plot_learning(methods: dict[str, Outcomes], protocol: str, file: Path) -> None:
    axes = _axes(f"Accuracy against examples seen: {protocol}", "examples of the query's class", "known_accuracy")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    for name, outcomes in methods.items():
        known = outcomes.valid & ~outcomes.novel
        examples = outcomes.examples[known]
        axes.plot(
            *_means(examples.round().astype(int), examples, outcomes.known_hit[known]),
            ".-",
            label=name,
            lw=1.2,
        )
    _save(axes, file)


def plot_escapes(good: np.ndarray, defective: np.ndarray, threshold: float, file: Path) -> None:
    title = f"Escapes against false alarms: {len(good):,} good and {len(defective):,} defective parts"
    axes = _axes(title, "good parts rejected (%)", "defects passed (%)")
    cuts = np.r_[threshold, -np.inf, np.sort(np.r_[good, defective])[:: 1 + (len(good) + len(defective)) // 2000]]
    rejected = 100 * (good > cuts[:, None]).mean(1)
    passed = 100 * (defective <= cuts[:, None]).mean(1)
    axes.plot(rejected[1:], passed[1:], label="every threshold")
    axes.plot(rejected[0], passed[0], "o", label=f"the present one: {rejected[0]:.1f}% and {passed[0]:.1f}%")
    axes.legend()
    file.parent.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(file, dpi=120, metadata={"Software": MARK})  # type: ignore[union-attr]


def plot_search(
    values: dict[str, np.ndarray],
    objective: str,
    scores: np.ndarray,
    allowed: np.ndarray,
    best: int,
    file: Path,
) -> None:
    """The objective against each searched value. Trial 0 is the model as it stood."""
    columns = min(3, len(values))
    figure = Figure((4 * columns, 3.4 * -(-len(values) // columns)), layout="constrained")
    for i, (name, value) in enumerate(values.items()):
        axes = figure.add_subplot(-(-len(values) // columns), columns, i + 1, xlabel=name, ylabel=objective)
        axes.scatter(value[allowed], scores[allowed], 12, label="trial")
        axes.scatter(value[~allowed], scores[~allowed], 12, "grey", marker="x", lw=0.7, label="costs too much accuracy")
        axes.scatter(value[0], scores[0], 70, "none", edgecolors="black", label="before")
        axes.scatter(value[best], scores[best], 130, "tab:red", marker="*", label="best")
        if name == "beta":
            axes.set_xscale("symlog")
        elif name not in ("alpha", "count_exponent") and value.max() > 6 * value.min():
            axes.set_xscale("log")
            axes.tick_params("x", which="minor", labelbottom=False)
        if objective == "nll" and scores.max() > 3 * scores.min() > 0:
            axes.set_yscale("log")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=min(4, 2 * columns))
    figure.savefig(file, dpi=110)


def contact_sheet(rows: list[list[tuple[bytes, str]]], title: str, file: Path) -> None:
    """Rows of (image file, caption)."""
    columns = max(map(len, rows), default=1)
    figure = Figure((max(5, 1.4 * columns), 2.2 * len(rows) + 0.5), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    for r, row in enumerate(rows):
        for c, (image, caption) in enumerate(row):
            axes = figure.add_subplot(len(rows), columns, r * columns + c + 1, xticks=[], yticks=[])
            axes.imshow(frame(decode(image), Framing(size=128, mode="whole")))
            lines = [part for line in caption.split("\n") for part in textwrap.wrap(line, CAPTION, max_lines=3)]
            axes.set_title(printable("\n".join(lines)), fontsize=7, loc="left", parse_math=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, dpi=100, metadata={"Software": MARK})
