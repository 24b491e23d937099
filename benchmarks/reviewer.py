"""A simulated reviewer, who knows the true labels, sorts an inbox: through the service, and from `predict`'s list.

An action is a click or a name. The reviewer takes the card that the page opens, and gives it its commonest label. They
drop the odd images or pick the right ones, whichever takes fewer clicks, with shift-click for a run. They let a wrong
image pass while 95% of their labels stay right. `predict`'s list, sorted by label and probability, is shown to them in
pages of the same size.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.client import Client, served
from benchmarks.generated import DINO
from pipeline import Prediction, Recognizer
from pipeline.console import say, table
from pipeline.knowledge.embedding import readable
from pipeline.service.cards import PAGE
from pipeline.sources.folders import Naming
from pipeline.sources.items import Item
from pipeline.sources.listing import list_labelled
from pipeline.sources.settings import ReadingSettings

PRECISION = 0.95
SHARES = (0.25, 0.5, 0.75, 0.9, 1)
TAUGHT_CLASSES = 10
SHOTS = 5


def _clicks(toggled: list[bool]) -> int:
    return sum(min(2, len(list(run))) for on, run in groupby(toggled) if on)


@dataclass
class Reviewer:
    truth: dict[str, str]  # By image id.
    labels: dict[str, str] = field(default_factory=dict)
    log: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)])  # Actions and images so far.

    @property
    def wrong(self) -> int:
        return sum(self.truth[image] != label for image, label in self.labels.items())

    def decide(self, ids: list[str], selected: bool) -> tuple[str, list[str]]:
        """Labels some of a grid, in which all images or none are `selected`."""
        ((label, right),) = Counter(self.truth[image] for image in ids).most_common(1)
        odd = [self.truth[image] != label for image in ids]
        allowed = int((len(self.labels) - self.wrong + right) * (1 - PRECISION) / PRECISION) - self.wrong
        lone = [i for i in range(len(ids)) if sum(odd[max(i - 1, 0) : i + 2]) == odd[i] == 1]
        passed = lone[:allowed] if right >= 0.75 * len(ids) else []
        dropped = [is_odd and i not in passed for i, is_odd in enumerate(odd)]
        plans = [(_clicks(dropped) + (not selected), dropped), (_clicks([not o for o in odd]) + selected, odd)]
        clicks, left = min(plans, key=lambda plan: plan[0])
        chosen = [image for image, out in zip(ids, left, strict=True) if not out]
        self.labels |= dict.fromkeys(chosen, label)
        self.log.append((self.log[-1][0] + clicks + 1, len(self.labels)))
        return label, chosen

    def summary(self) -> list[str]:
        marks = (next(entry for entry in self.log if entry[1] >= share * len(self.truth)) for share in SHARES)
        large = {label for label, size in Counter(self.truth.values()).items() if size >= 20}
        found = f"{len(large & set(self.labels.values()))} of {len(large)}"
        return [
            *(f"{images / actions:.2f}" for actions, images in marks),
            f"{1 - self.wrong / len(self.labels):.3f}",
            found,
        ]


def on_the_page(reviewer: Reviewer, client: Client) -> None:
    """Sends what the page's script would. After a few picks the page stays on its card."""
    while cards := client.settled()["cards"]:
        ids = cards[0]["ids"]
        whole = False
        dropping = selected = cards[0]["kind"] != "alone"
        while ids and not whole:
            label, chosen = reviewer.decide(ids, selected)
            ids = [image for image in ids if image not in chosen]
            selected = False
            whole = dropping and len(chosen) >= max(2, len(ids))
            client.call("/review/label", json={"ids": chosen, "label": label, "dropped": ids if whole else []})


def from_the_list(reviewer: Reviewer, predictions: dict[str, Prediction]) -> None:
    piles = defaultdict(list)
    for image, found in sorted(predictions.items(), key=lambda item: (item[1].nearest, -item[1].p_nearest)):
        piles[found.label].append(image)
    for label, pile in sorted(piles.items(), key=lambda item: item[0] is None):
        for start in range(0, len(pile), PAGE):
            ids = pile[start : start + PAGE]
            selected = label is not None
            while ids:
                chosen = reviewer.decide(ids, selected)[1]
                ids = [image for image in ids if image not in chosen]
                selected = False


def _draw(source: str, count: int, seed: int) -> tuple[list[Item], list[Item]]:
    """The images to teach, and an inbox with the source's own long tail."""
    listed = list(list_labelled(source, ReadingSettings(), Naming(1, False, set())))
    rng = np.random.default_rng(seed)
    images = [listed[i] for i in rng.permutation(len(listed))]
    spare = sorted(label for label, size in Counter(image.label for image in images[count:]).items() if size >= SHOTS)
    known = rng.choice(spare, TAUGHT_CLASSES, replace=False)
    return [i for label in known for i in [i for i in images[count:] if i.label == label][:SHOTS]], images[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="Labelled images, such as plankton's test.parquet.")
    parser.add_argument("--model", default=DINO)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    taught, inbox = _draw(options.source, options.images, options.seed)
    recognizer = Recognizer.load(options.model, cache=True)
    recognizer.teach([image.content for image in taught], [image.label for image in taught])  # type: ignore[misc]
    recognizer.calibrate()
    embedded = {found.id: (image, found) for image, found in readable(recognizer.embed(inbox), len(inbox))}
    truth = {
        name: image.label for name, (image, _) in embedded.items() if name not in recognizer.knowledge.examples.by_id
    }
    page = Reviewer(truth)
    plain = Reviewer(truth)
    predictions = recognizer.predictor().predict([embedded[name][1] for name in truth])
    from_the_list(plain, dict(zip(truth, predictions, strict=True)))
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "recognizer")
        recognizer.save(saved)
        folder = Path(scratch, "inbox")
        folder.mkdir()
        for name in truth:
            (folder / f"{name}.jpg").write_bytes(embedded[name][0].content)  # type: ignore[arg-type]
        with served(saved, "--inbox", folder) as client:
            on_the_page(page, client)
    say(
        f"Images an action, once this share of {len(truth):,} images in {len(set(truth.values()))} classes is labelled:"
    )
    table(
        ["", *(f"{share:.0%}" for share in SHARES), "precision", "classes of 20 or more found"],
        [["the page", *page.summary()], ["predict's list", *plain.summary()]],
    )


if __name__ == "__main__":
    main()
