"""Jobs on the cluster that `cluster/start_local.sh` starts."""

import ipaddress
import json
import subprocess
import sys
import urllib.error
import urllib.request

import psutil
import pytest
import torch
from samples import QUICK, ROOT, finish, launch, logged_steps, status, tags

from pipeline.locations import Location
from pipeline.model.files import load_model
from pipeline.store.store import Store

pytestmark = pytest.mark.processes


def submit(*arguments):
    done = subprocess.run(["ray", "job", "submit", *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_listens_on_loopback_only_and_wants_its_token(cluster):
    head = psutil.Process(cluster[0].pid)
    sockets = [c for p in [head, *head.children(recursive=True)] for c in p.net_connections() if c.status == "LISTEN"]
    addresses = {ipaddress.ip_address(c.laddr.ip.removeprefix("::ffff:")) for c in sockets}
    assert addresses and all(address.is_loopback for address in addresses), sockets
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen("http://127.0.0.1:8265/api/jobs/", timeout=30)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_main_job_with_no_arguments(cluster, home):
    before = set(home.glob("runs/*"))
    assert "held-out validation classes" in submit("--", "python", "jobs/meta_train.py")
    (out,) = set(home.glob("runs/*")) - before
    assert status(out) == "FINISHED" and "the starting model" not in tags(out)["pcoc.verdict"]
    assert len(load_model(out).config.validation_scores) == 999


def test_a_job_in_a_temporary_copy_keeps_its_outputs(cluster, home, store):
    flags = ("--data", store, "--steps", 2, "--out", "kept", *QUICK)
    submit("--working-dir", ".", "--", "python", "jobs/meta_train.py", *flags)
    assert status(home / "kept") == "FINISHED"
    assert load_model(home / "kept").config.origin.store == str(store)


def test_ingest_on_ray_data_gives_the_same_store(cluster, store, tmp_path):
    finish(launch("ingest", store.parent / "images", tmp_path / "store", env=cluster[1]))
    ours, theirs = (Store.open(Location.of(path)).manifest for path in (tmp_path / "store", store))
    assert ours.fingerprint == theirs.fingerprint


SEVERAL_TASKS = """
from itertools import islice
import numpy as np
from pipeline.distributed import episode_stream
from pipeline.distributed import runtime

runtime.connect()
episode_stream.MAX_BLOCKS = 3
stream = episode_stream.ray_stream(2, lambda i: {"inputs": np.full(2**21, i)}, range(1, 10**6, 2))
print([int(episode["inputs"][0]) for episode in islice(stream, 15)])
"""


def test_several_data_tasks_begin_a_long_run_at_once_and_keep_its_order(cluster):
    done = subprocess.run([sys.executable, "-c", SEVERAL_TASKS], env=cluster[1], capture_output=True, timeout=180)
    assert str(list(range(1, 30, 2))) in done.stdout.decode(), done.stderr.decode()


AFTER_A_POOL = """
import gc
import ray
from ray.util.state import list_actors
from samples import wait_for
from pipeline.distributed import runtime
from pipeline.distributed.pool import pool_map
from pipeline.distributed.settings import PoolSettings
from pipeline.model.settings import ComputeSettings

gc.disable()
runtime.connect()
assert list(pool_map(lambda settings: abs, [-1], PoolSettings(), ComputeSettings(device="cpu"))) == [1]
own = [("job_id", "=", ray.get_runtime_context().get_job_id()), ("class_name", "=", "Tries")]
wait_for(lambda: [actor.state for actor in list_actors(filters=own)] == ["DEAD"], 20)
"""


def test_a_pool_that_is_done_ends_the_process_that_counts_its_tries(cluster):
    command = [sys.executable, "-c", AFTER_A_POOL]
    done = subprocess.run(command, env=cluster[1], cwd=ROOT / "tests", capture_output=True, timeout=180)
    assert done.returncode == 0, done.stderr.decode()


def test_two_workers_match_one_that_takes_both_episodes(cluster, store, train, tmp_path):
    flags = ("--backbone", "networks:Steady", "--steps", 6, "--tasks-per-step", 2, "--precision", "float32")
    options = {"env": cluster[1], "cwd": ROOT / "tests"}
    output = finish(
        launch("meta-train", "--data", store, "--out", tmp_path / "two", "--workers", 2, *QUICK, *flags, **options)
    )
    assert "2 CPU workers" in output and "ETA" in output and "(Ray" not in output
    one = train(tmp_path / "one", *flags)
    assert logged_steps(tmp_path / "two") == [1, 6]
    assert json.loads((one / "model" / "config.json").read_text())["backbone"] == "networks:Steady"
    torch.testing.assert_close(
        load_model(tmp_path / "two").state_dict(), load_model(one).state_dict(), atol=1e-4, rtol=1e-4
    )


def test_more_workers_than_the_cluster_has_is_a_message(cluster, store):
    assert "this cluster has 2" in finish(launch("meta-train", "--data", store, "--workers", 3, env=cluster[1]), 2)


def test_workers_are_no_nicer_than_the_cluster(cluster):
    script = "import os, ray; ray.init(); print('nice', ray.get(ray.remote(lambda: os.nice(0)).remote()))"
    done = subprocess.run(["python", "-c", script], env=cluster[1], capture_output=True, text=True)
    assert f"nice {psutil.Process(cluster[0].pid).nice()}" in done.stdout, done.stderr


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_check_of_a_first_gpu_runs_whole_with_the_cpu_standing_in(cluster, hub):
    hub("facebook/dinov2-small")
    environment = {**cluster[1], "PCOC_CPU_AS_GPU": "1"}
    done = subprocess.run(["make", "gpu-check"], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("| passed, ") == 4, done.stdout + done.stderr
