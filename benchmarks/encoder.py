"""Trains DINOv2-small's top blocks, and scores `discover` on the test classes beside other ways to spend that time.

All meet the same inboxes. Flags that it does not know go to each training. The same command goes on where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.generated import DINO
from benchmarks.harness import speed_ratios, watched
from pipeline import Recognizer
from pipeline.console import say, table
from pipeline.evaluation.as_method import RecognizerMethods
from pipeline.evaluation.benchmark.images import Images
from pipeline.evaluation.metrics import Estimate, estimate
from pipeline.evaluation.outcomes import Outcomes
from pipeline.images.decoding import decode
from pipeline.jobs.embedding import store_features
from pipeline.jobs.settings import Evaluate
from pipeline.locations import Location
from pipeline.model.files import load_model, open_model
from pipeline.model.network import Model
from pipeline.model.settings import FramingSettings
from pipeline.store.store import Store

METRICS = ("known_accuracy", "auroc")
META_TRAIN = ("pipeline", "meta-train")
TIMED = 192  # Images.


def _discovered(model: Model, images: Images, inboxes: int) -> dict[str, Estimate]:
    features = store_features(model, images.store, images.parts(), Evaluate(no_ray=True)).whole()
    tasks, _ = images.tasks("inbox", inboxes, 0)
    methods = RecognizerMethods(model.requires_grad_(False), features)
    return estimate(Outcomes.join([methods.discover(batch) for batch in tasks.batches(features)]), METRICS, True)


def _speeds(models: dict[str, str], images: Images) -> dict[str, float]:
    rows = np.random.default_rng(0).choice(images.classes.rows(), TIMED, replace=False)
    pictures = [decode(content) for _, content in images.store.read(images.split, rows)]
    recognizers = {name: Recognizer.load(model) for name, model in models.items()}
    for recognizer in recognizers.values():
        recognizer.teach(pictures[:20], [str(n % 4) for n in range(20)])
    return speed_ratios(recognizers, pictures[20:])


def _gain(own: Estimate, other: Estimate) -> str:
    return "{mean:+.3f} ± {ci95:.3f}".format(**(own - other).summary())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("work", type=Path, help="A folder for the runs.")
    parser.add_argument("--fine-tuning-lr", type=float, default=6e-5)
    parser.add_argument("--inboxes", type=int, default=50)
    options, others = parser.parse_known_args()
    costs = {}
    folders = {}

    def train(name: str, program: tuple[str, ...], *flags: object) -> Model:
        out = folders[name] = options.work / name.replace(" ", "-")
        command = (*program, "--data", options.data, "--backbone", DINO, *others, *flags, "--out", out)
        costs[name] = watched(out.with_suffix(".json"), *map(str, command))
        return load_model(out)

    trained = train("top blocks", META_TRAIN)
    origin = trained.config.origin
    assert origin
    size = ("--image-size", trained.config.framing.size)
    view = FramingSettings(framing=trained.config.framing.mode)
    models = {
        "untrained": open_model(DINO, view),
        "untrained at the same size": open_model(f"{DINO}+{size[1]}px", view),
        "frozen": train("frozen", META_TRAIN, *size, "--frozen", "--frozen-images", 60),
        "fine-tuned": train("fine-tuned", ("benchmarks.fine_tuning",), *size, "--lr", options.fine_tuning_lr),
        "top blocks": trained,
    }
    store = Store.open(Location(origin.store))
    images = Images(store, "test", store.classes("test"))
    found = {name: _discovered(model, images, options.inboxes) for name, model in models.items()}
    rows = [
        [
            name,
            *(cell for m in METRICS for cell in (f"{own[m].mean:.3f}", _gain(found["top blocks"][m], own[m]))),
            *(f"{cost:.1f}" for cost in costs.get(name, {}).values()),
        ]
        for name, own in found.items()
    ]
    table(["", "accuracy", "top blocks gain", "AUROC", "top blocks gain", "minutes", "peak GiB"], rows)
    ratio = _speeds({"untrained": DINO, "trained": str(folders["top blocks"])}, images)["trained"]
    say(f"At {size[1]} px it predicts {ratio:.1f} times as fast as the untrained backbone.")


if __name__ == "__main__":
    main()
