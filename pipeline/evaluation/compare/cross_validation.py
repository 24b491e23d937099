"""Cross-validation on a user's own classes, with the code that they are served."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.evaluation.baselines import STRENGTHS, logistic_logits
from pipeline.evaluation.scorecard import Scorecard, placements
from pipeline.evaluation.validation.tasks import Labelled
from pipeline.heads.calibration import fold_numbers
from pipeline.heads.constants import FALSE_ALARMS, FOLDS
from pipeline.knowledge.examples import Example
from pipeline.knowledge.settings import CalibrationSettings, RememberedSettings
from pipeline.knowledge.state import Knowledge
from pipeline.model.compute import Compute
from pipeline.model.network import Model

METRICS = ("accuracy", "auroc", "found", "false_alarms")
Marks = dict[str, np.ndarray]  # For each metric, each image's part in it: (N,), and NaN where it has none.


class Answers(NamedTuple):
    nearest: np.ndarray  # Class names.
    novelty: np.ndarray
    new: np.ndarray | None  # None for a method with no threshold of its own.


Method = Callable[[np.ndarray, np.ndarray], Answers]  # From the rows that are taught, about the rows that are asked.


def in_units(knowledge: Knowledge, a_class: int) -> tuple[list[Example], np.ndarray]:
    """Up to so many examples of each class, and a number that twins and the images of a group share."""
    taught = replace(knowledge, base={}).with_settings(groups=True).as_tensors
    examples, support = taught.sample(a_class)
    listed = list(examples)
    rows = [i for _, i in sorted({e.id: i for i, e in enumerate(listed)}.items())]  # An image may have two labels.
    return [listed[i] for i in rows], support.units.numpy()[rows]


@dataclass(frozen=True)
class Folds:
    examples: Sequence[Example]
    labels: np.ndarray  # (N,): numbers of classes.
    fold: np.ndarray  # (N,): -1 for an image that is only ever taught.

    @classmethod
    def of(cls, examples: Sequence[Example], units: np.ndarray, scored: np.ndarray) -> "Folds":
        """A unit is scored if all of its images may be, and its class has another."""
        labels = np.unique([example.label for example in examples], return_inverse=True)[1]
        _, first, unit = np.unique(units, return_index=True, return_inverse=True)
        usable = (np.bincount(unit, ~scored) == 0) & (np.bincount(labels[first])[labels[first]] > 1)
        fold = fold_numbers(*map(torch.from_numpy, (labels, unit, usable[unit])))
        return cls(examples, labels, fold.numpy())

    def marks(self, method: Method, false_alarms: float | None = None) -> Marks:
        """Each fold is named by the others. It is then asked again with a fifth of the classes hidden, beside those."""
        names = np.array([example.label for example in self.examples], object)
        rows = np.arange(len(self.labels))
        hit, among_known, among_new, found, alarms = np.full((5, len(rows)), np.nan)
        for number in np.unique(self.fold[self.fold >= 0]):
            out = self.fold == number
            hidden = self.labels % FOLDS == number
            hit[out] = method(rows[~out], rows[out]).nearest == names[out]
            known = rows[out & ~hidden]
            new = rows[hidden & (self.fold >= 0)]
            if len(known) and len(new):
                said = method(rows[~out & ~hidden], np.r_[known, new])
                low, high = np.split(said.novelty, [len(known)])
                among_known[known] = placements(-low, -high)
                among_new[new] = placements(high, low)
                cut = np.quantile(low, 1 - (false_alarms or FALSE_ALARMS), method="inverted_cdf")
                alarms[known], found[new] = np.split(said.novelty > cut if said.new is None else said.new, [len(known)])
        both = np.where(np.isnan(among_known), among_new, (among_known + among_new) / 2)
        return dict(zip(METRICS, (hit, np.where(np.isnan(among_new), among_known, both), found, alarms), strict=True))

    def served(self, model: Model, features: Tensor, settings: CalibrationSettings) -> Marks:
        rates = RememberedSettings(**settings.model_dump(include={"false_alarms", "novel_rate", "groups"}))
        examples = [replace(e, features=z) for e, z in zip(self.examples, features.numpy(), strict=True)]

        def answers(taught: np.ndarray, asked: np.ndarray) -> Answers:
            knowledge = Knowledge(model, settings=rates).taught(examples[i] for i in taught)
            said = knowledge.classifier.classify_all(features[asked])
            nearest = np.array(knowledge.labels, object)[said.log_joint[:, :-1].argmax(1).numpy()]
            return Answers(nearest, said.score.numpy(), said.new.numpy())

        return self.marks(answers)

    def logistic_regression(self, features: Tensor, false_alarms: float | None) -> Marks:
        """It is favoured twice: its C is the best of three on these very folds, and its threshold is read off them."""
        names = np.array([example.label for example in self.examples], object)

        def answers(strength: float, taught: np.ndarray, asked: np.ndarray) -> Answers:
            logits = logistic_logits(strength, features[taught], names[taught], features[asked])
            return Answers(np.unique(names[taught])[logits.argmax(1)], -logits.max(1), None)

        tried = [self.marks(partial(answers, strength), false_alarms) for strength in STRENGTHS]
        return max(tried, key=lambda marks: self.mean(overall(marks)))

    def by_class(self, values: np.ndarray) -> list[np.ndarray]:
        counted = ~np.isnan(values)
        return [values[counted & (self.labels == k)] for k in np.unique(self.labels[counted])]

    def mean(self, values: np.ndarray) -> float:
        """Each class counts alike."""
        parts = self.by_class(values)
        return float(np.mean([part.mean() for part in parts])) if parts else np.nan

    def margin(self, differences: np.ndarray, rivals: int = 1) -> float:
        """Half the width of a 95% interval of `mean`, by Student's t over the classes. For several `rivals` it is
        widened, so that all of their intervals hold together (Bonferroni).

        Classes can agree by chance, so the error is never taken for less than their images' spread implies.
        """
        from scipy.stats import t

        parts = self.by_class(differences)
        if len(parts) < 2:
            return np.inf
        between = np.var([part.mean() for part in parts], ddof=1)
        within = np.mean([part.var(ddof=1) / len(part) if len(part) > 1 else 0 for part in parts])
        return float(t.ppf(1 - 0.025 / rivals, len(parts) - 1) * (max(between, within) / len(parts)) ** 0.5)

    def scorecard(self, marks: Marks) -> Scorecard:
        """Class scores are accuracies. A model that was trained on the hidden classes has too good an AUROC."""
        found = {"known_accuracy": self.mean(marks["accuracy"]), "auroc": self.mean(marks["auroc"])}
        metrics = {name: float(np.nan_to_num(value)) for name, value in found.items()}
        own = [float(part.mean()) for part in self.by_class(marks["accuracy"])]
        return Scorecard(metrics={**metrics, "score": sum(metrics.values()) / 2}, classes={"own": own})


def overall(marks: Marks) -> np.ndarray:
    """Each image's mean of accuracy and AUROC."""
    return np.where(np.isnan(marks["auroc"]), marks["accuracy"], (marks["accuracy"] + marks["auroc"]) / 2)


@dataclass(frozen=True)
class HeldOutImages:
    """Validates a model that trains for a recogniser, on confirmed images that it does not train on."""

    folds: Folds
    images: Labelled  # The folds' examples, in their order.
    settings: CalibrationSettings

    def features(self, model: Model, compute: Compute) -> Tensor:
        return self.images.features(model, compute)

    @torch.no_grad()
    def scorecard(self, model: Model, features: Tensor) -> Scorecard:
        after_backbone = deepcopy(model, {id(model.backbone): torch.nn.Identity()}).cpu().requires_grad_(False)
        return self.folds.scorecard(self.folds.served(after_backbone, features, self.settings))
