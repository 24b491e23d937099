"""Training losses. Each maps an episode's backbone features to named losses, `loss` being the total."""

import traceback

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss

from pipeline.errors import PcocError
from pipeline.heads.closed_set import pcoc_logits, prototype_logits
from pipeline.heads.statistics import Classes, stream_targets
from pipeline.model.network import HeadName, Model
from pipeline.plugins import own_instance

Arrays = dict[str, Tensor]


class Objective(nn.Module):
    """Shapes come from array lengths and settings, never from values, so a GPU is not made to wait."""

    max_gradient_norm = 10.0
    head: HeadName = "paper"  # The one that it trains.

    def trains(self, model: Model) -> list[nn.Parameter]:
        """The model's parameters, outside the backbone, that this loss depends on."""
        return [*model.output.parameters(), *model.head.parameters()]


class Lifelong(Objective):
    """A.2: the (K+1)-way query loss, plus the adaptation loss."""

    def __init__(self, n_way: int, adaptation_weight: float) -> None:
        super().__init__()
        self.n_way = n_way
        self.adaptation_weight = adaptation_weight

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        z = model.project(features)
        labels = episode["labels"]
        support, query, anchor, follower = (episode[name] for name in ("support", "query", "anchor", "follower"))
        known = Classes.of(z[support], labels[support], self.n_way)
        query_loss = nll_loss(model.head(known.frozen(z[query])), labels[query].clamp(max=self.n_way))
        if not len(follower):
            return {"loss": query_loss, "query_loss": query_loss}
        # Each novel class learns from one image; its other images are classified among those classes.
        adapted = Classes.of(z[anchor], labels[anchor] - self.n_way, len(anchor))
        logits, _ = model.head.log_likelihood(adapted.frozen(z[follower]))
        adaptation = cross_entropy(logits, labels[follower] - self.n_way)
        loss = query_loss + self.adaptation_weight * adaptation
        return {"loss": loss, "query_loss": query_loss, "adaptation_loss": adaptation}


class ClosedSet(Objective):
    """Prototypical networks (Eq. 1, 2) or PCOC (Eq. 3 to 5).

    They have no novel class, so those of the episode join its support set with one image each. Every
    objective thus learns from every image.
    """

    def __init__(self, n_way: int, bayesian: bool) -> None:
        super().__init__()
        self.n_way = n_way
        self.bayesian = bayesian

    def trains(self, model: Model) -> list[nn.Parameter]:
        head = model.head
        return [
            *model.output.parameters(),
            head.log_temperature,
            *([head.log_noise_var, head.log_prior_var] if self.bayesian else []),
        ]

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        z = model.project(features)
        labels = episode["labels"]
        head = model.head
        support = torch.cat([episode["support"], episode["anchor"]])
        evidence = Classes.of(z[support], labels[support], self.n_way + len(episode["anchor"])).frozen(z)
        if self.bayesian:
            logits = pcoc_logits(head, evidence)
        else:
            logits = prototype_logits(evidence) / (2 * head.noise_var * head.temperature)
        return {"loss": cross_entropy(logits, labels.index_fill(0, support, -1), ignore_index=-1)}


class Own(Objective):
    """A user's loss: `loss(support, support_labels, query, query_labels)`, where novel queries have label -1."""

    def __init__(self, name: str, n_way: int) -> None:
        super().__init__()
        self.name = name
        self.n_way = n_way
        self.loss = own_instance(name, "objective", nn.Module)

    def trains(self, model: Model) -> list[nn.Parameter]:
        return [*model.output.parameters()]

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        z = model.project(features)
        labels = episode["labels"]
        support = episode["support"]
        query = episode["query"]
        try:
            found = self.loss(
                z[support], labels[support], z[query], labels[query].where(labels[query] < self.n_way, -1)
            )
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise PcocError(f"The objective {self.name} failed:\n{traceback.format_exc()}") from error
        losses = found if isinstance(found, dict) else {"loss": found}
        if "loss" not in losses or not all(isinstance(value, Tensor) and not value.ndim for value in losses.values()):
            raise PcocError(f"The objective {self.name} must return a scalar tensor, or a dict of them with a 'loss'.")
        return losses


class Incremental(Objective):
    """A.2's I-PCOC: from the base classes, predict each image of a stream and then learn it."""

    def trains(self, model: Model) -> list[nn.Parameter]:
        return [*super().trains(model), model.base_means]

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        base = model.base()
        labels = episode["labels"]
        start = Classes(base.counts[episode["base"]], base.sums[episode["base"]]).padded(len(episode["present"]))
        evidence = start.stream(model.project(features), labels)
        return {"loss": nll_loss(model.head(evidence), stream_targets(evidence, labels))}


class Discriminant(Objective):
    """Pre-training: Gaussian discriminant analysis on standardised features, with means drawn from N(0, I)."""

    def __init__(self, classes: int, width: int, images: int) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(width, affine=False, track_running_stats=False)
        self.directions = nn.Parameter(torch.zeros(classes, width))
        self.gain = 16 / width**0.5  # Lets one learning rate suit the backbone and means of any width.
        self.images = images

    def trains(self, model: Model) -> list[nn.Parameter]:
        return []

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        means = self.gain * self.directions
        half_norms = means.square().sum(1) / 2
        logits = self.standardise(features) @ means.T - half_norms  # −‖z − m‖²/2, less a term without m.
        nll = cross_entropy(logits, episode["labels"])
        accuracy = (logits.argmax(1) == episode["labels"]).float().mean()
        return {"loss": nll + half_norms.sum() / self.images, "nll": nll, "train_accuracy": accuracy}
