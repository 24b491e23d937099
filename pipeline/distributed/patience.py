"""A piece of a long job is tried again after a passing fault of a disk or a bucket. This needs no Ray."""

import time
from collections.abc import Callable
from typing import Any

from pipeline.errors import PcocError
from pipeline.model.compute import is_out_of_memory
from pipeline.model.settings import ComputeSettings

Loader = Callable[[ComputeSettings], Callable[[Any], Any]]  # Loads a model, and gives the function to apply.
PAUSES = (1, 4, 15)  # Seconds before each further try.
OUT_OF_MEMORY = "A worker ran out of memory. Lower --workers, or use a smaller model. The same command does the rest."


def patiently(function: Callable[[Any], Any], item: Any) -> Any:
    pauses = list(PAUSES)
    while True:
        try:
            return function(item)
        except OSError as error:
            if not pauses:
                raise PcocError(
                    f"A piece failed {len(PAUSES) + 1} times: {error}. Once that is mended, run the same command."
                ) from None
            time.sleep(pauses.pop(0))
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise PcocError(OUT_OF_MEMORY) from None
            raise
