"""Inboxes whose classes have names: right ones, useless ones and misleading ones, with images or without."""

from dataclasses import dataclass

import numpy as np

from pipeline.episodes.inboxes import Inboxes
from pipeline.episodes.tasks import Episode

SHIFT = 2.0  # Of all logits in an episode. Their level differs from domain to domain, and there are few to learn from.


@dataclass(frozen=True)
class NamedDomain:
    inboxes: Inboxes
    vectors: np.ndarray  # (classes, W + 1), of their names.


@dataclass(frozen=True)
class NamedInboxes:
    """Each episode is a pure function of (seed, index). Its classes with images come first, then those with only a
    name, and last the new ones. `names` has a row for each but those, of zeros where a class has no name."""

    domains: tuple[NamedDomain, ...]
    seed: int
    widths: tuple[int, ...]  # Of the features' parts.
    start: int  # Of the features that names go with.

    def _telling(self, domain: NamedDomain, features: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """(N,): whether an image's class has its own name among the two that fit it best."""
        logits = features[:, self.start : self.start + domain.vectors.shape[1] - 1] @ domain.vectors[:, :-1].T
        best = {kind: logits[kinds == kind].mean(0).argsort()[-2:] for kind in np.unique(kinds)}
        return np.array([kind in best[kind] for kind in kinds])

    def __call__(self, index: int) -> Episode:
        rng = np.random.default_rng([self.seed, index, 4])
        domain = self.domains[rng.integers(len(self.domains))]
        episode = domain.inboxes(index)
        labels = episode["labels"]
        kinds = domain.inboxes.classes.labels()[episode["rows"]]
        known = labels[episode["support"]].max() + 1
        imaged = rng.choice([known, 0, rng.integers(known + 1)], p=[0.55, 0.25, 0.2])
        shots = rng.choice([1, 2, 1000], p=[0.4, 0.1, 0.5])
        support = [episode["support"][labels[episode["support"]] == k][:shots] for k in range(imaged)]

        names = domain.vectors[[kinds[labels == k][0] for k in range(known)]]
        others = [other.vectors for other in self.domains if other is not domain] or [names[:0]]
        names[:imaged] = _spoiled(rng, names[:imaged], others[rng.integers(len(others))])
        if not names.any():
            names[0] = domain.vectors[kinds[labels == 0][0]]
        absent = _absent(rng, np.delete(domain.vectors, kinds, 0), np.concatenate(others))
        names = np.concatenate([names, absent])
        names[:, -1] += rng.normal(0, SHIFT) * names.any(1)
        # A name that does not pick out its class has taught nothing. It is better that such images come as new groups.
        untaught = (labels >= known) | ((labels >= imaged) & ~self._telling(domain, episode["inputs"], kinds))
        return {
            "inputs": episode["inputs"],
            "labels": labels + len(names) * untaught,
            "kinds": kinds,
            "support": np.concatenate([np.zeros(0, int), *support]),
            "query": episode["query"],
            "names": names,
            "widths": np.array(self.widths),
            "start": np.array([self.start]),
        }


def _spoiled(rng: np.random.Generator, names: np.ndarray, strangers: np.ndarray) -> np.ndarray:
    """Some or all of them are swapped among themselves or for another domain's, mixed up, or left out."""
    share = rng.choice([0, rng.random(), 1], p=[0.6, 0.2, 0.2])
    rows = np.flatnonzero(rng.random(len(names)) < share)
    swapped = rng.permutation(names[rows])
    vague = swapped + rng.uniform(0.2, 0.6) * (names[rows] - swapped)
    ways = [swapped, vague, 0 * swapped]
    if len(strangers):
        ways += [np.resize(rng.permutation(strangers), names[rows].shape)] * 2
    spoiled = names.copy()
    spoiled[rows] = ways[rng.integers(len(ways))]
    return spoiled


def _absent(rng: np.random.Generator, unused: np.ndarray, strangers: np.ndarray) -> np.ndarray:
    """A list often names more than turns up."""
    if rng.random() < 0.7:
        return unused[:0]
    return np.concatenate([rng.permutation(own)[: round(rng.random() ** 2 * len(own))] for own in (unused, strangers)])
