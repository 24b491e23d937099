"""Faults, with real processes. `make faults` runs these."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from samples import (
    QUICK,
    ROOT,
    finish,
    free_port,
    launch,
    logged_steps,
    query,
    run_id,
    same_weights,
    server,
    status,
    wait_for,
)

from pipeline.stages.runs import RECORD, Record
from pipeline.storage import Location
from pipeline.training.checkpoint import CHECKPOINT, Checkpoint

STEPS = 80
EVERY = list(range(10, STEPS + 1, 10))


@pytest.fixture(autouse=True)
def no_job_outlives_its_test(monkeypatch):
    monkeypatch.chdir(ROOT / "tests")  # Where the backbones are.
    yield
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "pipeline" in child.cmdline():
                child.kill()


@pytest.fixture(scope="module")
def job(store):
    flags = (
        "--steps",
        STEPS,
        "--n-way",
        8,
        "--n-novel",
        2,
        "--checkpoint-seconds",
        0,
        "--validate-every",
        40,
        "--backbone",
        "networks:Slow",
    )
    return lambda out, *more: ("meta-train", "--data", store, "--out", out, *QUICK, *flags, *more)


@pytest.fixture(scope="module")
def undisturbed(job, tmp_path_factory):
    done = {}

    def run(workers):
        if workers not in done:
            done[workers] = tmp_path_factory.mktemp("undisturbed")
            finish(launch(*job(done[workers], "--workers", workers)))
        return done[workers]

    return run


def saved(out):
    if (out / RECORD).exists():
        file = Location(Record.model_validate_json((out / RECORD).read_bytes()).folder) / CHECKPOINT
        return Checkpoint.load(file).progress if file.exists() else None


def under_way(out, step=10):
    wait_for(lambda: (progress := saved(out)) and progress.step >= step)
    assert saved(out).step < STEPS


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def titled(process, pattern):
    found = []
    for child in family(process):
        with suppress(psutil.Error):
            found += [child] if re.match(pattern, " ".join(child.cmdline())) else []
    return found


def all_gone(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return wait_for(lambda: not any(map(running, processes)), 90)


def assert_as_undisturbed(out, reference):
    assert saved(out).best.step > 0 and same_weights(out, reference)
    assert (status(out), logged_steps(out)) == ("FINISHED", [1, *EVERY])
    assert query("select count(*) from runs where name = ?", out.name) == [(1,)]


def test_a_data_task_and_then_a_training_worker_are_killed(job, undisturbed, tmp_path):
    process = launch(*job(tmp_path, "--workers", 2))
    wait_for(lambda: titled(process, r"ray::.*MapBatches"))[0].kill()
    under_way(tmp_path)
    titled(process, "ray::RayTrainWorker")[-1].kill()
    finish(process)
    assert_as_undisturbed(tmp_path, undisturbed(2))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_driver_is_killed_or_interrupted_and_started_again(job, undisturbed, tmp_path, how):
    process = launch(*job(tmp_path, "--workers", 2), start_new_session=True)
    under_way(tmp_path)
    others = family(process)
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)  # A terminal signals the whole group.
    finish(process, 130 if how == signal.SIGINT else -how)
    assert all_gone(others)
    assert status(tmp_path) == ("KILLED" if how == signal.SIGINT else "RUNNING")
    assert "Resuming" in finish(launch(*job(tmp_path, "--workers", 2)))
    assert_as_undisturbed(tmp_path, undisturbed(2))


def test_one_of_two_nodes_is_lost(job, undisturbed, tmp_path, monkeypatch):
    from ray.cluster_utils import Cluster

    reference = undisturbed(2)
    nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
    try:
        second = nodes.add_node(num_cpus=2)
        process = launch(*job(tmp_path, "--workers", 2), env={**os.environ, "RAY_ADDRESS": nodes.address})
        under_way(tmp_path)
        assert titled(second.all_processes["raylet"][0].process, "ray::RayTrainWorker")
        nodes.remove_node(second, allow_graceful=False)
        finish(process)
    finally:
        nodes.shutdown()
    assert_as_undisturbed(tmp_path, reference)


def test_a_node_that_cannot_reach_something_is_refused(tmp_path):
    import ray
    from ray.cluster_utils import Cluster

    from pipeline import PcocError
    from pipeline.distributed.resources import check_nodes

    nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    try:
        nodes.add_node(num_cpus=1)
        ray.init(nodes.address)
        with pytest.raises(PcocError, match="cannot read .*absent: share it; and it cannot reach MLflow"):
            check_nodes({"share it": Location.of(tmp_path / "absent")}, f"http://127.0.0.1:{free_port()}")
    finally:
        ray.shutdown()
        nodes.shutdown()


def test_a_non_finite_loss_stops_all_workers(job, tmp_path):
    output = finish(launch(*job(tmp_path, "--workers", 2, "--backbone", "networks:TurnsToNan"), cwd=ROOT / "tests"), 2)
    assert "not finite at step 7" in output
    assert status(tmp_path) == "FAILED" and (tmp_path / "model" / "weights.safetensors").exists()


def test_two_jobs_start_together_on_a_new_home(job, store, tmp_path, monkeypatch):
    monkeypatch.setenv("PCOC_HOME", str(tmp_path / "home"))
    outs = [tmp_path / "a", tmp_path / "b"]
    for process in [launch(*job(out, "--steps", 5, "--data", store.parent / "images")) for out in outs]:
        finish(process)
    assert [status(out) for out in outs] == ["FINISHED"] * 2 and same_weights(*outs)
    assert len(list((tmp_path / "home" / "stores").iterdir())) == 1


def mlflow_server(database, artifacts, port):
    return server([ROOT / "cluster" / "mlflow_server.sh", database, artifacts, "127.0.0.1", port], port)


def test_the_mlflow_server_is_down_for_a_minute(job, tmp_path, monkeypatch):
    monkeypatch.setenv("PCOC_HOME", str(tmp_path))
    port, out = free_port(), tmp_path / "out"
    arguments = (f"sqlite:///{tmp_path}/mlflow.db", tmp_path / "artifacts", port)
    with mlflow_server(*arguments):
        process = launch(*job(out, "--no-ray"), env={**os.environ, "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"})
        under_way(out, 10)
    time.sleep(60)
    assert saved(out).step == STEPS and STEPS not in logged_steps(out)
    with mlflow_server(*arguments):
        finish(process)
    assert (status(out), logged_steps(out)) == ("FINISHED", [1, *EVERY])


@pytest.mark.skipif(not shutil.which("initdb"), reason="needs PostgreSQL's initdb and postgres on PATH")
def test_a_job_against_mlflow_on_postgresql_with_s3(job, store, bucket, tmp_path, monkeypatch):
    import tempfile

    from mlflow import MlflowClient

    database, port = free_port(), free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)
        subprocess.run(["initdb", "-U", "mlflow", folder], check=True, capture_output=True, cwd=folder, **user)
        postgres = ["postgres", "-D", folder, "-h", "127.0.0.1", "-p", database, "-k", folder]
        with (
            server(postgres, database, cwd=folder, **user),
            mlflow_server(f"postgresql+psycopg://mlflow@127.0.0.1:{database}/postgres", f"{bucket}/mlflow", port),
        ):
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            finish(launch("ingest", store.parent / "images", f"{bucket}/store"))
            shared = ("--data", f"{bucket}/store", "--storage", f"{bucket}/work", "--run-name", "shared", "--steps", 20)
            finish(launch(*job(tmp_path / "out", *shared, "--workers", 2)))
            assert MlflowClient(f"http://127.0.0.1:{port}").get_run(run_id(tmp_path / "out")).info.status == "FINISHED"
            finish(
                launch(
                    "evaluate", "--model", "shared", "--protocols", "open_set", "--tasks", 5, "--out", tmp_path / "e"
                )
            )
    assert Checkpoint.load(Location(f"{bucket}/work/runs/shared") / CHECKPOINT).progress.step == 20
    assert (tmp_path / "e" / "metrics.json").exists()


def test_ray_job_stop(job, cluster, tmp_path):
    script = (
        "--working-dir",
        ROOT / "tests",
        "--",
        "python",
        "-m",
        "pipeline",
        *map(str, job(tmp_path, "--steps", 1000)),
    )
    subprocess.run(["ray", "job", "submit", "--submission-id", "one", "--no-wait", *script], check=True)
    under_way(tmp_path)
    workers = titled(cluster[0], r"ray::(RayTrainWorker|TrainController)|python -m pipeline")
    subprocess.run(["ray", "job", "stop", "one"], check=True)
    assert len(workers) >= 3 and all_gone(workers)
    assert status(tmp_path) == "KILLED"
    stopped = saved(tmp_path).step
    subprocess.run(["ray", "job", "submit", "--submission-id", "two", "--no-wait", *script], check=True)
    wait_for(lambda: saved(tmp_path).step > stopped + 20)
    assert status(tmp_path) == "RUNNING" and len(logged_steps(tmp_path)) == len(set(logged_steps(tmp_path)))
