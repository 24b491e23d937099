"""Keeps the next episodes ready, and sends them to the device without waiting."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from pipeline.episodes.tasks import Episode
from pipeline.training.objectives import Arrays

AHEAD = 2


@contextmanager
def prefetch(episodes: Iterator[Episode], device: torch.device) -> Iterator[Iterator[Arrays]]:
    """Starts at once. Images travel as uint8, through pinned memory on a GPU."""

    def fetch() -> Arrays | None:
        episode = next(episodes, None)
        if episode is None:
            return None
        arrays = {name: torch.from_numpy(array) for name, array in episode.items()}
        if device.type != "cuda":
            return arrays
        with torch.cuda.device(device):  # A new thread would otherwise open a context on GPU 0.
            return {name: array.pin_memory() for name, array in arrays.items()}

    def on_device() -> Iterator[Arrays]:
        while (arrays := pending.popleft().result()) is not None:
            pending.append(thread.submit(fetch))
            yield {name: array.to(device, non_blocking=True) for name, array in arrays.items()}

    thread = ThreadPoolExecutor(1)
    try:
        pending = deque(thread.submit(fetch) for _ in range(AHEAD))
        yield on_device()
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
