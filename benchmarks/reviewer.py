"""A simulated reviewer, who knows the true labels, sorts an inbox: on the page, with and without accepting the sure
suggestions, and from `predict`'s list.

An action is a click or a name, on a check as on any card. The reviewer takes the card that the page opens, and gives it
its commonest label. They drop the odd images or pick the right ones, whichever takes fewer clicks, with shift-click for
a run. They let a wrong image pass while 95% of their labels stay right, but never in a check. To accept, they first
name the new groups, and then check images for as long as the page proposes more.
`predict`'s list, sorted by label and probability, is shown to them in pages of the same size.
"""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import requests

from benchmarks.client import Client, served
from benchmarks.inboxes import add_flags, taught_and_inbox
from pipeline import Prediction
from pipeline.console import say, table
from pipeline.service.cards import PAGE

PRECISION = 0.95
SHARES = (0.5, 0.9, 1)


def _clicks(toggled: list[bool]) -> int:
    return sum(min(2, len(list(run))) for on, run in groupby(toggled) if on)


class Choice(NamedTuple):
    label: str
    ids: list[str]
    by_dropping: bool


@dataclass
class Reviewer:
    truth: dict[str, str]  # By image id.
    labels: dict[str, str] = field(default_factory=dict)
    actions: int = 0
    log: list[tuple[int, int]] = field(default_factory=list)  # Actions and images so far.

    @property
    def wrong(self) -> int:
        return sum(self.truth[image] != label for image, label in self.labels.items())

    def did(self, actions: int, labels: dict[str, str]) -> None:
        self.actions += actions
        self.labels |= labels
        self.log.append((self.actions, len(self.labels)))

    def decide(self, ids: list[str], selected: bool, strict: bool = False) -> Choice:
        """Labels some of a grid, in which all images or none are `selected`."""
        ((label, right),) = Counter(self.truth[image] for image in ids).most_common(1)
        odd = [self.truth[image] != label for image in ids]
        allowed = int((len(self.labels) - self.wrong + right) * (1 - PRECISION) / PRECISION) - self.wrong
        lone = [i for i in range(len(ids)) if sum(odd[max(i - 1, 0) : i + 2]) == odd[i] == 1]
        passed = lone[: max(allowed, 0)] if right >= 0.75 * len(ids) and not strict else []
        dropped = [is_odd and i not in passed for i, is_odd in enumerate(odd)]
        to_drop = _clicks(dropped) + (not selected)
        to_pick = _clicks([not is_odd for is_odd in odd]) + selected
        left = dropped if to_drop <= to_pick else odd
        chosen = [image for image, out in zip(ids, left, strict=True) if not out]
        self.did(min(to_drop, to_pick) + 1, dict.fromkeys(chosen, label))
        return Choice(label, chosen, to_drop <= to_pick)

    def send(self, client: Client, route: str, **body: Any) -> None:
        """A question about the spelling takes a click."""
        try:
            client.call(route, json=body)
        except requests.HTTPError:
            self.did(1, {})
            client.call(route, json=body | {"exact": True})

    def summary(self) -> list[str]:
        marks = (next(entry for entry in self.log if entry[1] >= share * len(self.truth)) for share in SHARES[:-1])
        large = {label for label, size in Counter(self.truth.values()).items() if size >= 20}
        return [
            *(f"{images / actions:.1f}" for actions, images in (*marks, self.log[-1])),
            f"{1 - self.wrong / len(self.labels):.3f}",
            f"{len(large & set(self.labels.values()))} of {len(large)}",
        ]


def on_the_cards(reviewer: Reviewer, client: Client, only_groups: bool = False) -> None:
    """Sends what the page's script would. After a few picks the page stays on its card."""
    while cards := client.settled()["cards"]:
        card = cards[0]
        if only_groups and (card["kind"] != "new" or card["small"]):
            return
        ids = card["ids"]
        suggests = selected = card["kind"] != "alone"
        while ids:
            choice = reviewer.decide(ids, selected)
            ids = [image for image in ids if image not in choice.ids]
            dropped = ids if choice.by_dropping else []
            reviewer.send(client, "/actions/label", ids=choice.ids, label=choice.label, dropped=dropped)
            if suggests and choice.by_dropping and len(choice.ids) >= max(2, len(ids)):
                break
            selected = False


