"""The loss of the served head: what `predict` and `discover` would answer, against the truth."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torch.nn.functional import normalize, softplus

from pipeline.evaluation.validation.names import Seen
from pipeline.heads.cues import Alone, Graph
from pipeline.heads.grouping import Tree
from pipeline.heads.names import Judgement
from pipeline.heads.neighbours import twins
from pipeline.heads.network import Scores, ServedHead
from pipeline.heads.statistics import class_means
from pipeline.heads.support import Support
from pipeline.model.network import Model
from pipeline.training.objectives import Arrays, Objective

ORDER_WEIGHT = 3  # Without it, the loss is mostly about the level of the scores, which calibration sets anyway.
FIRST_TERM_WEIGHT = 0.2  # Keeps Eq. 5 to 9 a good model by themselves, so that α, β and Σε keep their meaning.
RESTRAINT = 0.1  # The price of changing an answer by names. Where they would gain little, they then change nothing.


def _loss(scores: Scores | Judgement, prior_log_odds: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of the known classes, and three losses on novelty.

    With the prior, it makes p_novel a probability. With known and new images weighed alike, it makes the score a Bayes
    factor, and the one new image of an inbox worth finding. Between pairs, it orders them, which is all that a
    calibrated threshold needs.
    """
    new = labels >= scores.known.shape[1]
    score = scores.score
    own = scores.known.gather(1, labels.masked_fill(new, 0)[:, None])[:, 0]
    loss = -(own * ~new).sum() / ((~new).sum() + 4) + bce(score + prior_log_odds, new.to(score))
    fewer = int(min(new.sum(), (~new).sum()))
    if not fewer:
        return loss
    balanced = (softplus(-score[new]).mean() + softplus(score[~new]).mean()) / 2
    return loss + fewer / (fewer + 1) * (balanced + ORDER_WEIGHT * softplus(score[~new] - score[new, None]).mean())


def _lopsidedness(labels: Tensor, classes: int) -> Tensor:
    """From 0 to 1, as the largest known class goes from a third of the inbox to a half."""
    largest = labels.bincount(minlength=classes)[:classes].max() / len(labels)
    return (6 * largest - 2).clamp(0, 1)


def served_losses(head: ServedHead, z: Tensor, episode: Arrays) -> Arrays:
    labels = episode["labels"]
    taught = episode["support"]
    query = episode["query"]
    support = Support.of(z[taught], labels[taught])
    if len(episode.get("unlabelled", ())) > 1:
        support = support.with_unlabelled(z[episode["unlabelled"]])
    place = twins(z[query], support.twin_limit(z[query]))
    inbox = class_means(z[query], place)
    labels = labels.new_zeros(len(inbox)).scatter_reduce(0, place, labels[query], "amax")
    alone = Alone.of(support)
    graph = Graph.of(support, inbox)
    rows = torch.arange(len(taught) + len(inbox)).to(labels)
    first = head.first_term(alone, inbox)
    prior = head.prior_log_odds(support.counts)
    each = head.alone(alone, inbox, first)
    together = head.together(alone, each, graph, rows[: len(taught)], rows[len(taught) :], len(inbox), caution=0)
    odds = head.inbox_log_odds(together.score, support.counts)
    losses = {"predict_loss": _loss(each, prior, labels), "discover_loss": _loss(together, odds, labels)}
    losses["lopsided_loss"] = bce(together.lopsided, _lopsidedness(labels, support.classes))
    p_novel = (together.score + odds).detach().sigmoid()
    new = together.score.detach() > 0
    if len(taught) % 8 == 0:  # Some inboxes are grouped whole, as they are when nothing has been taught.
        new = torch.ones_like(new)
        p_novel = torch.ones_like(p_novel)
        support = support[taught[:0]]
    # Every worker must give every weight a gradient, also when there is nothing to group.
    losses["grouping_loss"] = 0 * nn.utils.parameters_to_vector(head.merges.parameters()).sum()
    if new.sum() > 1:
        tree = Tree.of(graph, support, rows[len(taught) :][new], p_novel[new])
        stakes = tree.counts[0] / (tree.counts[0].sum() + 20)
        losses["grouping_loss"] = bce(tree.log_odds(head), tree.agreement(labels[new]), stakes, reduction="sum")
    # A small inbox gives a noisy gradient, and so counts for less.
    total = sum(losses.values(), FIRST_TERM_WEIGHT * _loss(first, prior, labels)) * len(inbox) / (len(inbox) + 30)
    return {"loss": total, **losses}


class InboxLoss(Objective):
    """Without `project`, the features may come from any backbone, and only the head trains."""

    max_gradient_norm = 2.0  # Episodes differ widely, and an odd one must not count for many.
    head = "served"

    def __init__(self, given: Collection[str], project: bool = True) -> None:
        """`given` names the head's values that the user chose. Of those, Σε and the temperature stay fixed."""
        super().__init__()
        self.fixed = {f"posterior.log_{name}" for name in ("noise_var", "temperature") if name in given}
        self.project = project

    def trains(self, model: Model) -> list[nn.Parameter]:
        own = [
            w for name, w in model.served.named_parameters() if name not in self.fixed and not name.startswith("names.")
        ]
        return [*own, *(model.output.parameters() if self.project else ())]

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        return served_losses(model.served, model.project(features) if self.project else normalize(features), episode)


def _moved(named: Judgement, seen: Judgement) -> Tensor:
    """How far names have changed the answers, where every class has images."""
    if named.known.shape != seen.known.shape:
        return named.score.new_zeros(())
    shift = named.score - seen.score
    return (shift - shift.mean()).abs().mean() + (named.known.exp() - seen.known.exp()).abs().sum(1).mean()


def names_losses(head: ServedHead, seen: Seen) -> Arrays:
    alone, together = seen.with_names(head)
    prior = head.prior_log_odds(seen.counts)
    odds = head.inbox_log_odds(together.score, seen.counts)
    losses = {"predict_loss": _loss(alone, prior, seen.labels), "discover_loss": _loss(together, odds, seen.labels)}
    moved = _moved(alone, seen.alone) + _moved(together, seen.together)
    total = sum(losses.values(), RESTRAINT * moved) * len(seen.labels) / (len(seen.labels) + 30)
    return {"loss": total, **losses}


class NamesLoss(Objective):
    """Only the trust in names is learned, so the head's answers from images stay as they are."""

    max_gradient_norm = InboxLoss.max_gradient_norm
    head = "served"

    def trains(self, model: Model) -> list[nn.Parameter]:
        return list(model.served.names.parameters())

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        return names_losses(model.served, Seen.of(model.served, features, episode))
