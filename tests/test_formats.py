"""What format version 1 stored must open in every later version. The fixtures are never rewritten."""

import json
import shutil

import pytest
from samples import ROOT, pcoc, picture, status

from pipeline import Recognizer
from pipeline.data.images import decode
from pipeline.data.settings import SPLITS
from pipeline.data.store import Store
from pipeline.storage import Location
from pipeline.training.checkpoint import Checkpoint

V1 = ROOT / "tests" / "fixtures" / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
QUERIES = [picture(kind, 50, noise=20) for kind in (100, 101, 102, 200)]


def test_the_store_holds_its_images():
    store, found = Store.open(Location.of(V1 / "store")), set()
    store.check(*SPLITS)
    for split in SPLITS:
        classes = store.classes(split)
        found |= {
            (classes.names[classes.labels()[i]], decode(image).tobytes())
            for i, image in store.read(split, classes.rows())
        }
    assert found == {(f"c{kind}", picture(kind, n).tobytes()) for kind in range(10) for n in range(4)}


def test_the_model_gives_the_same_probabilities():
    recognizer = Recognizer.load(V1 / "model")
    recognizer.teach([picture(100, 0), picture(101, 0)], ["a", "b"])
    assert [found.p_novel for found in recognizer.predict(QUERIES)] == pytest.approx(EXPECTED["model"], abs=1e-3)


def test_the_recogniser_gives_the_same_answers_and_knows_what_it_was_taught():
    recognizer = Recognizer.load(V1 / "recognizer")
    found = recognizer.predict(QUERIES)
    assert [one.label for one in found] == EXPECTED["labels"]
    assert [one.p_novel for one in found] == pytest.approx(EXPECTED["recognizer"], abs=1e-3)
    assert recognizer.teach([picture(100, 0)], ["café"]) == 0


def test_the_interrupted_run_resumes_from_its_checkpoint(home):
    name = json.loads((V1 / "run" / "run.json").read_text())["name"]
    run = shutil.copytree(V1 / "run", home / "runs" / name)  # Not where its record says that it was made.
    before = Checkpoint.load(Location.of(run / "checkpoint.safetensors")).progress
    pcoc("meta-train", "--config", run / "config.yaml", "--data", V1 / "store", "--out", run)
    after = Checkpoint.load(Location.of(run / "checkpoint.safetensors")).progress
    assert (before.step, after.step, status(run)) == (2, 4, "FINISHED")
    assert after.history[:3] == before.history
    assert after.history[-1][1]["loss"] == pytest.approx(EXPECTED["last_loss"], abs=1e-3)
