"""The recogniser as a method: the very code that `teach`, `predict` and `discover` run, on their defaults."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import Batch, Task
from pipeline.heads.decision import Verdicts
from pipeline.knowledge.examples import Example
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.transductive import judged_together
from pipeline.model.embedder import Embedded
from pipeline.model.network import Model


def outcomes(batch: Batch, verdicts: list[Verdicts], groups: list[Tensor] | None = None) -> Outcomes:
    known = batch.pad([v.log_joint[:, :-1] for v in verdicts])
    novel = batch.pad([v.log_joint[:, -1] for v in verdicts])
    flagged = batch.pad([v.new for v in verdicts])
    return Outcomes.of(batch, known, novel[..., None], flagged=flagged, groups=batch.pad(groups) if groups else None)


@dataclass(frozen=True)
class RecognizerMethods:
    model: Model
    features: Tensor  # The backbone's, of the rows that tasks refer to.

    def taught(self, task: Task) -> Knowledge:
        """It knows the task's classes alone, in their order."""
        pairs = zip(task.support.tolist(), task.support_labels.tolist(), strict=True)
        examples = [Example(str(label), str(row), self.features[row].numpy()) for row, label in pairs]
        return Knowledge(self.model).taught(examples)

    def _predict(self, task: Task, unlabelled: bool) -> Verdicts:
        others = [Embedded(str(row), self.features[row].numpy()) for row in task.unlabelled.tolist() if unlabelled]
        return self.taught(task).with_unlabelled(others).classifier.classify_all(self.features[task.query])

    def recognizer(self, batch: Batch) -> Outcomes:
        return outcomes(batch, [self._predict(task, unlabelled=False) for task in batch.each()])

    def recognizer_unlabelled(self, batch: Batch) -> Outcomes:
        return outcomes(batch, [self._predict(task, unlabelled=True) for task in batch.each()])

    @cached_property
    def _uncorrected(self) -> "RecognizerMethods":
        model = self.model.sharing_backbone()
        model.served = self.model.served.uncorrected()
        return replace(self, model=model)

    def recognizer_plain(self, batch: Batch) -> Outcomes:
        return self._uncorrected.recognizer(batch)

    @torch.no_grad()
    def discover(self, batch: Batch) -> Outcomes:
        verdicts = []
        groups = []
        for task in batch.each():
            ((inbox, found, _),) = judged_together(self.taught(task), [self.features[task.query]])
            verdicts.append(found)
            groups.append(inbox.groups(self.model.served, found.probabilities[:, -1], found.new))
        return outcomes(batch, verdicts, groups)
