"""Speed on cached embeddings: evaluation beside easyfsl's, and a search trial beside a per-point loop."""

from dataclasses import replace

import numpy as np
import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.utils import evaluate
from torch.utils.data import DataLoader

from benchmarks.harness import seconds
from benchmarks.peer import TaskSampler
from pipeline import PosteriorHead
from pipeline.console import say
from pipeline.episodes.task_shape import TaskShape
from pipeline.evaluation.methods import head_outcomes
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import PROTOCOLS, sample_tasks
from pipeline.evaluation.validation.inboxes import WATCHED
from pipeline.model.compute import Compute
from pipeline.model.settings import ComputeSettings
from pipeline.store.store import ClassRows

CLASSES = ClassRows.packed([str(k) for k in range(20)], np.full(20, 600))
VALUES = {"alpha": 0.5, "beta": 1.0, "noise_var": 1.0, "prior_var": 0.05}


def five_way(z: torch.Tensor) -> None:
    """Both draw 600 tasks of 5 ways, 5 shots and 15 queries, and compute their accuracy."""
    dataset = FeaturesDataset(CLASSES.labels().tolist(), z, CLASSES.names)
    closed = replace(PROTOCOLS["five_way_5shot"], shape=TaskShape(5, 0, 5, 5, 15))

    def theirs() -> float:
        sampler = TaskSampler(dataset, n_way=5, n_shot=5, n_query=15, n_tasks=600)
        loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
        return evaluate(PrototypicalNetworks(), loader, device="cpu", use_tqdm=False)

    def ours() -> float:
        head = PosteriorHead(**VALUES)
        found = Outcomes.join([head_outcomes(head, batch) for batch in sample_tasks(closed, CLASSES, 0).batches(z)])
        return measure(found, ["known_accuracy"])["known_accuracy"]

    slow = seconds(theirs, 5)
    fast = seconds(ours, 5)
    say(
        f"600 five-way tasks: easyfsl {slow:.3f} s (accuracy {theirs():.3f}), "
        f"ours {fast:.3f} s ({ours():.3f}): {slow / fast:.1f}x"
    )


def trial(z: torch.Tensor) -> None:
    tasks = sample_tasks(PROTOCOLS["open_set"], CLASSES, 0)
    head = PosteriorHead(**VALUES)
    batch = tasks.whole(z)
    found = []

    @torch.no_grad()
    def loop() -> None:
        """Algorithm 1 as it is written: condition on each support point, then predict each query."""
        alpha, beta, noise_var, prior_var = VALUES.values()
        for i in range(len(tasks)):
            n = torch.zeros(11)
            q = torch.zeros(11, z.shape[1])
            precision = torch.full((11,), 1 / prior_var)
            for row, k in zip(tasks.support[i].tolist(), tasks.support_labels[i].tolist(), strict=True):
                if k >= 0:
                    n[k] = n[k] + 1
                    q[k] = q[k] + z[row] / noise_var
                    precision[k] = precision[k] + 1 / noise_var
            for row, k in zip(tasks.query[i].tolist(), tasks.labels[i].tolist(), strict=True):
                prior = torch.cat([n[:10] - alpha, torch.tensor([beta + 10 * alpha])])
                variance = 1 / precision + noise_var
                distance = (z[row] - q / precision[:, None]).square().sum(1)
                joint = prior.log() - distance / (2 * variance) - z.shape[1] / 2 * variance.log()
                found.append(-joint.log_softmax(0)[min(k, 10)].item())

    def rescore() -> dict[str, float]:
        return measure(head_outcomes(head, batch), WATCHED)

    slow = seconds(loop, 1)
    fast = seconds(rescore, 21)
    say(
        f"A trial on 300 tasks: loop {slow:.2f} s (NLL {np.mean(found):.4f}), "
        f"ours {1000 * fast:.1f} ms ({rescore()['nll']:.4f}): {slow / fast:.0f}x"
    )


def main() -> None:
    Compute.start(ComputeSettings(device="cpu"))  # Both sides get the allocator setting.
    rng = np.random.default_rng(0)
    z = torch.tensor(0.05**0.5 * rng.normal(size=(20, 384))[CLASSES.labels()] + rng.normal(size=(12_000, 384))).float()
    five_way(z)
    trial(z)


if __name__ == "__main__":
    main()
