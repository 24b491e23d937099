"""Runs a frozen backbone in OpenVINO, where that is installed. It is converted once, and kept under PCOC_HOME."""

import os
import shutil
import sys
import time
import warnings
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from pipeline.console import warn
from pipeline.locations import digest, home, new_folder
from pipeline.model.compute import Compute
from pipeline.model.network import Model

LEAST_COSINE = 0.999  # To torch's features in float32. A backbone that falls short stays with torch.
KEPT = 8  # Converted backbones, the most recently used.
SMALL, TOGETHER = 128, 8  # Images of up to so many pixels a side go this many to a request.
DAY = 86_400  # Seconds.
_GRAPH = "backbone.xml"
_PRECISION = "precision.txt"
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
    """`Model.features`, with one request on each thread at a time.

    A small image is too little work to repay reading the weights, so where there are enough, several go together.
    """

    def __init__(self, graph: Path, precision: str) -> None:
        self._core = _openvino().Core()
        self._threads = torch.get_num_threads()
        self._options = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": self._threads,
            "NUM_STREAMS": self._threads,
            "ENABLE_CPU_PINNING": False,  # Every actor of a pool would take the first core.
        }
        self._read = self._core.read_model(graph)
        self._shape = self._read.input().partial_shape
        self._networks = {1: self._compile(1)}

    def _compile(self, images: int) -> Any:
        graph = self._read.clone()
        graph.reshape([images, *(side.get_length() for side in list(self._shape)[1:])])
        return self._core.compile_model(graph, "CPU", self._options)

    def in_requests(self, images: Tensor, sizes: list[int]) -> Tensor:
        for size in set(sizes) - self._networks.keys():
            self._networks[size] = self._compile(size)
        requests = [self._networks[size].create_infer_request() for size in sizes]
        for request, own in zip(requests, images.to(torch.uint8).contiguous().split(sizes), strict=True):
            request.start_async([own.numpy()])
        for request in requests:
            request.wait()
        return torch.cat([torch.from_numpy(request.get_output_tensor().data) for request in requests])

    def __call__(self, images: Tensor) -> Tensor:
        rounds = len(images) // (TOGETHER * self._threads) if self._shape[0].is_dynamic else 0
        full = rounds * self._threads
        return self.in_requests(images, [TOGETHER] * full + [1] * (len(images) - TOGETHER * full))


def _probe(size: int) -> Tensor:
    """The same pictures for every conversion: colour at all scales, as in photos, and two that are mostly blank."""
    generator = torch.Generator().manual_seed(0)
    grains = (torch.randn(4, 3, side, side, generator=generator) / side**0.5 for side in (2, 4, 8, 16, 32, 64))
    pictures = 128 + 60 * torch.stack([interpolate(grain, size, mode="bicubic") for grain in grains]).sum(0)
    pictures[2:] = pictures[2:].mean(1, keepdim=True)
    margin = size // 4
    pictures[2:] = pad(pictures[2:, :, margin:-margin, margin:-margin], [margin] * 4, value=255)
    return pictures.clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _convert(model: Model, dtype: torch.dtype, folder: Path) -> None:
    """Leaves the graph in `folder` with the first precision that gives torch's features, or else the reason."""
    size = model.config.framing.size
    probe = _probe(size)
    expected = model.features(probe, _EXACT)
    example, sizes = (probe[:2], [1, 3]) if size <= SMALL else (probe[:1], [1] * 4)
    shape = [-1 if size <= SMALL else 1, size, size, 3]
    openvino = _openvino()
    with warnings.catch_warnings(action="ignore"):
        graph = openvino.convert_model(_Features(model), example_input=example, input=shape)
    openvino.save_model(graph, folder / _GRAPH, compress_to_fp16=False)
    for precision in ("bf16", "f32") if dtype == torch.bfloat16 else ("f32",):
        found = Compiled(folder / _GRAPH, precision).in_requests(probe, sizes)
        cosine = torch.cosine_similarity(found, expected).min()
        if cosine >= LEAST_COSINE:
            (folder / _PRECISION).write_text(precision, "utf-8")
            return
    reason = f"its features have a cosine of only {cosine:.4f} to torch's"
    warn(f"OpenVINO does not suit {model.config.backbone}, so torch runs it: {reason}")
    for file in list(folder.iterdir()):
        file.unlink()
    (folder / _REFUSED).write_text(reason, "utf-8")


def _try_to_convert(model: Model, dtype: torch.dtype, folder: Path) -> None:
    """An error may pass, so the next process tries again. After two in a day, none tries until the day is over."""
    failures = folder.parent.with_name("openvino-failures") / folder.name
    recent = [file for file in failures.glob("*") if time.time() - file.stat().st_mtime < DAY]
    if len(recent) >= 2:
        return
    with new_folder(folder) as draft:
        warn(f"Converting {model.config.backbone} for OpenVINO, once.")
        try:
            _convert(model, dtype, draft)
        except Exception as error:  # Its converter raises many kinds, and torch can always take over.
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            warn(f"OpenVINO failed to convert {model.config.backbone}, so torch runs it for now: {cause}")
            failures.mkdir(parents=True, exist_ok=True)
            (failures / str(time.time_ns())).write_text(cause, "utf-8")
            raise OSError from error
    for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-KEPT]:
        shutil.rmtree(old)


def compiled(model: Model, dtype: torch.dtype, signature: str) -> Compiled | None:
    """None if torch has to run it."""
    folder = home() / "cache" / "openvino" / digest(signature, _openvino().get_version(), _PRECISION)
    with suppress(OSError):  # The conversion failed, another process finished first, or the cache is read-only.
        if not folder.exists():
            _try_to_convert(model, dtype, folder)
        os.utime(folder)
    if not folder.exists() or (folder / _REFUSED).exists():
        return None
    try:
        return Compiled(folder / _GRAPH, (folder / _PRECISION).read_text("utf-8"))
    except (RuntimeError, OSError):  # It is damaged, so the next process converts it again.
        shutil.rmtree(folder, ignore_errors=True)
        return None
