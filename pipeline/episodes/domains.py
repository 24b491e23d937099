"""Inboxes of cached features from several domains and backbones, with the troubles that real ones have."""

from dataclasses import dataclass

import numpy as np

from pipeline.episodes.inboxes import MAX_CLASSES, Inboxes, log_uniform
from pipeline.episodes.tasks import Episode
from pipeline.store.store import ClassRows


@dataclass(frozen=True)
class Domain:
    """One source's features from one backbone."""

    name: str
    backbone: str
    episodes: Inboxes


@dataclass(frozen=True)
class Domains:
    """Each episode is a pure function of (seed, index)."""

    domains: tuple[Domain, ...]
    seed: int

    def __call__(self, index: int) -> Episode:
        rng = np.random.default_rng([self.seed, index, 3])
        weights = np.array([one.episodes.classes.counts.sum() for one in self.domains]) ** 0.25
        domain = self.domains[rng.choice(len(weights), p=weights / weights.sum())]
        chance = rng.random()
        if chance < 0.12:
            return _generated(rng, index, self.seed)
        if chance < 0.18:  # With troubles too.
            episode = _generated(rng, index, self.seed)
            others = []
        else:
            episode = domain.episodes(index)
            others = [d for d in self.domains if d.backbone == domain.backbone and d.name != domain.name]
        z, labels, support, query = (episode[name] for name in ("inputs", "labels", "support", "query"))
        z = z.astype(np.float32)
        if rng.random() < 0.09:
            labels, support, query = _one_varied_class(rng, z, labels, support, query)
        centre = z.mean(0) * (rng.random() < 0.2 and labels.max() > 7)  # As a trained output layer does.
        if alike := rng.random() < 0.1:
            support, query = _taught_alike(rng, z, labels, support, query)
        means = np.stack([z[labels == k].mean(0) if (labels == k).any() else z[0] for k in range(labels.max() + 1)])
        residuals = z - means[labels]
        spread = np.sqrt(np.square(residuals).mean())
        if rng.random() < 0.15:  # Tighter classes, as an encoder has that was trained on the domain.
            z -= rng.uniform(0, 0.6) * residuals
        if rng.random() < (0.5 if alike else 0.14):
            z[query] = _shifted(rng, z[query], labels[query], residuals, spread)
        added = []
        if rng.random() < 0.05:  # Twins.
            rows = np.r_[support, query][rng.random(len(support) + len(query)) < rng.random()][:300]
            noise = rng.uniform(0, 0.6) * spread * rng.standard_normal((len(rows), z.shape[1]), np.float32)
            added.append((z[rows] + noise, labels[rows], np.isin(rows, support)))
        if others and rng.random() < 0.2:  # Strays.
            other = others[rng.integers(len(others))].episodes
            count = rng.integers(1, 4)
            picks = rng.integers(len(other.classes.rows()), size=count)
            kinds = labels.max() + 1 + other.classes.labels()[picks]
            added.append((other.read(other.classes.rows()[picks]), kinds, np.zeros(count, bool)))
        for more, kinds, taught in added:
            rows = len(z) + np.arange(len(more))
            support = np.r_[support, rows[taught]]
            query = np.r_[query, rows[~taught]]
            z = np.r_[z, more]
            labels = np.r_[labels, kinds]
        z -= centre
        if rng.random() < 0.25:  # A narrower, and so weaker, encoder.
            z = z[:, rng.permutation(z.shape[1])[: round(log_uniform(rng, 32, 256))]]
        inputs = np.ascontiguousarray(z, np.float32)
        return {
            "inputs": inputs,
            "labels": labels,
            "support": support,
            "query": query,
            "unlabelled": episode["unlabelled"],
        }


def _one_varied_class(
    rng: np.random.Generator, z: np.ndarray, labels: np.ndarray, support: np.ndarray, query: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Neighbouring classes become one, as detritus or empty frames are, and it is most of the inbox."""
    kinds = np.unique(labels)
    shots = (labels[support] == 0).sum()
    means = np.stack([z[labels == k].mean(0) for k in kinds])
    distances = np.linalg.norm(means - means[0], axis=1) * rng.lognormal(0, 0.1, len(kinds))
    merged = np.isin(labels, kinds[distances.argsort()[: min(rng.integers(2, 7), 1 + len(kinds) // 3)]])
    labels = np.unique(np.where(merged, 0, labels), return_inverse=True)[1]

    both = np.r_[support, query]
    own = rng.permutation(both[merged[both]])
    others = rng.permutation(query[~merged[query]])
    share = rng.uniform(0.45, 0.9)
    asked = np.r_[own[shots:], others[: max(2, int((len(own) - shots) * (1 - share) / share))]]
    return labels, np.r_[own[:shots], support[~merged[support]]], asked


def _taught_alike(
    rng: np.random.Generator, z: np.ndarray, labels: np.ndarray, support: np.ndarray, query: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Teaches a class's most typical images, as a reviewer does, or those most like one of them, as from one day."""
    rows = np.r_[support, query]
    typical = rng.random() < 0.5
    taught = []
    for k, shots in enumerate(np.bincount(labels[support])):
        own = rows[labels[rows] == k]
        distances = np.linalg.norm(z[own] - (z[own].mean(0) if typical else z[own[0]]), axis=1)
        taught.append(own[(distances * rng.lognormal(0, 0.1, len(own))).argsort()[:shots]])
    return np.concatenate(taught), np.setdiff1d(rows, np.concatenate(taught))


def _shifted(
    rng: np.random.Generator, z: np.ndarray, labels: np.ndarray, residuals: np.ndarray, spread: float
) -> np.ndarray:
    """Another lamp or camera moves all images one way, and blurs them. Another day moves each class its own way."""
    kinds = labels * (rng.random() < 0.6)
    ways = residuals[rng.integers(len(residuals), size=kinds.max() + 1)]
    ways = ways + spread * rng.standard_normal(ways.shape, np.float32)
    blur = rng.uniform(0, 0.6) * spread * rng.standard_normal(z.shape, np.float32)
    return z + rng.uniform(0.1, 0.9) * rng.lognormal(0, 0.25, (len(z), 1)) * ways[kinds] + blur


def _generated(rng: np.random.Generator, index: int, seed: int) -> Episode:
    """Gaussian classes, as in Eq. 4, with nuisance directions. They keep the head sound on encoders unlike ours."""
    dim = round(log_uniform(rng, 24, 512))
    kinds = 3 * MAX_CLASSES // 2
    classes = ClassRows.packed([""] * kinds, rng.integers(20, 120, kinds))
    episode = Inboxes(classes, np.asarray, seed, "none", False)(index)
    labels = episode["labels"]
    rank = min(dim, round(log_uniform(rng, 24, 1024)))
    # Classes begin to overlap where the noise's variance is about a quarter of √rank.
    noise = rank**0.25 * (rng.uniform(0.35, 0.75) if rng.random() < 0.75 else rng.uniform(0.08, 0.35))
    z = rng.standard_normal((labels.max() + 1, rank))[labels] + noise * rng.standard_normal((len(labels), rank))
    z = z @ np.linalg.qr(rng.standard_normal((dim, rank)))[0].T * (dim / rank) ** 0.5
    nuisance = rng.choice([0, rng.uniform(0, 0.6)]) * rng.standard_normal((len(z), 6)) @ rng.standard_normal((6, dim))
    inputs = (z + nuisance + rng.uniform(0, 2) * rng.standard_normal(dim)).astype(np.float32)
    return {name: episode[name] for name in ("labels", "support", "query", "unlabelled")} | {"inputs": inputs}
