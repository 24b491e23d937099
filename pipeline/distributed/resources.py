"""How many workers run, on what, and whether every node can reach what the job needs."""

import math
import os
import urllib.error
import urllib.request
from dataclasses import dataclass
from functools import cache

import ray

from pipeline.console import say
from pipeline.distributed.runtime import cluster_resources, connect
from pipeline.distributed.settings import PoolSettings
from pipeline.errors import PcocError
from pipeline.locations import Location

ACTOR_BYTES = 2**31
PROBE_SHARE = 0.01  # Of a GPU, for the task that tries it.


@dataclass(frozen=True)
class Team:
    workers: int
    gpu: bool
    cpus_reserved: float  # For each worker.
    awaited: bool = False  # The cluster has yet to grow to it.
    replaceable: bool = False  # A lost node may be replaced, however long that takes.


def cpu_stands_in() -> bool:
    """For rehearsals: Ray's logical GPUs are reserved as real ones would be, and the CPU computes."""
    return os.environ.get("PCOC_CPU_AS_GPU") == "1"


def _cuda_trouble() -> str | None:
    from pipeline.model.compute import cuda_trouble

    return cuda_trouble()


@cache
def _torch_can_use_gpus() -> bool:
    """Ray also counts Apple's GPU, and cards that this build of torch cannot drive."""
    if cpu_stands_in():
        return True
    if ray.available_resources().get("GPU", 0) < PROBE_SHARE:
        say("Every GPU of the cluster is busy, so this job waits for one. --device cpu starts at once.")
    if trouble := ray.get(ray.remote(num_cpus=0, num_gpus=PROBE_SHARE)(_cuda_trouble).remote()):
        say(f"Ray reports a GPU, but torch cannot use it through CUDA, so the CPU takes its place. {trouble}")
    return not trouble


def usable_resources(device: str) -> dict[str, float]:
    resources = cluster_resources()
    usable = device != "cpu" and resources.get("GPU", 0) > 0 and _torch_can_use_gpus()
    return resources if usable else {**resources, "GPU": 0}


def choose_team(settings: PoolSettings, device: str, resources: dict[str, float]) -> Team:
    cpus = int(resources.get("CPU", 0))
    gpus = int(resources.get("GPU", 0))
    gpu = device == "cuda" or (device == "auto" and gpus > 0)
    workers = settings.workers or (max(gpus, 1) if gpu else 1)
    kind, available = ("GPUs", gpus) if gpu else ("CPU cores", cpus)
    if settings.autoscale:
        return Team(workers, gpu, 1, awaited=workers > available, replaceable=True)
    if workers > available:
        remedy = f"Use --workers {available} or fewer" if available else "Use --device cpu" if gpu else "Add a node"
        raise PcocError(
            f"{workers} workers need {workers} {kind}, and this cluster has {available}. "
            f"{remedy}, or pass --autoscale if the cluster can grow."
        )
    # One whole CPU must stay free, or Ray Data's tasks never start.
    return Team(workers, gpu, min(0.5, math.floor(100 * max(cpus - 1, 0) / workers) / 100))


def choose_pool(settings: PoolSettings, device: str, resources: dict[str, float]) -> Team:
    """Actors that embed. Processes of one thread are faster than one of many, as far as the memory goes."""
    team = choose_team(settings, device, resources)
    cores = min(resources.get("CPU", 1), resources.get("memory", math.inf) // ACTOR_BYTES)
    return team if team.gpu else Team(settings.workers or max(1, int(cores)), False, 1)


def _unreachable(files: dict[str, Location], tracking_uri: str) -> list[str]:
    problems = []
    for remedy, file in files.items():
        try:
            found = file.exists()
        except (OSError, PcocError):
            found = False
        if not found:
            problems.append(f"it cannot read {file}: {remedy}")
    if tracking_uri.startswith("sqlite") and not os.path.exists(tracking_uri.removeprefix("sqlite:///")):
        problems.append("it cannot read the MLflow database: set MLFLOW_TRACKING_URI to a shared server")
    if tracking_uri.startswith("http"):
        try:
            urllib.request.urlopen(f"{tracking_uri.rstrip('/')}/health", timeout=10).close()
        except urllib.error.HTTPError:
            pass  # It answered, if only to ask who we are.
        except OSError:
            problems.append(
                f"it cannot reach MLflow at {tracking_uri}: set MLFLOW_TRACKING_URI to an address that it can"
            )
    return problems


def check_nodes(files: dict[str, Location], tracking_uri: str) -> None:
    """`files` maps the remedy to a file that every node must see. One node needs no check."""
    connect()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(nodes) < 2:
        return
    probe = ray.remote(num_cpus=0)(_unreachable)
    asked = [probe.options(label_selector={"ray.io/node-id": n["NodeID"]}).remote(files, tracking_uri) for n in nodes]
    for node, problems in zip(nodes, ray.get(asked), strict=True):
        if problems:
            raise PcocError(f"The node {node['NodeManagerAddress']} cannot take part, since {'; and '.join(problems)}.")
