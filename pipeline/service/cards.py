"""Turns suggestions into the cards that a reviewer works through."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.knowledge.state import Knowledge
from pipeline.service.suggestions import Suggestion

Kind = Literal["new", "probably", "alone", "known", "skipped", "check"]
PAGE = 60  # The most images that are shown at once.
MAX_REJECTIONS = 2  # After so many, an image is offered on its own.
SURE = 0.5  # A class's less sure images wait, while it has a good many that are surer. The model learns meanwhile.
ENOUGH = 12
FIRST_LOOK = 12  # Of a group. Its most typical images name the class, which then sorts the others.
APART = 12  # Fewer images that are probably of a class are shown with that class.
SMALL = 4  # A group of fewer images is more often a remainder than a class, and waits.


@dataclass(frozen=True)
class Card:
    key: str  # The same for as long as it is the same group or class.
    kind: Kind
    label: str | None  # The class suggested, or for a new group its nearest.
    sure: float  # That the group is new, or the images' mean probability of their class.
    ids: list[str]  # The most typical or surest first.
    shown: int = PAGE  # How many of them to decide on now.
    number: int | None = None  # A group's.


def offers(knowledge: Knowledge, image: str, found: Suggestion) -> list[tuple[str, float]]:
    """The classes that are still open to an image, with their probabilities given what it was dropped from."""
    names = knowledge.classes.names
    taught = knowledge.numbers
    choices = [(names[class_id], p) for class_id, p in found.choices if names.get(class_id) in taught]
    refused = knowledge.rejected(image)
    if not refused:
        return choices
    left = max(1 - sum(p for label, p in choices if label in refused), 1e-9)
    return [(label, min(p / left, 1)) for label, p in choices if label not in refused and p > found.p_novel]


def _of_a_class(knowledge: Knowledge, label: str, members: list[tuple[float, str, str]]) -> tuple[float, Card]:
    """With the images that an action on it is expected to confirm. Doubtful images that have the same rival stand
    together, so that one shift-click drops them."""
    members.sort(reverse=True)
    p = np.array([p for p, _, _ in members[:PAGE]])
    sure = (p >= SURE).sum()
    shown = int(sure) if sure >= ENOUGH else len(p)
    doubtful = members[min(sure, shown) : shown]
    best = {rival: p for p, rival, _ in doubtful[::-1]}
    members[min(sure, shown) : shown] = sorted(doubtful, key=lambda member: -best[member[1]])
    card = Card(
        f"known-{knowledge.classes.ids[label]}", "known", label, p[:shown].mean(), [m[2] for m in members], shown
    )
    return p[:shown].sum() / (1 + (1 - p[:shown]).sum()), card


def make_cards(knowledge: Knowledge, ids: Sequence[str], suggestions: Mapping[str, Suggestion]) -> list[Card]:
    """Of the open images. New groups come first, since naming one changes most. Then come the classes, those that
    take the fewest clicks first, so that the hard images are judged last, by a model that has learned the most."""
    groups = defaultdict(list)
    known = defaultdict(list)
    alone = []
    skipped = []
    sizes = Counter(suggestions[image].group for image in ids if image in suggestions)
    for image in ids:
        if knowledge.last_said(image, "skipped"):
            skipped.append(image)
        elif found := suggestions.get(image):
            choices = offers(knowledge, image, found)
            refusals = len(knowledge.rejected(image))
            label, p = choices[0] if choices else ("", 0.0)
            apart = not found.alike or (label and not refusals and sizes[found.group] >= APART)
            if found.group and refusals == found.rejections and apart:
                groups[found.group, found.alike and label].append((found.place, image, found.p_novel, label))
            elif label and not found.new and refusals < MAX_REJECTIONS:
                known[label].append((p, choices[1][0] if choices[1:] else "", image))
            else:
                alone.append((label, -p, image))
    grouped = []
    for (number, alike), members in groups.items():
        _, images, p_novel, nearest = zip(*sorted(members), strict=True)
        name = max(sorted(set(nearest)), key=nearest.count) or None
        new = float(np.mean(p_novel))
        kind: Kind = "probably" if alike else "new"
        grouped.append(
            Card(f"{kind}-{number}", kind, name, 1 - new if alike else new, list(images), FIRST_LOOK, number)
        )
    grouped.sort(key=lambda card: (card.kind != "new", -len(card.ids) * card.sure))
    classes = sorted((_of_a_class(knowledge, *pair) for pair in known.items()), key=lambda pair: -pair[0])
    found_cards = [
        *(card for card in grouped if len(card.ids) >= SMALL),
        *(card for _, card in classes),
        *(card for card in grouped if len(card.ids) < SMALL),
        Card("alone", "alone", None, 0, [image for *_, image in sorted(alone)]),
        Card("skipped", "skipped", None, 0, skipped),
    ]
    return [card for card in found_cards if card.ids]
