"""The recogniser as a method: the very code that `teach`, `predict` and `discover` run, on their defaults."""

from dataclasses import dataclass

from torch import Tensor

from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import Batch, Task
from pipeline.model.embedder import Embedded
from pipeline.model.network import Model
from pipeline.recognition.classifier import Verdicts
from pipeline.recognition.discovery import Inbox, Sorted
from pipeline.recognition.examples import Example
from pipeline.recognition.knowledge import Knowledge


def outcomes(batch: Batch, verdicts: list[Verdicts], groups: list[Tensor] | None = None) -> Outcomes:
    known, novel = batch.pad([v.log_joint[:, :-1] for v in verdicts]), batch.pad([v.log_joint[:, -1] for v in verdicts])
    flagged = batch.pad([v.new for v in verdicts])
    return Outcomes.of(batch, known, novel[..., None], flagged=flagged, groups=batch.pad(groups) if groups else None)


def sorted_outcomes(batch: Batch, found: list[Sorted]) -> Outcomes:
    return outcomes(batch, [one.verdicts for one in found], [one.group for one in found])


@dataclass(frozen=True)
class Served:
    model: Model
    features: Tensor  # The backbone's, of the rows that tasks refer to.

    def taught(self, task: Task) -> Knowledge:
        """It knows the task's classes alone, in their order."""
        pairs = zip(task.support.tolist(), task.support_labels.tolist(), strict=True)
        examples = [Example(str(label), str(row), self.features[row].numpy()) for row, label in pairs]
        return Knowledge(self.model, {}).taught(examples)

    def inbox(self, task: Task) -> Inbox:
        return Inbox.of(self.taught(task), self.features[task.query])

    def _predict(self, task: Task, unlabelled: bool) -> Verdicts:
        spare = [Embedded(str(row), self.features[row].numpy()) for row in task.unlabelled.tolist() if unlabelled]
        return self.taught(task).with_unlabelled(spare).calibrated().classifier.classify(self.features[task.query])

    def recognizer(self, batch: Batch) -> Outcomes:
        return outcomes(batch, [self._predict(task, unlabelled=False) for task in batch.each()])

    def recognizer_unlabelled(self, batch: Batch) -> Outcomes:
        return outcomes(batch, [self._predict(task, unlabelled=True) for task in batch.each()])

    def discover(self, batch: Batch) -> Outcomes:
        return sorted_outcomes(batch, [self.inbox(task).sort(self.model.config.grouping) for task in batch.each()])
