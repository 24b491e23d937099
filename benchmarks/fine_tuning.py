"""Plain fine-tuning: a classifier of all training classes, in ordinary batches. It takes `meta-train`'s flags.

Only the batches and the loss differ from that job. The tokens, blocks, steps, validation and output layer are its own.
"""

import sys
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pipeline.cli import parse
from pipeline.episodes.tasks import Batches, Tasks
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.tokens import caches
from pipeline.jobs.training import Stage, carry_out, open_setup
from pipeline.locations import Location
from pipeline.model.network import Model
from pipeline.training.encoder_loss import TEMPERATURE
from pipeline.training.objectives import Arrays, Objective
from pipeline.training.plan import Plan
from pipeline.training.planning import meta_training_plan
from pipeline.training.setup import Setup
from pipeline.training.top_blocks import with_defaults


class CosineClassifier(Objective):
    max_gradient_norm = 2.0

    def __init__(self, classes: int, dim: int) -> None:
        super().__init__()
        self.directions = nn.Parameter(1e-4 * torch.randn(classes, dim))  # Short, so that small steps turn them.

    def trains(self, model: Model) -> list[nn.Parameter]:
        return [*model.output.parameters()]

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        cosines = normalize(model.project(features)) @ normalize(self.directions).T
        return {"loss": cross_entropy(cosines / TEMPERATURE, episode["labels"])}


def main() -> None:
    given = parse("meta-train", sys.argv[1:])
    assert isinstance(given, MetaTrain)
    config, setup = with_defaults(given, open_setup(given), {})

    def plan(setup: Setup, checkpoint: Location) -> Plan:
        episodic = meta_training_plan(config, caches(setup.store, config), setup, checkpoint)
        tasks = episodic.episodes
        assert isinstance(tasks, Tasks)
        batches = Batches(tasks.classes, tasks.read, config.seed, config.augment, False, config.batch_size)
        classifier = CosineClassifier(len(tasks.classes), setup.model.config.dim)
        return replace(episodic, episodes=batches, objective=classifier)

    carry_out("meta-train", config, setup, [Stage(plan)])


if __name__ == "__main__":
    main()
