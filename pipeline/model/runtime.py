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
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from pipeline.console import warn
from pipeline.locations import digest, home, new_folder
from pipeline.model.compute import Compute
from pipeline.model.network import Model

LEAST_COSINE = 0.999  # To torch's features in float32. A backbone that falls short stays with torch.
KEPT = 12  # Graphs, the most recently used. An inspection has three.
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


class Taps(NamedTuple):
    """What `Model.maps` is asked for."""

    size: int
    depths: tuple[float, ...]


def _outputs(model: Model, taps: Taps | None, images: Tensor, compute: Compute) -> list[Tensor]:
    return model.maps(images, compute, taps.depths) if taps else [model.features(images, compute)]


class _Features(nn.Module):
    def __init__(self, model: Model, taps: Taps | None) -> None:
        super().__init__()
        self.model = model
        self.taps = taps

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(_outputs(self.model, self.taps, images.float(), Compute(_EXACT.device, channels_last=False)))


class Compiled:
    """`Model.features` or `Model.maps`, with one request on each thread at a time.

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

    def in_requests(self, images: Tensor, sizes: list[int]) -> list[Tensor]:
        for size in set(sizes) - self._networks.keys():
            self._networks[size] = self._compile(size)
        requests = [self._networks[size].create_infer_request() for size in sizes]
        for request, own in zip(requests, images.to(torch.uint8).contiguous().split(sizes), strict=True):
            request.start_async([own.numpy()])
        for request in requests:
            request.wait()
        outputs = zip(*(request.output_tensors for request in requests), strict=True)
        return [torch.cat([torch.from_numpy(part.data) for part in parts]) for parts in outputs]

    def features(self, images: Tensor) -> Tensor:
        return self.outputs(images)[0]

    def outputs(self, images: Tensor) -> list[Tensor]:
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


def _convert(traced: _Features, probe: Tensor, expected: list[Tensor], dtype: torch.dtype, folder: Path) -> None:
    """Leaves the graph in `folder` with the first precision that gives torch's features, or else the reason."""
    size = probe.shape[1]
    example, sizes = (probe[:2], [1, 3]) if size <= SMALL else (probe[:1], [1] * 4)
    shape = [-1 if size <= SMALL else 1, size, size, 3]
    openvino = _openvino()
    with warnings.catch_warnings(action="ignore"):
        graph = openvino.convert_model(traced, example_input=example, input=shape)
    openvino.save_model(graph, folder / _GRAPH, compress_to_fp16=False)
    for precision in ("bf16", "f32") if dtype == torch.bfloat16 else ("f32",):
        found = Compiled(folder / _GRAPH, precision).in_requests(probe, sizes)
        pairs = zip(found, expected, strict=True)
        cosine = min(torch.cosine_similarity(ours.flatten(1), exact.flatten(1)).min().item() for ours, exact in pairs)
        if cosine >= LEAST_COSINE:
            (folder / _PRECISION).write_text(precision, "utf-8")
            return
    reason = f"its features have a cosine of only {cosine:.4f} to torch's"
    warn(f"OpenVINO does not suit {traced.model.config.backbone}, so torch runs it: {reason}")
    for file in list(folder.iterdir()):
        file.unlink()
    (folder / _REFUSED).write_text(reason, "utf-8")


def _try_to_convert(model: Model, taps: Taps | None, dtype: torch.dtype, folder: Path) -> None:
    """An error may pass, so the next process tries again. After two in a day, none tries until the day is over."""
    failures = folder.parent.with_name("openvino-failures") / folder.name
    recent = [file for file in failures.glob("*") if time.time() - file.stat().st_mtime < DAY]
    if len(recent) >= 2:
        return
    probe = _probe(taps.size if taps else model.config.framing.size)
    expected = _outputs(model, taps, probe, _EXACT)
    with new_folder(folder) as draft:
        what = f"'s patches at {taps.size} px" if taps else ""
        warn(f"Converting {model.config.backbone}{what} for OpenVINO, once.")
        try:
            _convert(_Features(model, taps), probe, expected, dtype, draft)
        except Exception as error:  # Its converter raises many kinds, and torch can always take over.
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            warn(f"OpenVINO failed to convert {model.config.backbone}, so torch runs it for now: {cause}")
            failures.mkdir(parents=True, exist_ok=True)
            (failures / str(time.time_ns())).write_text(cause, "utf-8")
            raise OSError from error
    for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-KEPT]:
        shutil.rmtree(old)


def compiled(model: Model, dtype: torch.dtype, signature: str, taps: Taps | None = None) -> Compiled | None:
    """None if torch has to run it."""
    folder = home() / "cache" / "openvino" / digest(signature, taps, _openvino().get_version())
    with suppress(OSError):  # The conversion failed, another process finished first, or the cache is read-only.
        if not folder.exists():
            _try_to_convert(model, taps, dtype, folder)
        os.utime(folder)
    if not folder.exists() or (folder / _REFUSED).exists():
        return None
    try:
        return Compiled(folder / _GRAPH, (folder / _PRECISION).read_text("utf-8"))
    except (RuntimeError, OSError):  # It is damaged, so the next process converts it again.
        shutil.rmtree(folder, ignore_errors=True)
        return None
