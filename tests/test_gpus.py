"""Every job on a cluster with two logical GPUs. The CPU computes, but Ray places the work as it would on real ones."""

import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from samples import QUICK, ROOT, finish, launch, logged_steps, pcoc, status, write_classes

from pipeline.model.compute import cuda_works

LOGICAL_GPUS = 2
pytestmark = [pytest.mark.processes, pytest.mark.skipif(cuda_works(), reason="for machines with no GPU")]


@pytest.fixture
def job(cluster, tmp_path):
    """Runs a command, and returns its output and the GPU of each process that ran the Witness backbone on one."""
    (tmp_path / "seen").mkdir()

    def run(*arguments):
        environment = {**cluster[1], "PCOC_CPU_AS_GPU": "1", "WITNESS": str(tmp_path / "seen")}
        output = finish(launch(*arguments, env=environment, cwd=ROOT / "tests"))
        return output, sorted(filter(None, (file.name.partition(" on ")[2] for file in (tmp_path / "seen").iterdir())))

    return run


@pytest.fixture(scope="module")
def witness(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("witness"), "--backbone", "networks:Witness", "--steps", 1)


def test_pretraining_and_meta_training_take_a_worker_a_gpu_and_a_users_loss(job, store, tmp_path, monkeypatch):
    flags = ("--pretrain-tasks", 4, "--steps", 3, "--objective", "losses:Margin")
    output, _ = job("meta-train", "--data", store, "--out", tmp_path / "out", *QUICK, *flags)
    assert output.count("Training on 2 GPU workers") == 2
    assert logged_steps(tmp_path / "out", "pretrain_loss") == [1, 2] and logged_steps(tmp_path / "out", "gap") == [1, 3]


def test_bulk_prediction_loads_the_model_once_on_each_gpu(job, witness, tmp_path):
    pcoc("teach", witness, write_classes(tmp_path / "photos", {"a": 100, "b": 101}, 6), "--out", tmp_path / "r")
    write_classes(tmp_path / "inbox", {"a": 100}, 1500)
    output, gpus = job("predict-bulk", tmp_path / "r", tmp_path / "inbox", "--out", tmp_path / "out")
    assert "2 GPU actors" in output and gpus == ["0", "1"]
    assert pq.read_table(tmp_path / "out").num_rows == 1500


def test_evaluate_embeds_on_a_gpu(job, witness, tmp_path):
    output, gpus = job(
        "evaluate", "--model", witness, "--out", tmp_path / "out", "--protocols", "open_set", "--tasks", 10
    )
    assert "GPU actor" in output and gpus and set(gpus) <= {"0", "1"} and status(tmp_path / "out") == "FINISHED"


def test_a_frozen_backbone_is_embedded_and_retrained_on_gpus(job, witness, tmp_path):
    flags = ("--init", witness, "--frozen", "--steps", 2, "--workers", 1)
    data = json.loads((witness / "model" / "config.json").read_text())["origin"]["store"]
    output, gpus = job("meta-train", "--data", data, "--out", tmp_path / "out", *QUICK[:3], *flags)
    assert "2 GPU actors" in output and "Training on 1 GPU worker" in output and set(gpus) == {"0", "1"}
    flags = ("--mode", "retrain", "--trials", 3, "--steps", 4, "--tasks", 10)
    job("tune-crp", "--model", tmp_path / "out", "--out", tmp_path / "tuned", *flags)
    assert status(tmp_path / "tuned") == "FINISHED"


def test_auto_takes_the_cpu_where_torch_cannot_use_rays_gpu(cluster, store, tmp_path):
    output = finish(launch("meta-train", "--data", store, "--out", tmp_path, *QUICK, "--steps", 1, env=cluster[1]))
    assert "torch cannot use it" in output and "Training on 1 CPU worker" in output


HOLDER = """
import time, ray
ray.init()
holder = ray.remote(num_gpus=2, num_cpus=0)(type("Holder", (), {"ready": lambda self: 1})).remote()
ray.get(holder.ready.remote())
from pipeline.distributed import resources
resources.say = lambda text: print(text) or ray.kill(holder)
while ray.available_resources().get("GPU"):
    time.sleep(0.1)
print(resources.usable_resources("auto")["GPU"])
"""


def test_a_job_says_that_it_waits_for_a_busy_gpu(cluster):
    done = subprocess.run([sys.executable, "-c", HOLDER], env=cluster[1], capture_output=True, text=True, timeout=120)
    assert "Every GPU of the cluster is busy" in done.stdout and done.stdout.split()[-1] == "0", done.stderr
