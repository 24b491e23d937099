import os
import shutil
import subprocess
import time

import pytest
from samples import (
    ROOT,
    finish,
    free_port,
    launch,
    logged_steps,
    run_id,
    server,
    status,
)
from watching import EVERY, STEPS, saved, under_way

from pipeline.locations import Location
from pipeline.training.checkpoint import CHECKPOINT, Checkpoint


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
