"""Faults, with real processes. `make faults` runs these."""

from contextlib import suppress

import psutil
import pytest
from samples import QUICK, ROOT, finish, launch
from watching import STEPS


@pytest.fixture(autouse=True)
def no_job_outlives_its_test(monkeypatch):
    monkeypatch.chdir(ROOT / "tests")  # Where the backbones are.
    yield
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "pipeline" in child.cmdline():
                child.kill()


@pytest.fixture(scope="session")
def job(store):
    flags = f"--steps {STEPS} --n-way 8 --n-novel 2 --checkpoint-seconds 0 --validate-every 40".split()
    flags += ["--backbone", "networks:Slow"]
    return lambda out, *more: ("meta-train", "--data", store, "--out", out, *QUICK, *flags, *more)


@pytest.fixture(scope="session")
def undisturbed(job, tmp_path_factory):
    done = {}

    def run(workers):
        if workers not in done:
            done[workers] = tmp_path_factory.mktemp("undisturbed")
            finish(launch(*job(done[workers], "--workers", workers)))
        return done[workers]

    return run
