"""Joins the cluster that RAY_ADDRESS names, as in a submitted job, or starts one on this machine."""

import logging
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

if not os.environ.get("RAY_ADDRESS"):
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray then listens on 127.0.0.1 alone.
    os.environ.setdefault("RAY_AUTH_MODE", "token")  # Older versions need to be told.

import pyarrow as pa
import ray

from pipeline.errors import PcocError
from pipeline.locations import home


def connect() -> None:
    if ray.is_initialized():
        return
    warnings.filterwarnings("ignore", module="ray")
    address = os.environ.get("RAY_ADDRESS") or "local"
    own = {"include_dashboard": False} if address == "local" else {}
    # Every node caches under the home that this job was given, or else under its own.
    environment = {"env_vars": {"PCOC_HOME": str(home())}} if address != "local" and "PCOC_HOME" in os.environ else None
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        environment = None  # A submitted job's own environment already reaches its workers.
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, runtime_env=environment, **own)
    except ConnectionError as error:
        cause = str(error) or "It may want a token, which Ray 2.54 sends only with RAY_AUTH_MODE=token."
        raise PcocError(f"Cannot join the Ray cluster at {address}: {cause} Check RAY_ADDRESS, or unset it.") from None
    signal.signal(signal.SIGTERM, on_terminate)


def cluster_resources() -> dict[str, float]:
    connect()
    return ray.cluster_resources()


def data_context() -> Any:
    """Ray Data, quiet and in order. Its default order of blocks varies."""
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    return context


def packed(function: Callable[[Any], Any], argument: Any) -> pa.Table:
    """A call's result as one row. A refusal travels as a value, so that Ray neither retries nor wraps it."""
    try:
        result = function(argument)
    except PcocError as error:
        result = error
    return pa.table({"value": pa.array([pickle.dumps(result, protocol=5)], pa.large_binary())})


def unpacked(dataset: Any) -> Iterator[Any]:
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=1):
        for cell in block.column("value"):
            result = pickle.loads(cell.as_buffer())
            if isinstance(result, PcocError):
                raise result
            yield result


def one_block_each(items: Sequence[Any]) -> Any:
    """A dataset that no task has to read, so it needs no free CPU."""
    connect()
    data_context()
    cells = (pa.array([ray.cloudpickle.dumps(item)], pa.large_binary()) for item in items)
    return ray.data.from_arrow([pa.table({"item": cell}) for cell in cells])


def item_of(row: pa.Table) -> Any:
    return pickle.loads(row.column("item")[0].as_buffer())


def ray_map(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map` on Ray Data, one task an item."""

    def apply(row: pa.Table) -> pa.Table:
        return packed(function, item_of(row))

    return unpacked(one_block_each(items).map_batches(apply, batch_size=None, batch_format="pyarrow", num_cpus=1))
