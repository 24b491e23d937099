"""An episode's forward pass as one module, which DistributedDataParallel can wrap."""

from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from pipeline.episodes.warp import warp
from pipeline.model.compute import Compute
from pipeline.model.network import Model
from pipeline.model.tokens import top_features
from pipeline.training.objectives import Arrays, Objective
from pipeline.training.replay import batch_norms, replayed

GPU_MULTIPLE = 32


class Learner(nn.Module):
    def __init__(
        self,
        model: Model,
        objective: Objective,
        compute: Compute,
        chunk_size: int | None = None,
        train_size: int | None = None,
        keep_statistics: bool = False,
        top: int = 0,
    ) -> None:
        """With `keep_statistics`, BatchNorm normalises by its running statistics and never updates them. Where an
        episode has tokens in place of images, they are for the last `top` blocks."""
        super().__init__()
        self.model = model
        self.objective = objective
        self.compute = compute
        self.chunk_size = chunk_size
        self.train_size = train_size or model.config.framing.size
        self.keep_statistics = keep_statistics
        self.top = top
        # cuDNN tunes itself anew for each batch size, so a GPU sees only a few of them.
        self.multiple = GPU_MULTIPLE if compute.device.type == "cuda" else 1

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in batch_norms(self.model.backbone):
            if self.keep_statistics or (norm.affine and not norm.weight.requires_grad):
                norm.eval()
        return self

    def chunk_to_fit(self) -> int:
        """The chunk size whose activations take 1 GiB, or a third of a GPU's memory."""
        kept: list[int] = []

        def count(saved: Tensor) -> Tensor:
            kept.append(saved.nbytes)
            return saved.detach()

        def held(images: int) -> int:
            kept.clear()
            with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved):
                self.model.eval().features(torch.zeros(images, *shape, device=device), self.compute)
            return sum(kept)

        device = self.compute.device
        shape = (self.train_size, self.train_size, 3)
        budget = torch.cuda.get_device_properties(device).total_memory // 3 if device.type == "cuda" else 2**30
        return max(4, budget // max(held(2) - held(1), 1))

    def forward(self, episode: Arrays) -> Arrays:
        inputs = episode["inputs"]
        features = inputs if inputs.ndim == 2 else self.features(episode)
        return self.objective(self.model, features, episode)

    def features(self, episode: Arrays) -> Tensor:
        """With a `chunk_size` this is gradient caching: no activations are kept, the head is differentiated
        first, and each chunk is then replayed to carry its features' gradients into the backbone."""
        count = len(episode["inputs"])
        arrays = [episode["inputs"], episode.get("geometry"), episode.get("colour")]
        chunks = -(-count // (self.chunk_size or count))
        if self.multiple > 1 and any(norm.training for norm in batch_norms(self.model.backbone)):
            # Repeats would enter BatchNorm's statistics. So sizes vary, and tuning for each would not pay.
            torch.backends.cudnn.benchmark = False
        elif self.multiple > 1:  # Filled up with repeats, whose features are dropped.
            size = -(-count // (chunks * self.multiple)) * self.multiple
            size = min(size, self.chunk_size or size)
            rows = torch.arange(chunks * size, device=episode["inputs"].device) % count
            arrays = [None if array is None else array[rows] for array in arrays]
        pieces = zip(*([None] * chunks if a is None else a.tensor_split(chunks) for a in arrays), strict=True)
        *first, last = (partial(self._embed, *piece) for piece in pieces)
        found = [replayed(first, self.model.backbone, self.compute.device)] if first else []
        # The backward pass begins with the last chunk, so keeping its activations does not raise the peak.
        return torch.cat([*found, last()])[:count]

    def _embed(self, inputs: Tensor, geometry: Tensor | None, colour: Tensor | None) -> Tensor:
        if inputs.ndim == 3:
            return top_features(self.model, inputs, self.top, self.compute)
        return self.model.features(warp(inputs, geometry, colour, self.train_size), self.compute)
