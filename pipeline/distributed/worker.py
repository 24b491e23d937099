"""What each of Ray Train's workers runs."""

from functools import partial

import ray
import ray.train
import torch
from ray.train.torch import get_device
from ray.util.queue import Queue

from pipeline.distributed.episode_stream import ray_stream
from pipeline.errors import PcocError
from pipeline.model.compute import Compute, cuda_trouble
from pipeline.training.loop import train
from pipeline.training.plan import Plan


def work(plan: Plan, gpu: bool, cuda: bool, inbox: Queue) -> None:
    """With `gpu` but not `cuda`, Ray has given the worker a GPU and the CPU stands in for it."""
    here = ray.get_runtime_context().get_node_id()
    cores = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
    share = max(1, int(cores) // ray.train.get_context().get_local_world_size())
    settings = plan.compute.model_copy(update={"threads": plan.compute.threads or (min(share, 4) if gpu else share)})
    data_tasks = max(1, share - 1 if gpu else share // 8)
    try:
        if cuda and (trouble := cuda_trouble()):
            raise PcocError(f"A worker has a GPU that torch cannot use. {trouble} Or use --device cpu.")
        compute = Compute.start(settings, get_device() if cuda else torch.device("cpu"))
        train(plan, compute, lambda *report: inbox.put(report), partial(ray_stream, data_tasks))
    except PcocError as error:  # A restart would only meet it again.
        inbox.put(error)
