"""The inbox protocols: a few taught images of some classes, and an unsorted heap of those and of new ones."""

import math
from dataclasses import replace

import numpy as np

from pipeline.errors import PcocError
from pipeline.evaluation.protocols import PROTOCOLS, Protocol, TaskSet, padded
from pipeline.store.store import ClassRows

FEW_CLASSES, IMAGES_IF_FEW = 10, (10, 40)  # With fewer classes, each gives more images.
STRAYS = 60  # The pictures that an inbox's strays are drawn from.
LOPSIDED = {"lopsided": 0, "lopsided_new": -1}  # The place of the large class, among the known and then the new ones.
MIXED = (None, "lopsided", None, None, "lopsided", None, "lopsided_new")
COMMONEST = 100  # Images of the first class of a long tail. The n-th has 1/n as many, in the inbox and taught.
Rows = list[np.ndarray]  # By class, the known ones first.


def _fitted(protocol: Protocol, classes: int, split: str) -> tuple[Protocol, list[str]]:
    shape = protocol.shape
    usual = PROTOCOLS["inbox"].shape
    if classes < 2:
        raise PcocError(f"The {split} split has {classes} classes with enough images, and an inbox needs two.")
    novel = min(usual.n_novel, max(1, round(classes * usual.n_novel / (usual.n_way + usual.n_novel))))
    ways = classes - novel if protocol.halves else min(shape.n_way, classes - novel)
    novel = classes - ways if protocol.everything else min(novel, shape.n_novel)
    images = IMAGES_IF_FEW if classes < FEW_CLASSES else protocol.inbox
    fitted = replace(protocol, shape=replace(shape, n_way=ways, n_novel=novel), inbox=images)
    sizes = "all their images" if protocol.everything or not images else f"{images[0]} to {images[1]} images of each"
    note = f"An inbox of the {split} split has {ways} known + {novel} new classes, with {sizes}."
    return fitted, [] if fitted == protocol else [note]


def _only(count: int, query: Rows, ways: int, rng: np.random.Generator) -> Rows:
    """So many of these images, with a known and a new one among them."""
    sure = [row for side in (query[:ways], query[ways:]) for row in np.concatenate(side)[:1]]
    others = rng.permutation(np.setdiff1d(np.concatenate(query), sure))[: max(count - len(sure), 0)]
    return [np.intersect1d(rows, np.r_[sure, others]) for rows in query]


