"""Runs a frozen backbone in OpenVINO, where that is installed. It is converted once, and kept under PCOC_HOME."""

import os
import shutil
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.console import warn
from pipeline.locations import digest, home, new_folder
from pipeline.model.compute import Compute
from pipeline.model.network import Model

LEAST_COSINE = 0.999  # To torch's features in float32. A backbone that falls short stays with torch.
KEPT = 8  # Converted backbones, the most recently used.
_GRAPH = "backbone.xml"
_REFUSED = "refused.txt"
_EXACT = Compute(torch.device("cpu"))


def available() -> bool:
    return os.environ.get("PCOC_OPENVINO") != "0" and find_spec("openvino") is not None


def _openvino() -> Any:
    """Merely importing it would send a usage event. Without that module, it takes a silent stub of its own."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")


class _Features(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.features(images.float(), Compute(_EXACT.device, channels_last=False))


class Compiled:
    """`Model.features`, with one image on each thread at a time."""

    def __init__(self, graph: Path, dtype: torch.dtype) -> None:
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "NUM_STREAMS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # Every actor of a pool would take the first core.
        }
        self._network = _openvino().Core().compile_model(graph, "CPU", options)

    def __call__(self, images: Tensor) -> Tensor:
        requests = [self._network.create_infer_request() for _ in images]
        for request, image in zip(requests, images.to(torch.uint8).contiguous().numpy(), strict=True):
            request.start_async([image[None]])
        for request in requests:
            request.wait()
        return torch.cat([torch.from_numpy(request.get_output_tensor().data) for request in requests])


def _convert(model: Model, dtype: torch.dtype, sample: Tensor, folder: Path) -> None:
    """Leaves the graph in `folder`, or the reason why there is none."""
    expected = model.features(sample, _EXACT)
    openvino = _openvino()
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = openvino.convert_model(_Features(model), example_input=sample[:1], input=[*sample[:1].shape])
        openvino.save_model(graph, folder / _GRAPH, compress_to_fp16=False)
        cosine = torch.cosine_similarity(Compiled(folder / _GRAPH, dtype)(sample), expected).min()
        reason = None if cosine >= LEAST_COSINE else f"its features have a cosine of only {cosine:.4f} to torch's"
    except Exception as error:  # Its converter raises many kinds, and torch can always take over.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
    if reason:
        warn(f"OpenVINO does not suit {model.config.backbone}, so torch runs it: {reason}")
        for file in list(folder.iterdir()):
            file.unlink()
        (folder / _REFUSED).write_text(reason, "utf-8")


def compiled(model: Model, dtype: torch.dtype, signature: str, sample: Tensor) -> Compiled | None:
    """None if torch has to run it. `sample` has a few framed images, on which a conversion is checked."""
    folder = home() / "cache" / "openvino" / digest(signature, _openvino().get_version())
    with suppress(OSError):  # Another process may finish first, or the cache may be read-only.
        if not folder.exists():
            with new_folder(folder) as draft:
                warn(f"Converting {model.config.backbone} for OpenVINO, once.")
                _convert(model, dtype, sample.to(torch.uint8), draft)
            for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-KEPT]:
                shutil.rmtree(old)
        os.utime(folder)
    if not folder.exists() or (folder / _REFUSED).exists():
        return None
    try:
        return Compiled(folder / _GRAPH, dtype)
    except RuntimeError:  # It is damaged, so the next process converts it again.
        shutil.rmtree(folder, ignore_errors=True)
        return None
