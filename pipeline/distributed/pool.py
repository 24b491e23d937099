"""A pool of Ray Data actors that each load a model once, and then work through many pieces."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray
import ray.data

from pipeline.console import warn
from pipeline.distributed.patience import OUT_OF_MEMORY, Loader, patiently
from pipeline.distributed.resources import choose_pool, usable_resources
from pipeline.distributed.runtime import item_of, one_block_each, packed, unpacked
from pipeline.distributed.settings import PoolSettings
from pipeline.distributed.tries import Tries
from pipeline.errors import PcocError
from pipeline.model.settings import ComputeSettings

TRIES = 4


class _Actor:
    def __init__(self, loader: list[ray.ObjectRef], settings: ComputeSettings, share: int, tries: Any) -> None:
        here = ray.get_runtime_context().get_node_id()
        cores = next(int(node["Resources"].get("CPU", 1)) for node in ray.nodes() if node["NodeID"] == here)
        self.settings = settings.model_copy(update={"threads": settings.threads or max(1, min(share, cores))})
        self.loader = loader[0]
        self.function = None
        self.tries = tries

    def _apply(self, numbered: tuple[int, Any]) -> Any:
        number, item = numbered
        if ray.get(self.tries.begin.remote(number)) > TRIES:
            raise PcocError("An actor was killed again and again. If it ran out of memory, lower --workers.")
        # Not in the constructor, where Ray would answer a refusal with a restart.
        self.function = self.function or ray.get(self.loader)(self.settings)
        return patiently(self.function, item)  # type: ignore[arg-type]

    def __call__(self, row: pa.Table) -> pa.Table:
        return packed(self._apply, item_of(row))


def pool_map(loader: Loader, items: Sequence[Any], pool: PoolSettings, settings: ComputeSettings) -> Iterator[Any]:
    """Results come in the items' order. An item whose actor dies is given to another."""
    resources = usable_resources(settings.device)
    team = choose_pool(pool, settings.device, resources)
    size = min(team.workers, len(items))
    warn(f"Embedding on {size} {'GPU' if team.gpu else 'CPU'} actor{'s' * (size > 1)}")
    own = ComputeSettings(**settings.model_dump(include={*ComputeSettings.model_fields}))
    own = own if team.gpu else own.model_copy(update={"device": "cpu"})
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # The one node that the job cannot outlive.
    tries = ray.remote(num_cpus=0, label_selector=here)(Tries).remote()
    in_flight = min(2, len(items) // size)  # The first actor to start must leave an item for each of the others.
    mapped = one_block_each(list(enumerate(items))).map_batches(
        _Actor,
        fn_constructor_args=([ray.put(loader)], own, int(resources.get("CPU", 1)) // size, tries),
        compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=in_flight),
        batch_size=1,
        batch_format="pyarrow",
        num_cpus=team.cpus_reserved,
        num_gpus=int(team.gpu),
    )
    try:
        yield from unpacked(mapped)
    except ray.exceptions.OutOfMemoryError:  # Ray kills a worker before its node runs out.
        raise PcocError(OUT_OF_MEMORY) from None
    finally:
        if ray.is_initialized():  # Once the job has left Ray, a call would join it again.
            ray.kill(tries)  # Ray Data keeps a handle, so the process would last as long as the job.
