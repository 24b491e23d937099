"""The device, precision and memory layout that the backbone runs with."""

import ctypes
import os
import platform
import shutil
import warnings
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.model.settings import ComputeSettings

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype = torch.float32
    channels_last: bool = True

    @classmethod
    def start(cls, settings: ComputeSettings, device: torch.device | None = None) -> "Compute":
        """Applies the settings to this process."""
        device = device or _device(settings.device)
        if settings.threads:
            torch.set_num_threads(settings.threads)
        if settings.keep_freed_memory and platform.libc_ver()[0] == "glibc" and os.name == "posix":
            # Half of a CPU step is otherwise spent faulting in pages that the last step gave back.
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_MAX, 0)
            libc.mallopt(_M_TRIM_THRESHOLD, -1)
        dtype = _dtype(settings.precision, device)
        if device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # It would give float32 convolutions ten bits of precision.
        return cls(device, dtype, settings.channels_last)

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def place(self, module: nn.Module) -> None:
        module.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        reduced = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if reduced else None, enabled=reduced)


@cache
def _device(wanted: str) -> torch.device:
    if wanted != "cpu" and not (trouble := cuda_trouble()):
        return torch.device("cuda")
    if wanted == "cuda":
        raise PcocError(
            f"--device cuda was asked for, but torch finds no GPU that it can use. {trouble} Or use --device cpu."
        )
    if wanted == "auto" and shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        warn(f"This machine has NVIDIA's driver, but the CPU does the work. {trouble}")
    return torch.device("cpu")


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Emulated bf16 is far slower than float32.
    return torch.bfloat16 if cpu_has("avx512_bf16") else torch.float32


def cpu_has(feature: str) -> bool:
    """torch tells this only by private functions. Where one has gone, the answer is no."""
    return bool(getattr(torch.cpu, f"_is_{feature}_supported", bool)())


def cuda_trouble() -> str | None:
    """The cause and the remedy, or None. A card can be visible and yet too old, so something is computed on it."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA. Install a build with it, from pytorch.org."
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        return (
            f"{cause}. torch {torch.__version__} needs a driver and a card for CUDA {torch.version.cuda}: update the "
            "driver, or install from pytorch.org a build for the CUDA version that nvidia-smi shows."
        )
    return None


def cuda_works() -> bool:
    return cuda_trouble() is None


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in str(error)
