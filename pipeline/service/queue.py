"""Turns a discovery into the cards that a reviewer works through."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.recognition.answers import Discovered, Discovery

Kind = Literal["new", "probably", "alone", "known", "skipped"]
MAX_REJECTIONS = 2  # After so many, an image is offered on its own.


@dataclass(frozen=True)
class Card:
    kind: Kind
    label: str | None  # The class suggested, or for a new group its nearest.
    sure: float  # That the group is new, or the images' mean probability of their class.
    ids: list[str]  # The most typical or surest first.


@dataclass(frozen=True)
class Suggestions:
    cards: list[Card] = field(default_factory=list)
    found: dict[str, Discovered] = field(default_factory=dict)


def suggest(ids: Sequence[str], discovery: Discovery, rejected: Mapping[str, Collection[str]]) -> Suggestions:
    """What most needs a look comes first: new groups, then doubtful ones, then classes from the least sure.

    An image is not offered again under a label that it was dropped from.
    """
    cards = [Card("new", group.nearest, group.p_new, [ids[i] for i in group.members]) for group in discovery.groups]
    for group in discovery.lookalikes:
        members = [ids[i] for i in group.members if group.nearest not in rejected.get(ids[i], ())]
        cards.append(Card("probably", group.nearest, 1 - group.p_new, members))
    placed, alone, known = {image for card in cards for image in card.ids}, [], defaultdict(list)
    for image, found in ((image, found) for image, found in zip(ids, discovery, strict=True) if image not in placed):
        refused = rejected.get(image, ())
        open_to = [choice for choice in found.top(len(refused) + 1) if choice[0] not in refused] if found.label else []
        if open_to and len(refused) < MAX_REJECTIONS:
            known[open_to[0][0]].append((open_to[0][1], image))
        else:
            alone.append((found.nearest or "", image))
    classes = [
        Card(
            "known",
            label,
            sum(p for p, _ in members) / len(members),
            [image for _, image in sorted(members, reverse=True)],
        )
        for label, members in known.items()
    ]
    cards += [
        *sorted(classes, key=lambda card: card.sure),
        Card("alone", None, 0, [image for _, image in sorted(alone)]),
    ]
    return Suggestions(cards, dict(zip(ids, discovery, strict=True)))
