"""A training worker's episodes, made by Ray Data tasks."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import ray.data
from ray.data import ExecutionResources, TaskPoolStrategy

from pipeline.distributed.runtime import data_context, packed, unpacked
from pipeline.episodes.tasks import Episode

try:
    from ray.data._internal.execution.execution_callback import ExecutionCallback
except ImportError:  # The name is private. Without it, training is only slower.
    ExecutionCallback = object

BLOCK_BYTES = 2**24
MAX_BLOCKS = 200  # Of a dataset. Ray plans them all before the first, so a long run takes one dataset after another.
BUFFER_BYTES = 2**28  # Of episodes made ahead, for each worker.
SHORTEST_REST, LONGEST_REST = 0.05, 0.5  # Seconds.


class Rest(ExecutionCallback):
    """Sleeps at each step, because Ray Data busy-waits on a full buffer and takes a core and the GIL from training."""

    seconds = SHORTEST_REST

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(Rest.seconds)


def _paced(episodes: Iterator[Episode]) -> Iterator[Episode]:
    """The longer that training takes over an episode, the longer Ray Data may rest. Its steps are not free."""
    for episode in episodes:
        given = time.monotonic()
        yield episode
        Rest.seconds = min(max((time.monotonic() - given) / 2, SHORTEST_REST), LONGEST_REST)


def ray_stream(tasks: int, episodes: Callable[[int], Episode], indices: range) -> Iterator[Episode]:
    """Each worker builds its own dataset of indices: splitting a shared one would drop or reorder rows."""
    if ExecutionCallback is not object:
        os.environ["RAY_DATA_EXECUTION_CALLBACKS"] = f"{__name__}.{Rest.__name__}"
    context = data_context()
    context.target_max_block_size = BLOCK_BYTES
    buffer = BUFFER_BYTES
    per_block = 8
    window = len(indices)
    if tasks > 1:
        tasks += tasks // 2  # Spares, since a short task spends a quarter of its time waiting to be scheduled.
        # Blocks come out in order, so tasks work side by side only if all of their output fits the buffer.
        size = sum(array.nbytes for array in episodes(indices[0]).values())
        buffer = max(buffer, 4 * tasks * max(size, BLOCK_BYTES))
        per_block = max(1, min(64, 2 * BLOCK_BYTES // size))
        window = per_block * MAX_BLOCKS
    context.execution_options.resource_limits = ExecutionResources.for_limits(object_store_memory=buffer)
    for start in range(0, len(indices), window):
        yield from _paced(_made(tasks, episodes, indices[start : start + window], per_block))


def _made(tasks: int, episodes: Callable[[int], Episode], indices: range, per_block: int) -> Iterator[Episode]:
    def make(row: pa.Table) -> pa.Table:
        return packed(episodes, indices[row.column("id")[0].as_py()])

    dataset = ray.data.range(len(indices), override_num_blocks=min(MAX_BLOCKS, -(-len(indices) // per_block)))
    # Tasks that ask for little: an actor, or a whole CPU, would wait for ever beside the workers of a small machine.
    return unpacked(
        dataset.map_batches(
            make, batch_size=1, batch_format="pyarrow", num_cpus=0.25, compute=TaskPoolStrategy(size=tasks)
        )
    )
