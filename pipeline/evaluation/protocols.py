"""Evaluation tasks: which images, in which order, and whether the learner keeps learning."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.episodes.task_shape import TaskShape, fit_task
from pipeline.errors import PcocError
from pipeline.heads.statistics import Classes, Evidence, stream_targets
from pipeline.store.store import ClassRows

BATCH_VALUES = 2**20  # Bounds the arrays of one batch of tasks.


@dataclass(frozen=True)
class Protocol:
    shape: TaskShape
    tasks: int = 300
    online: bool = False  # Learns each label after predicting it.
    base: bool = False  # The known classes are the model's base classes.
    zipf: bool = False  # No support set, and class k has a share 1/k of the queries.
    varied: bool = False  # Each task draws its own ways and shots, up to the shape's.
    auroc_by_task: bool = False
    inbox: tuple[int, int] | None = None  # The fewest and the most queries of a class, which are judged together too.
    everything: bool = False  # An inbox of all classes and images of the split.
    oddity: str | None = None  # What is odd about the inbox. docs/evaluation.md describes each.
    new_share: float | None = None  # An inbox is thinned until this share of its images are of new classes.
    halves: bool = False  # An inbox has all classes, and half of a known one's images are taught, whatever the shape.

    @property
    def teaches(self) -> bool:
        """Whether a task is a support set and then queries, as a recogniser meets them."""
        return not (self.online or self.base)


_TEN_AND_FIVE = TaskShape(10, 5, 1, 10, 10)
_INBOX = Protocol(TaskShape(20, 8, 5, 5), 100, auroc_by_task=True, inbox=(4, 19))
_ODDITIES = ("lone", "small", "dominant", "lopsided", "lopsided_new", "mostly_new", "twins", "shifted")
PROTOCOLS = {
    "open_set": Protocol(_TEN_AND_FIVE),
    "lifelong": Protocol(_TEN_AND_FIVE, online=True),
    "incremental": Protocol(_TEN_AND_FIVE, online=True, base=True),
    "incremental_frozen": Protocol(_TEN_AND_FIVE, base=True),
    "long_tail": Protocol(_TEN_AND_FIVE, online=True, zipf=True),
    "five_way_1shot": Protocol(TaskShape(5, 5, 1, 1, 15), 600, auroc_by_task=True),
    "five_way_5shot": Protocol(TaskShape(5, 5, 5, 5, 15), 600, auroc_by_task=True),
    "inbox": _INBOX,
    "inbox_nothing_new": replace(_INBOX, shape=TaskShape(20, 0, 5, 5)),
    "inbox_all": replace(_INBOX, tasks=5, everything=True),
    "inbox_varied": replace(_INBOX, shape=TaskShape(20, 8, 1, 10), varied=True),
    "inbox_strays": replace(_INBOX, shape=TaskShape(20, 0, 5, 5), oddity="strays"),
    "inbox_mixed": replace(_INBOX, shape=TaskShape(20, 8, 1, 10), varied=True, oddity="mixed"),
    "inbox_long_tail": replace(_INBOX, shape=TaskShape(20, 8, 1, 20), oddity="long_tail"),
    **{f"inbox_{oddity}": replace(_INBOX, oddity=oddity) for oddity in _ODDITIES},
    "varied": Protocol(TaskShape(14, 7, 1, 10, 6), varied=True),
}


@dataclass(frozen=True)
class Task:
    """One task's rows, without padding."""

    support: Tensor
    support_labels: Tensor
    query: Tensor
    unlabelled: Tensor


@dataclass(frozen=True)
class Batch:
    """B tasks as a classifier meets them. A target of K means novel, and -1 is padding."""

    evidence: Evidence
    targets: Tensor  # (B, Q)
    from_support: Tensor  # (B, Q): the query's class was known before the task's first query.
    tasks: "TaskSet | None" = None  # For the methods that need more than the evidence: the tasks' rows,
    z: Tensor | None = None  # and the embeddings (N, D) that those refer to.

    def each(self) -> Iterator[Task]:
        assert self.tasks
        t = self.tasks
        unlabelled = t.query[:, :0] if t.unlabelled is None else t.unlabelled
        return (
            Task(*(row[row >= 0] for row in rows))
            for rows in zip(t.support, t.support_labels, t.query, unlabelled, strict=True)
        )

    def pad(self, results: list[Tensor]) -> Tensor:
        """Each task's (queries,) or (queries, classes), as (B, Q) or (B, Q, K) with -inf for the classes it lacks."""
        table = results[0].new_zeros(self.evidence.dot.shape[: 1 + results[0].ndim])
        for line, result in zip(table, results, strict=True):
            line[tuple(map(slice, result.shape))] = result
            if result.ndim == 2:
                line[:, result.shape[1] :] = -torch.inf
        return table


