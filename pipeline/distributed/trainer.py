"""Runs the training loop on Ray Train's workers, and brings their reports to the driver.

Ray Train places the workers, forms their process group and restarts them after a failure. The loop
reads and writes its own checkpoint, so that it resumes in the same way with and without Ray.
"""

import logging
import os
import threading
import uuid
from concurrent.futures import Future
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from pipeline.distributed.resources import Team
from pipeline.errors import PcocError
from pipeline.storage import Location
from pipeline.training.loop import Report
from pipeline.training.plan import Plan
from pipeline.training.step import out_of_memory

# The loop runs in a thread, and only glibc's main arena can keep large blocks.
_KEEP_FREED_MEMORY = {"MALLOC_ARENA_MAX": "1"}


def train_on_ray(plan: Plan, team: Team, max_failures: int, folder: Location, report: Report) -> None:
    os.environ.setdefault("RAY_CHDIR_TO_TRIAL_DIR", "0")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # One more process, which the loop never asks.
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    inbox = Queue(actor_options={"num_cpus": 0, "label_selector": here})
    stored, gpu = ray.put(plan), team.gpu

    def start() -> None:
        from pipeline.distributed.worker import work

        work(ray.get(stored), gpu, inbox)

    # Ray's controller unpickles `start` and the trainer. One worker needs no process group, so it is spared torch.
    kind: type[DataParallelTrainer] = DataParallelTrainer
    if team.workers > 1:
        from ray.train.torch import TorchTrainer

        kind = TorchTrainer
    trainer = kind(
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
            failure_config=FailureConfig(max_failures=max_failures),
            worker_runtime_env={"env_vars": _KEEP_FREED_MEMORY if plan.compute.keep_freed_memory else {}},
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
    if (error := outcome.exception()) is not None:
        text = str(error).strip()
        if "low on memory" in text or "OutOfMemory" in text:
            raise PcocError(out_of_memory(plan.settings.chunk_size))
        if "SYSTEM_ERROR" in text:
            text = "A worker was killed. If it ran out of memory, set --chunk-size."
        raise PcocError(f"Training failed {max_failures + 1} times. The same command resumes it.\n{text[-2000:]}")
