"""The loss that trains a pre-trained encoder further: the served one, a contrast, and a teacher's."""

import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div, normalize

from pipeline.model.network import Model
from pipeline.training.inbox_loss import InboxLoss, served_losses
from pipeline.training.objectives import Arrays, Objective

TEMPERATURE = 0.1
SERVED_WEIGHT = 0.5


def neighbour_log_probabilities(z: Tensor) -> Tensor:
    """(N, D) to (N, N): the chance that each image takes each other one for its neighbour."""
    unit = normalize(z)
    itself = torch.eye(len(z), dtype=torch.bool, device=z.device)
    return (unit @ unit.T / TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)


def contrast(z: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The supervised contrastive loss (Khosla et al., 2020): an image's neighbours should be of its class."""
    alike = (labels[:, None] == labels).fill_diagonal_(False)
    partners = alike.sum(1)
    each = -(neighbour_log_probabilities(z) * alike).sum(1) / partners.clamp(min=1)
    return (weights * each).sum() / (partners > 0).sum().clamp(min=1)


def distillation(z: Tensor, targets: Tensor) -> Tensor:
    """Images should have the neighbours that the teacher gives them. So its features may be of any kind and width."""
    wanted = neighbour_log_probabilities(targets)
    return kl_div(neighbour_log_probabilities(z), wanted, reduction="batchmean", log_target=True)


class EncoderLoss(Objective):
    max_gradient_norm = InboxLoss.max_gradient_norm
    head = "served"

    def __init__(self, distil_weight: float) -> None:
        super().__init__()
        self.distil_weight = distil_weight

    def trains(self, model: Model) -> list[nn.Parameter]:
        """Of the head, only the layers that judge an image alone. These episodes are small and have one share of new
        images, so the rest would forget large and lopsided inboxes, and α and β would suit that share alone."""
        head = model.served
        layers = nn.ModuleList([model.output, head.pairs, head.images, head.deep, head.classes, head.novelty])
        return list(layers.parameters())

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        z = model.project(features)
        losses = served_losses(model.served, z, episode)
        labelled = len(episode["support"]) + len(episode["query"])
        weights = episode.get("weights", z.new_ones(len(z)))
        losses["contrast_loss"] = contrast(z[:labelled], episode["labels"][:labelled], weights[:labelled])
        total = SERVED_WEIGHT * losses["loss"] + losses["contrast_loss"]
        if "targets" in episode:
            losses["distillation_loss"] = distillation(z, episode["targets"])
            total = total + self.distil_weight * losses["distillation_loss"]
        return {**losses, "loss": total}
