"""A user's baseline: `method(support, support_labels, query)` gives class scores (Q, K) and novelty scores (Q,)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import Batch, Task
from pipeline.plugins import own_instance


class OwnMethod:
    def __init__(self, name: str) -> None:
        self.name = name
        self.method = own_instance(name, "method")

    def _scores(self, z: Tensor, task: Task) -> tuple[Tensor, Tensor]:
        found = self.method(z[task.support].float(), task.support_labels, z[task.query].float())
        shapes = [(len(task.query), int(task.support_labels.max()) + 1), (len(task.query),)]
        arrays = [torch.as_tensor(array).double() for array in found] if isinstance(found, tuple | list) else []
        if [array.shape for array in arrays] != shapes or any(array.isnan().any() for array in arrays):
            raise PcocError(f"The method {self.name} must return two arrays without NaN, of shapes {shapes}.")
        return arrays[0], arrays[1]

    def __call__(self, batch: Batch) -> Outcomes:
        assert batch.z is not None
        known, novelty = zip(*(self._scores(batch.z, task) for task in batch.each()), strict=True)
        outcomes = Outcomes.of(batch, batch.pad(list(known)), torch.zeros(1, dtype=torch.float64))
        return replace(outcomes, novelty=np.nan_to_num(batch.pad(list(novelty)).numpy()))
