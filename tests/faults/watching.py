"""Ways to watch a job that is running."""

import re
from contextlib import suppress

import psutil
import torch
from samples import (
    checkpoint,
    logged_steps,
    query,
    same_weights,
    status,
    wait_for,
)

from pipeline.locations import Location
from pipeline.runs.folders import RECORD, Record
from pipeline.training.checkpoint import CHECKPOINT, Checkpoint

STEPS = 80
EVERY = list(range(10, STEPS + 1, 10))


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
    """The last weights too, since the kept model may be the starting one."""
    found, expected = checkpoint(out), checkpoint(reference)
    torch.testing.assert_close(found.learner, expected.learner, atol=0, rtol=0)
    trained = [not torch.equal(found.learner[f"model.{k}"], v) for k, v in found.best.items() if "backbone." in k]
    assert found.progress.best.step > 0 or any(trained)
    assert found.progress.best.step == expected.progress.best.step and same_weights(out, reference)
    assert (status(out), logged_steps(out)) == ("FINISHED", [1, *EVERY])
    assert query("select count(*) from runs where name like ?", f"%: {out.name}") == [(1,)]
