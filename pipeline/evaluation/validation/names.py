"""What a served head answers on episodes whose classes have names."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.episodes.names import NamedInboxes
from pipeline.evaluation.scorecard import Scorecard, placements
from pipeline.evaluation.validation.inboxes import joined
from pipeline.heads.balance import balance
from pipeline.heads.cues import Graph
from pipeline.heads.names import Judgement, NameFit
from pipeline.heads.network import Fitted, ServedHead
from pipeline.heads.support import Names, Support


@dataclass(frozen=True)
class Seen:
    """An episode, and what the taught images alone have made of its inbox."""

    fit: NameFit
    counts: Tensor
    graph: Graph
    asked: Tensor
    labels: Tensor
    alone: Judgement
    together: Judgement

    @classmethod
    @torch.no_grad()
    def of(cls, head: ServedHead, features: Tensor, episode: Mapping[str, Tensor]) -> "Seen":
        taught = episode["support"]
        z = normalize(features) * features.shape[1] ** 0.5
        z = z * balance(z[taught], episode["widths"].tolist())
        support = Support.of(z[taught], episode["labels"][taught])
        inbox = z[episode["query"]]
        graph = Graph.of(support, inbox if len(taught) + len(inbox) > 1 else inbox.repeat(2, 1))
        rows, asked = torch.arange(len(taught) + len(inbox)).to(taught).tensor_split([len(taught)])
        images = Fitted.of(support)
        alone = head.judge(images, inbox)
        together = head.judge_together(images, graph, rows, asked, len(inbox))
        named = replace(support, names=Names(episode["names"], int(episode["start"])))
        labels = episode["labels"][episode["query"]]
        return cls(NameFit.of(named), named.all_counts, graph, asked, labels, alone, together)

    def with_names(self, head: ServedHead) -> tuple[Judgement, Judgement]:
        """`predict`'s answers, and `discover`'s."""
        alone = head.names.each(self.fit, self.graph.z[self.asked], self.alone)
        return alone, head.names.together(self.fit, self.graph, self.asked, self.together, len(self.asked))


def _marks(found: Judgement, labels: Tensor) -> np.ndarray:
    """(2, Q): each image's part in the accuracy and in the AUROC, or NaN where it has none."""
    new = (labels >= found.known.shape[1]).numpy()
    score = found.score.numpy()
    marks = np.full((2, len(labels)), np.nan)
    marks[0, ~new] = (found.known.argmax(1) == labels).numpy()[~new]
    if new.any() and not new.all():
        marks[1, new] = placements(score[new], score[~new])
        marks[1, ~new] = placements(-score[~new], -score[new])
    return marks


@dataclass(frozen=True)
class HeldOutNames:
    """Whole domains by name."""

    domains: dict[str, NamedInboxes]
    tasks: int

    @torch.no_grad()
    def _of_domain(self, head: ServedHead, episodes: NamedInboxes) -> Scorecard:
        parts = []
        kinds = []
        for drawn in map(episodes, range(self.tasks)):
            episode = {name: torch.from_numpy(values) for name, values in drawn.items()}
            seen = Seen.of(head, episode["inputs"], episode)
            parts.append(np.concatenate([_marks(found, seen.labels) for found in seen.with_names(head)]))
            kinds.append(drawn["kinds"][drawn["query"]])
        marks = np.ma.masked_invalid(np.concatenate(parts, 1))
        classes = np.concatenate(kinds)
        names = ("known_accuracy", "auroc", "discover_known_accuracy", "discover_auroc")
        metrics = dict(zip(names, marks.mean(1).filled(0).tolist(), strict=True))
        own = [float(marks[:, classes == k].mean(1).filled(0).mean()) for k in np.unique(classes)]
        return Scorecard(metrics={**metrics, "score": float(np.mean(list(metrics.values())))}, classes={"own": own})

    def scorecard(self, head: ServedHead) -> Scorecard:
        on_cpu = deepcopy(head).cpu()
        return joined({name: [self._of_domain(on_cpu, episodes)] for name, episodes in self.domains.items()})