def _check(reviewer: Reviewer, client: Client, count: int) -> None:
    drawn = [tile["id"] for tile in client.call(f"/review/draw?count={count}")]
    reviewer.did(1, {})
    for start in range(0, len(drawn), PAGE):
        ids = drawn[start : start + PAGE]
        while ids:
            choice = reviewer.decide(ids, selected=False, strict=True)
            ids = [image for image in ids if image not in choice.ids]
            reviewer.send(client, "/actions/check", ids=choice.ids, label=choice.label)


def _acceptance(client: Client) -> dict[str, Any]:
    while not (found := client.call(f"/review/acceptance?target={PRECISION}"))["settled"]:
        time.sleep(0.2)
    return found


def accepting(reviewer: Reviewer, client: Client) -> str:
    """It says how things stand when the reviewer could stop."""
    on_the_cards(reviewer, client, only_groups=True)
    before = reviewer.actions
    reviewer.did(1, {})
    while (found := _acceptance(client))["next_checks"]:
        _check(reviewer, client, found["next_checks"])
    spent = f"{client.settled()['checked']} checks took {reviewer.actions - before} actions"
    if not found["accepts"]:
        return f"{spent}, and nothing could be accepted."
    client.call("/actions/accept", json={"target": PRECISION, "token": found["token"]})
    accepted = {tile["id"]: tile["suggested"] for tile in client.call("/review/images?card=accepted")}
    reviewer.did(2, accepted)
    right = sum(reviewer.truth[image] == label for image, label in accepted.items()) / len(accepted)
    labelled = len(reviewer.labels)
    return (
        f"{spent}, and {len(accepted):,} images were accepted, with a precision of {right:.3f}. By then "
        f"{labelled / len(reviewer.truth):.0%} were labelled, at {labelled / reviewer.actions:.1f} images an action."
    )


def from_the_list(reviewer: Reviewer, predictions: dict[str, Prediction]) -> None:
    piles = defaultdict(list)
    for image, found in sorted(predictions.items(), key=lambda item: (item[1].nearest, -item[1].p_nearest)):
        piles[found.label].append(image)
    for label, pile in sorted(piles.items(), key=lambda item: item[0] is None):
        for start in range(0, len(pile), PAGE):
            ids = pile[start : start + PAGE]
            selected = label is not None
            while ids:
                chosen = reviewer.decide(ids, selected).ids
                ids = [image for image in ids if image not in chosen]
                selected = False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_flags(parser)
    recognizer, inbox = taught_and_inbox(parser.parse_args())
    truth = {name: image.label for name, (image, _) in inbox.items()}
    reviewers = {way: Reviewer(truth) for way in ("accepting", "confirming all", "predict's list")}
    predictions = recognizer.predictor().predict([found for _, found in inbox.values()])
    from_the_list(reviewers["predict's list"], dict(zip(truth, predictions, strict=True)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "inbox")
        folder.mkdir()
        for name, (image, _) in inbox.items():
            (folder / f"{name}.jpg").write_bytes(image.content)  # type: ignore[arg-type]
        for way in ("accepting", "confirming all"):
            recognizer.save(Path(scratch, way))
            with served(Path(scratch, way), "--inbox", folder) as client:
                if way == "accepting":
                    say(accepting(reviewers[way], client))
                on_the_cards(reviewers[way], client)
    say(f"Images an action, once this share of {len(truth):,} images in {len({*truth.values()})} classes is labelled:")
    table(
        ["", *(f"{share:.0%}" for share in SHARES), "precision", "classes of 20 or more found"],
        [[way, *reviewer.summary()] for way, reviewer in reviewers.items()],
    )


if __name__ == "__main__":
    main()