def _odd(
    kind: str | None, support: Rows, query: Rows, rest: Rows, total: int, rng: np.random.Generator
) -> tuple[Rows, Rows]:
    """`rest` has all that a class could add to an inbox. Rows from `total` on are those of `oddities.pictures`."""
    ways = sum(len(rows) > 0 for rows in support)
    if kind == "twins":
        support = [np.r_[rows, rows + total] for rows in support]
    elif kind == "shifted":
        query = [rows + total for rows in query]
    elif kind == "strays":
        query = query + list(total + rng.choice(STRAYS, (rng.integers(1, 4), 1), replace=False))
    elif kind in ("lone", "mostly_new"):
        query = [rows[:1] if (k >= ways) == (kind == "lone") else rows for k, rows in enumerate(query)]
    elif kind == "small":
        query = _only(9, query, ways, rng)
    elif kind == "dominant":
        largest = rest[0][:300]
        query = _only(len(largest) // 4, query, ways, rng)
        query[0] = largest
    elif kind in LOPSIDED:
        large = LOPSIDED[kind]
        share = rng.uniform(0.6, 0.95)
        largest = rest[large][:1000]
        query[large] = rest[large][:0]
        query = _only(int(len(largest) * (1 - share) / share), query, ways, rng)
        query[large] = largest
    return support, query


def _thinned(new_share: float, query: Rows, ways: int, rng: np.random.Generator) -> Rows:
    """Without some known images, or some new ones, so that the new ones have this share."""
    known, new = (rng.permutation(np.concatenate([np.zeros(0, int), *side])) for side in (query[:ways], query[ways:]))
    if not len(new):
        return query
    size = min(len(known) / (1 - new_share), len(new) / new_share)
    kept = np.r_[known[: max(1, round(size * (1 - new_share)))], new[: max(1, round(size * new_share))]]
    return [np.intersect1d(rows, kept) for rows in query]


def _drawn(sizes: np.ndarray, count: int, kind: str | None, rng: np.random.Generator) -> np.ndarray:
    """An inbox's classes. The one that is most of a lopsided inbox is drawn by its size."""
    if kind not in LOPSIDED:
        return rng.choice(len(sizes), count, replace=False)
    large = rng.choice(len(sizes), p=sizes / sizes.sum())
    others = rng.choice(np.delete(np.arange(len(sizes)), large), count - 1, replace=False)
    return np.insert(others, LOPSIDED[kind] % count, large)


def sample_inboxes(
    protocol: Protocol, classes: ClassRows, split: str, seed: int, teachable: np.ndarray | None
) -> tuple[TaskSet, list[str]]:
    """`teachable` marks the rows that may be taught, and then only the others may be in an inbox.

    A task's unlabelled images are of its classes, about as many as are in its inbox, and none of those.
    """
    pools = []
    shots = min(protocol.shape.max_shot, max(1, int(classes.counts.max(initial=2)) // 2))
    for rows in (start + np.arange(count) for start, count in zip(classes.starts, classes.counts, strict=True)):
        taught, asked = (rows, rows) if teachable is None else (rows[teachable[rows]], rows[~teachable[rows]])
        least = 1 if protocol.varied or protocol.halves or protocol.oddity == "long_tail" else shots
        if len(taught) >= least and len(asked) > (least if teachable is None else 0):
            pools.append((rows, taught, asked))
    protocol, notes = _fitted(protocol, len(pools), split)
    if shots < protocol.shape.max_shot:
        notes.append(f"Only {shots} images a class are taught, since the classes are small.")
    if len(pools) < len(classes):
        notes.append(f"Left out {len(classes) - len(pools)} classes with too few images.")
    assert protocol.inbox
    rng = np.random.default_rng(seed)
    low, high = protocol.inbox
    sizes = np.array([len(rows) for rows, _, _ in pools])
    tasks = []
    for number in range(protocol.tasks):
        ways = protocol.shape.n_way
        novel = protocol.shape.n_novel
        wanted = shots
        if protocol.varied and not protocol.halves:
            ways, novel = (int(rng.integers((most + 1) // 2, most + 1)) for most in (ways, novel))
            wanted = min(shots, (5, 1, 2, 10, 3)[number % 5])
        support = []
        query = []
        rest = []
        unlabelled = []
        oddity = MIXED[number % len(MIXED)] if protocol.oddity == "mixed" else protocol.oddity
        drawn = _drawn(sizes, ways + novel, oddity, rng)
        ranks = 1 + np.argsort(-sizes[drawn], kind="stable").argsort()
        for k, (chosen, rank) in enumerate(zip(drawn, ranks, strict=True)):
            rows, taught, asked = pools[chosen]
            own_shots = math.ceil(wanted / rank) if oddity == "long_tail" else wanted
            if protocol.halves:
                own_shots = len(rows) // 2
            support.append(rng.choice(taught, min(own_shots, len(taught), len(rows) - 1) * (k < ways), replace=False))
            size, others = (len(rows), 0) if protocol.everything else rng.integers(low, high + 1, 2)
            if oddity == "long_tail":
                size = math.ceil(COMMONEST / rank)
            rest.append(rng.permutation(np.setdiff1d(asked, support[-1])))
            query.append(rest[-1][:size])
            unlabelled.append(rng.permutation(np.setdiff1d(rows, np.r_[support[-1], query[-1]]))[:others])
        support, query = _odd(oddity, support, query, rest, int(classes.counts.sum()), rng)
        if protocol.new_share:
            query = _thinned(protocol.new_share, query, ways, rng)
        support_labels, labels = (np.repeat(np.arange(len(part)), list(map(len, part))) for part in (support, query))
        taught_rows, asked_rows, unlabelled_rows = map(np.concatenate, (support, query, unlabelled))
        unlabelled_rows = unlabelled_rows[~np.isin(unlabelled_rows, asked_rows)]
        tasks.append((taught_rows, support_labels, asked_rows, labels, np.array([ways]), unlabelled_rows))
    return TaskSet(protocol, *(padded(list(column)) for column in zip(*tasks, strict=True))), notes
