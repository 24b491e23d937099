"""The inbox protocols: a few taught images of some classes, and an unsorted heap of those and of new ones."""

from dataclasses import replace

import numpy as np

from pipeline.data.store import ClassRows
from pipeline.errors import PcocError
from pipeline.evaluation.protocols import PROTOCOLS, Protocol, TaskSet, padded

FEW_CLASSES, IMAGES_IF_FEW = 10, (10, 40)  # With fewer classes, each gives more images.


def _fitted(protocol: Protocol, classes: int, split: str) -> tuple[Protocol, list[str]]:
    shape, usual = protocol.shape, PROTOCOLS["inbox"].shape
    if classes < 2:
        raise PcocError(f"The {split} split has {classes} classes with enough images, and an inbox needs two.")
    novel = min(usual.n_novel, max(1, round(classes * usual.n_novel / (usual.n_way + usual.n_novel))))
    ways = min(shape.n_way, classes - novel)
    novel = classes - ways if protocol.everything else min(novel, shape.n_novel)
    images = IMAGES_IF_FEW if classes < FEW_CLASSES else protocol.inbox
    fitted = replace(protocol, shape=replace(shape, n_way=ways, n_novel=novel), inbox=images)
    sizes = "all their images" if protocol.everything or not images else f"{images[0]} to {images[1]} images of each"
    note = f"An inbox of the {split} split has {ways} known + {novel} new classes, with {sizes}."
    return fitted, [] if fitted == protocol else [note]


def sample_inboxes(
    protocol: Protocol, classes: ClassRows, split: str, seed: int, teachable: np.ndarray | None
) -> tuple[TaskSet, list[str]]:
    """`teachable` marks the rows that may be taught, and then only the others may be in an inbox.

    A task's unlabelled images are of its classes, about as many as are in its inbox, and none of those.
    """
    pools, shots = [], min(protocol.shape.max_shot, max(1, int(classes.counts.max(initial=2)) // 2))
    for rows in (start + np.arange(count) for start, count in zip(classes.starts, classes.counts, strict=True)):
        taught, asked = (rows, rows) if teachable is None else (rows[teachable[rows]], rows[~teachable[rows]])
        if len(taught) >= shots and len(asked) > (shots if teachable is None else 0):
            pools.append((rows, taught, asked))
    protocol, notes = _fitted(protocol, len(pools), split)
    notes += [f"Only {shots} images a class are taught, since the classes are small."] * (
        shots < protocol.shape.max_shot
    )
    notes += [f"Left out {len(classes) - len(pools)} classes with too few images."] * (len(pools) < len(classes))
    assert protocol.inbox
    rng, (low, high), ways, tasks = np.random.default_rng(seed), protocol.inbox, protocol.shape.n_way, []
    for _ in range(protocol.tasks):
        support, query, unlabelled = [], [], []
        for k, chosen in enumerate(rng.choice(len(pools), ways + protocol.shape.n_novel, replace=False)):
            rows, taught, asked = pools[chosen]
            support.append(rng.choice(taught, shots if k < ways else 0, replace=False))
            size, spare = (len(rows), 0) if protocol.everything else rng.integers(low, high + 1, 2)
            query.append(rng.permutation(np.setdiff1d(asked, support[-1]))[:size])
            unlabelled.append(rng.permutation(np.setdiff1d(rows, np.r_[support[-1], query[-1]]))[:spare])
        support_labels, labels = (np.repeat(np.arange(len(part)), list(map(len, part))) for part in (support, query))
        tasks.append(
            (
                np.concatenate(support),
                support_labels,
                np.concatenate(query),
                labels,
                np.array([ways]),
                np.concatenate(unlabelled),
            )
        )
    return TaskSet(protocol, *(padded(list(column)) for column in zip(*tasks, strict=True))), notes
