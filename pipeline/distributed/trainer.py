"""Runs the training loop on Ray Train's workers, and brings their reports to the driver.

Ray Train places the workers, forms their process group and restarts them after a failure. The loop
reads and writes its own checkpoint, so that it resumes in the same way with and without Ray.
"""

import logging
import os
import threading
import uuid
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray
import ray.train
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Empty, Queue

from pipeline.distributed.resources import Team
from pipeline.errors import PcocError
from pipeline.model.compute import Compute
from pipeline.storage import Location
from pipeline.training.loop import Report, train
from pipeline.training.plan import Plan
from pipeline.training.step import out_of_memory

# The loop runs in a thread, and only glibc's main arena can keep large blocks.
_KEEP_FREED_MEMORY = {"MALLOC_ARENA_MAX": "1"}


def _work(plan: Plan, gpu: bool, inbox: Queue) -> None:
    from pipeline.distributed.episode_stream import ray_stream

    here = ray.get_runtime_context().get_node_id()
    cores = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
    share = max(1, int(cores) // ray.train.get_context().get_local_world_size())
    settings = plan.compute.model_copy(update={"threads": plan.compute.threads or (min(share, 4) if gpu else share)})
    data_tasks = max(1, share - 1 if gpu else share // 8)
    try:
        compute = Compute.start(settings, get_device())
        train(plan, compute, lambda *report: inbox.put(report), partial(ray_stream, data_tasks))
    except PcocError as error:  # A restart would only meet it again.
        inbox.put(error)


def train_on_ray(plan: Plan, team: Team, max_failures: int, folder: Location, report: Report) -> None:
    os.environ.setdefault("RAY_CHDIR_TO_TRIAL_DIR", "0")
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    inbox = Queue(actor_options={"num_cpus": 0, "label_selector": here})
    trainer = TorchTrainer(
        lambda: _work(plan, team.gpu, inbox),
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

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    while True:
        done = outcome.done()
        try:
            message = inbox.get(timeout=0.25)
        except Empty:
            if done:
                break
            continue
        if isinstance(message, PcocError):
            raise message
        report(*message)
    if (error := outcome.exception()) is not None:
        text = str(error).strip()
        if "low on memory" in text or "OutOfMemory" in text:
            raise PcocError(out_of_memory(plan.settings.chunk_size))
        if "SYSTEM_ERROR" in text:
            text = "A worker was killed. If it ran out of memory, set --chunk-size."
        raise PcocError(f"Training failed {max_failures + 1} times. The same command resumes it.\n{text[-2000:]}")
