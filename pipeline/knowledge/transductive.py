"""Judges and groups an inbox of any size, in arrays.

A very large inbox is dealt at random into parts, each of which is an inbox like the whole. Their groups then send
delegates, which are grouped in turn, and each group follows most of its own. So the time grows as the inbox does.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.console import progress
from pipeline.heads.calibration import known_scores
from pipeline.heads.constants import DELEGATES, LOOKALIKE, MEMBERS, PART
from pipeline.heads.decision import Verdicts
from pipeline.heads.inbox import Inbox
from pipeline.heads.thresholds import KnownScores
from pipeline.knowledge.results import Group, JudgedAlone, Sorting
from pipeline.knowledge.state import Knowledge

Members = list[Tensor]  # The rows of each group, the most typical first. An image that stands alone is a group too.


def _known_scores(knowledge: Knowledge, inbox: Inbox, features: Tensor) -> KnownScores:
    """Of known images that are judged as part of this inbox, whose backbone `features` these are."""
    head = knowledge.model.served
    if len(inbox.separate):
        return known_scores([inbox.of_separate(head)])
    if knowledge.finetuned is None:
        return inbox.left_out(head)
    scored = []
    for rest, out in knowledge.finetuned_folds:
        scored.append(Inbox.of(rest.sample(MEMBERS)[1], rest.embed(features), rest.tensors(out)).of_separate(head))
    return known_scores(scored)


class Judged(NamedTuple):
    inbox: Inbox
    together: Verdicts
    alone: Verdicts | None  # If they were needed.


def judged_together(knowledge: Knowledge, inboxes: Iterable[Tensor], promised: bool = True) -> Iterator[Judged]:
    """The inboxes are features from one source, so the first one's known scores serve them all.

    An I-PCOC model judges each image alone, and only groups them together. Unless the rate of false alarms is
    `promised`, no taught image is left out, which takes a quarter of the time.
    """
    taught = knowledge.as_tensors
    settings = knowledge.settings
    support = taught.sample(MEMBERS)[1]
    known = None
    for features in inboxes:
        z = taught.embed(features)
        if knowledge.base or not knowledge.labels:
            each = knowledge.classifier.classify_all(features) if knowledge.labels else Verdicts.all_new(len(z))
            yield Judged(Inbox.of(support[torch.arange(0)], z), each, each if knowledge.labels else None)
            continue
        photos, labels = taught.tensors(knowledge.separate)
        inbox = Inbox.of(support, z, (photos[labels >= 0], labels[labels >= 0]))
        if known is None and (promised or len(inbox.separate)):
            known = _known_scores(knowledge, inbox, features)
        alone = knowledge.classifier.classify_all(features) if promised else None
        new_alone = alone.new if alone else None
        together = inbox.judge(knowledge.model.served, settings.false_alarms, settings.novel_rate, new_alone, known)
        yield Judged(inbox, together, alone)


def _dealt(features: Tensor, rows: Tensor) -> list[Tensor]:
    """By the features' last digits, so that the order of the files does not matter and copies stay together."""
    if len(rows) <= PART:
        return [rows]
    lots = (1e5 * features[rows, :8].double().sum(1)).remainder(1)
    return list(rows[lots.argsort(stable=True)].tensor_split(-(-len(rows) // PART)))


@dataclass(frozen=True)
class _Grouper:
    knowledge: Knowledge
    features: Tensor
    p_novel: Tensor
    coarseness: float

    def within(self, inbox: Inbox, rows: Tensor, among: Tensor) -> Members:
        """`rows` are those of the inbox, and `among` marks the ones to group."""
        numbers = inbox.groups(self.knowledge.model.served, self.p_novel[rows], among, self.coarseness)
        found = list(rows[among & (numbers < 0), None])
        for own in filter(len, numbers.argsort(stable=True).split((numbers + 1).bincount().tolist())[1:]):
            z = inbox.graph.views[1][inbox.place[own]]
            found.append(rows[own[(z @ z.mean(0)).argsort(descending=True, stable=True)]])
        return found

    def joined(self, parts: list[Members], most: float = torch.inf) -> Members:
        """Of several parts. It gives up once the delegates no longer become fewer than `most`."""
        groups = [group for part in parts for group in part]
        if len(parts) == 1:
            return groups
        # The odd images of a group go alone, since a rare class's lone image may have been taken in.
        cuts = [range(len(group) - min(DELEGATES, len(group) // DELEGATES), len(group)) for group in groups]
        split = [piece for group, cut in zip(groups, cuts, strict=True) for piece in group.tensor_split(list(cut))]
        sent = [group[:: -(-len(group) // DELEGATES)] for group in split]
        if not 1 < sum(map(len, sent)) < most:
            return groups
        known = self.knowledge
        delegates = torch.cat(sent)
        met = []
        support = known.as_tensors.sample(MEMBERS)[1]
        for rows in _dealt(self.features, delegates):
            z = known.as_tensors.embed(self.features[rows])
            met.append(self.within(Inbox.of(support[torch.arange(0)] if known.base else support, z), rows, rows >= 0))
        numbers = torch.empty(len(self.features), dtype=torch.long)
        together = defaultdict(list)
        for number, rows in enumerate(self.joined(met, 0.8 * len(delegates))):
            numbers[rows] = number
        for group, own in zip(split, sent, strict=True):
            together[int(numbers[own].mode().values)].append(group)
        return [
            torch.cat(own)[torch.cat([(torch.arange(len(g)) + 0.5) / len(g) for g in own]).argsort(stable=True)]
            for own in together.values()
        ]


def _described(members: Members, probabilities: Tensor, labels: list[str]) -> list[Group]:
    """Unnumbered, the largest and surest first."""
    groups = []
    for rows in (rows for rows in members if len(rows) > 1):
        own = probabilities[rows]
        nearest = labels[int(normalize(own[:, :-1], p=1, eps=1e-37).sum(0).argmax())] if labels else None
        groups.append(Group(None, rows.tolist(), nearest, own[:, -1].mean().item()))
    return sorted(groups, key=lambda group: -round(group.size * group.p_new, 4))


@torch.no_grad()
def sort(
    knowledge: Knowledge, features: Tensor, coarseness: float = 1.0, promised: bool = True, taught: Tensor | None = None
) -> Sorting:
    """`taught` has each image's class, or -1. A taught image says nothing new, so it is judged alone."""
    labels = knowledge.labels
    label = torch.full((len(features),), -1) if taught is None else taught.clone()
    probabilities = torch.empty(len(label), len(labels) + 1, dtype=torch.float32 if len(label) > PART else torch.double)
    alone = JudgedAlone.unknown(len(label))

    def note_alone(rows: Tensor, verdicts: Verdicts) -> None:
        alone.new[rows.numpy()], alone.unusual[rows.numpy()] = knowledge.classifier.judged_alone(verdicts)

    for rows in filter(len, (label >= 0).nonzero()[:, 0].split(PART)):
        verdicts = knowledge.classifier.classify_all(features[rows])
        probabilities[rows] = verdicts.probabilities.to(probabilities)
        note_alone(rows, verdicts)

    parts = list(filter(len, _dealt(features, (label < 0).nonzero()[:, 0])))
    of_new = _Grouper(knowledge, features, probabilities[:, -1], coarseness)
    of_known = replace(of_new, coarseness=1)
    new: list[Members] = []
    alike: list[Members] = []
    judged = judged_together(knowledge, (features[rows] for rows in parts), promised)
    for rows in progress(parts, len(parts), "Parts:"):
        inbox, verdicts, each = next(judged)
        probabilities[rows] = verdicts.probabilities.to(probabilities)
        label[rows] = verdicts.label if labels else -1
        new.append(of_new.within(inbox, rows, verdicts.new))
        alike.append(of_known.within(inbox, rows, ~verdicts.new & (probabilities[rows, -1] >= LOOKALIKE)))
        if each:
            note_alone(rows, each)
        del inbox  # It is large, and the next is made before this name is bound again.

    groups = _described(of_new.joined(new), probabilities, labels)
    groups = [replace(group, number=number) for number, group in enumerate(groups, 1)]
    lookalikes = [
        replace(group, members=[i for i in group.members if labels[label[i]] == group.nearest])
        for group in _described(of_known.joined(alike), probabilities, labels)
    ]
    without_images = set(knowledge.only_named)  # There is nothing for those to keep apart from.
    lookalikes = [group for group in lookalikes if group.size >= 3 and group.nearest not in without_images]
    return Sorting(labels, label.numpy(), probabilities.numpy(), groups, lookalikes, alone)
