"""What MLflow loads a logged model as: image files in base64 go in, and their embeddings come out.

Every logged model names this module, so it must stay where it is.
"""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.images.decoding import UnreadableImage
from pipeline.model.compute import Compute
from pipeline.model.embedder import Embedder
from pipeline.model.files import load_model


class _Encoder:
    def __init__(self, folder: str) -> None:
        self.embedder = Embedder(load_model(Path(folder)).requires_grad_(False), Compute(torch.device("cpu")))

    def predict(self, model_input: Any, params: Any = None) -> np.ndarray:
        rows = []
        for found in self.embedder.pictures([base64.b64decode(cell) for cell in model_input["image"]]):
            if isinstance(found, UnreadableImage):
                raise found
            rows.append(found.features)
        return self.embedder.model.project(torch.from_numpy(np.stack(rows))).numpy()


_load_pyfunc = _Encoder  # The name that MLflow looks for.
