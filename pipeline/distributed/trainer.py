"""Runs the training loop on Ray Train's workers, and brings their reports to the driver.

Ray Train places the workers, forms their process group and restarts them after a failure. The loop
reads and writes its own checkpoint, so that it resumes in the same way with and without Ray.
"""

import logging
import os
import sys
import threading
import uuid
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.util.queue import Queue

from pipeline.distributed.resources import Team, cpu_stands_in
from pipeline.errors import PcocError
from pipeline.locations import Location
from pipeline.training.loop import Report
from pipeline.training.objectives import Own
from pipeline.training.plan import Plan
from pipeline.training.step import out_of_memory

# The others wait in a collective while rank 0 validates. It is Ray that notices a dead worker, and not this limit.
COLLECTIVE_SECONDS = 86_400


def _allocator(plan: Plan) -> dict[str, str]:
    """The environment in which glibc keeps the memory that the loop frees, although it runs in a thread."""
    if not plan.compute.keep_freed_memory:
        return {}
    if plan.on_tokens:  # Many small blocks, for which threads would queue at one arena. Each keeps its own heaps.
        return {"MALLOC_TOP_PAD_": str(2**27), "THP_MEM_ALLOC_ENABLE": "1"}
    return {"MALLOC_ARENA_MAX": "1"}  # Images need blocks over 64 MB, which only the main arena can keep.


def _trainer(team: Team) -> Any:
    if team.workers == 1:
        # One worker needs no process group, which spares Ray's controller the import of torch. Ray may move this class.
        with suppress(ImportError):
            from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

            return DataParallelTrainer
    from ray.train.torch import TorchConfig, TorchTrainer

    backend = "nccl" if team.gpu and not cpu_stands_in() else "gloo"
    return partial(TorchTrainer, torch_config=TorchConfig(backend=backend, timeout_s=COLLECTIVE_SECONDS))


def train_on_ray(plan: Plan, team: Team, max_failures: int, folder: Location, report: Report) -> None:
    os.environ.setdefault("RAY_CHDIR_TO_TRIAL_DIR", "0")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # One more process, which the loop never asks.
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    inbox = Queue(actor_options={"num_cpus": 0, "label_selector": here})
    if isinstance(plan.objective, Own):  # Its module travels with it, so the workers need no copy.
        ray.cloudpickle.register_pickle_by_value(sys.modules[type(plan.objective.loss).__module__])
    stored = ray.put(plan)
    gpu = team.gpu
    cuda = team.gpu and not cpu_stands_in()
    # Ray's default is to start workers again for ever. Only a cluster that can grow is worth that wait.
    start_failures = -1 if team.replaceable else max_failures

    def start() -> None:
        from pipeline.distributed.worker import work

        work(ray.get(stored), gpu, cuda, inbox)

    trainer = _trainer(team)(
        start,
        scaling_config=ScalingConfig(
            num_workers=team.workers,
            use_gpu=team.gpu,
            resources_per_worker={"CPU": team.cpus_reserved, **({"GPU": 1} if team.gpu else {})},
            placement_strategy="PACK" if team.gpu else "SPREAD",
        ),
        run_config=RunConfig(
            name=f"ray-{uuid.uuid4().hex[:8]}",
            storage_path=folder.uri,
            failure_config=FailureConfig(max_failures=max_failures, controller_failure_limit=start_failures),
            worker_runtime_env={"env_vars": _allocator(plan)},
        ),
    )
    outcome: Future[Any] = Future()
    stopped = threading.Event()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)
        if not stopped.is_set():  # Once the job has left Ray, a call would join it again.
            inbox.put(None)

    threading.Thread(target=fit, daemon=True).start()
    try:
        while (message := inbox.get()) is not None:
            if isinstance(message, PcocError):
                raise message
            report(*message)
    finally:
        stopped.set()
    error = outcome.exception()
    if error is not None:
        text = str(error).strip()
        if "low on memory" in text or "OutOfMemory" in text:
            raise PcocError(out_of_memory(plan.settings.chunk_size))
        if "SYSTEM_ERROR" in text:
            text = "A worker was killed. If it ran out of memory, set --chunk-size."
        raise PcocError(f"Training failed {max_failures + 1} times. The same command resumes it.\n{text[-2000:]}")