@dataclass(frozen=True)
class TaskSet:
    """B tasks, as rows of an array of embeddings. Labels below `known` are support classes; -1 pads."""

    protocol: Protocol
    support: Tensor  # (B, S)
    support_labels: Tensor
    query: Tensor  # (B, Q)
    labels: Tensor
    known: Tensor  # (B, 1)
    unlabelled: Tensor | None = None  # (B, U)

    def __len__(self) -> int:
        return len(self.query)

    def __getitem__(self, part: slice) -> "TaskSet":
        arrays = (self.support, self.support_labels, self.query, self.labels, self.known, self.unlabelled)
        return TaskSet(self.protocol, *(array[part] for array in arrays if array is not None))

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1 if self.protocol.online else int(self.known.max())

    def to_batch(self, support: Tensor, query: Tensor, base: Classes | None, classes: int) -> Batch:
        """Computes each query's statistics against each class, from embeddings (B, S, D) and (B, Q, D)."""
        state = Classes.of(support, self.support_labels, classes)
        if self.protocol.base:
            assert base is not None
            state += base.padded(classes)
        from_support = (self.labels >= 0) & (self.labels < self.known)
        if self.protocol.online:
            evidence = state.stream(query, self.labels)
            return Batch(evidence, stream_targets(evidence, self.labels), from_support)
        return Batch(state.frozen(query), torch.where(self.labels < self.known, self.labels, classes), from_support)

    def batches(self, z: Tensor, base: Classes | None = None) -> Iterator[Batch]:
        classes = self.classes
        z = z.double()
        step = max(1, BATCH_VALUES // (self.query.shape[1] * max(classes, z.shape[1])))
        for start in range(0, len(self), step):
            part = self[start : start + step]
            yield replace(part.to_batch(z[part.support], z[part.query], base, classes), tasks=part, z=z)

    def _fitting(self, values: int) -> int:
        return max(1, values // (self.query.shape[1] * self.classes))

    def whole(self, z: Tensor, base: Classes | None = None, values: int = 4 * BATCH_VALUES) -> Batch:
        """The first tasks, as many as fit in `values`, as one batch to fit something on."""
        first = self[: self._fitting(values)]
        return replace(join(list(first.batches(z, base))), tasks=first, z=z)

    def kept(self, z: Tensor, base: Classes | None = None) -> Iterable[Batch]:
        """All tasks, to be scored again and again: as one batch if that is small, and else made afresh each time."""
        return [self.whole(z, base)] if len(self) <= self._fitting(4 * BATCH_VALUES) else _Pieces(self, z, base)


@dataclass(frozen=True)
class _Pieces:
    tasks: TaskSet
    z: Tensor
    base: Classes | None

    def __iter__(self) -> Iterator[Batch]:
        return self.tasks.batches(self.z, self.base)


def join(batches: list[Batch]) -> Batch:
    columns = [(e.counts, e.sum_sq, e.dot, e.z_sq, b.targets, b.from_support) for b in batches for e in [b.evidence]]
    counts, sum_sq, dot, z_sq, targets, from_support = map(torch.cat, zip(*columns, strict=True))
    return Batch(Evidence(counts, sum_sq, dot, z_sq, batches[0].evidence.dim), targets, from_support)


def fitted(protocol: Protocol, classes: ClassRows, split: str) -> tuple[Protocol, ClassRows, list[str]]:
    """The protocol shrunk to what the classes allow, the classes that it can use, and notes on both."""
    shape = replace(protocol.shape, n_way=1, max_shot=1) if protocol.base else protocol.shape
    fit = fit_task(classes, split, shape)
    return (
        replace(protocol, shape=fit.shape),
        classes.select(fit.usable),
        [] if protocol.varied else fit.notes,
    )


def _sizes(protocol: Protocol, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The shots and the queries of each of one task's classes, apart from base classes."""
    shape = protocol.shape
    ways = shape.n_way
    novel = shape.n_novel
    max_shot = shape.max_shot
    if protocol.zipf:
        share = 1 / np.arange(1, ways + novel + 1)
        return np.zeros(len(share), int), rng.multinomial(shape.n_query * len(share), share / share.sum())
    if protocol.base:
        ways = 0
    if protocol.varied:
        ways = int(rng.integers(min(3, ways), ways + 1))
        novel = min(novel, (ways + int(rng.integers(2))) // 2 or 1)
        max_shot = int(rng.choice([1, min(5, max_shot), max_shot, max_shot]))
    shots = np.zeros(ways + novel, int)
    shots[:ways] = rng.integers(min(shape.min_shot, max_shot), max_shot + 1, ways)
    return shots, np.full(len(shots), shape.n_query)


def sample_tasks(protocol: Protocol, classes: ClassRows, seed: int, base: ClassRows | None = None) -> TaskSet:
    """`protocol` must be fitted to `classes`. `base` has the unseen images of the base classes."""
    if protocol.base and base is None:
        raise PcocError("The incremental protocols need a model trained with --hold-out and --setting incremental.")
    rng = np.random.default_rng(seed)
    columns: list[list[np.ndarray]] = [[], [], [], [], []]
    for _ in range(protocol.tasks):
        shots, queries = _sizes(protocol, rng)
        chosen = rng.choice(len(classes), len(shots), replace=False)
        starts = classes.starts[chosen]
        counts = classes.counts[chosen]
        known = (shots > 0).sum()
        if protocol.base and base is not None:
            starts = np.r_[base.starts, starts]
            counts = np.r_[base.counts, counts]
            known = len(base)
            shots = np.zeros(len(starts), int)
            queries = np.full(len(starts), protocol.shape.n_query)
        if shots.any():
            shots = np.minimum(shots, protocol.shape.limits(counts)[0])
        sizes = np.minimum(shots + queries, counts)
        labels = np.repeat(np.arange(len(sizes)), sizes)
        picks = [
            rng.choice(count, size, replace=False) for count, size in zip(counts.tolist(), sizes.tolist(), strict=True)
        ]
        rows = starts[labels] + np.concatenate(picks)
        in_support = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels] < shots[labels]
        asked = rng.permutation(np.flatnonzero(~in_support))
        found = (rows[in_support], labels[in_support], rows[asked], labels[asked], np.array([known]))
        for column, values in zip(columns, found, strict=True):
            column.append(values)
    return TaskSet(protocol, *map(padded, columns))


def padded(rows: list[np.ndarray]) -> Tensor:
    table = np.full((len(rows), max(map(len, rows))), -1, np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return torch.from_numpy(table)
