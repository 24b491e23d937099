import os
import signal
import subprocess

import pytest
from samples import (
    ROOT,
    finish,
    free_port,
    launch,
    logged_steps,
    same_weights,
    status,
    wait_for,
)
from watching import all_gone, assert_as_undisturbed, family, saved, titled, under_way

from pipeline.locations import Location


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
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)  # MLflow sets it when a job runs in this process.
    outs = [tmp_path / "a", tmp_path / "b"]
    for process in [launch(*job(out, "--steps", 5, "--data", store.parent / "images")) for out in outs]:
        finish(process)
    assert [status(out) for out in outs] == ["FINISHED"] * 2 and same_weights(*outs)
    assert len(list((tmp_path / "home" / "stores").iterdir())) == 1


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
