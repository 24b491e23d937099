"""What each version of a format stored must open in every later version. The fixtures are never rewritten."""

import json
import shutil

import pytest
import torch
from samples import ROOT, p_novel, pcoc, picture, status, written

from pipeline import Recognizer
from pipeline.data.images import decode
from pipeline.data.settings import SPLITS
from pipeline.data.store import Store
from pipeline.heads.network import default_head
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


def test_the_recogniser_migrates_on_its_first_write_and_answers_as_before(tmp_path):
    folder = shutil.copytree(V1 / "recognizer", tmp_path / "r")
    first, second = Recognizer.load(folder), Recognizer.load(folder)
    before, weights = first.predict(QUERIES), written(folder / "weights.safetensors")
    first.save(folder)
    assert not (folder / "taught.safetensors").exists() and written(folder / "weights.safetensors") == weights
    migrated = Recognizer.load(folder)
    assert migrated.predict(QUERIES) == before and migrated.examples() == second.examples()
    assert migrated.teach([picture(100, 0)], ["café"]) == 0
    second.teach([picture(200, 0)], ["late"])  # It read format 1.
    second.save(folder)
    assert Recognizer.load(folder).labels == [*first.labels, "late"]


V2 = ROOT / "tests" / "fixtures" / "v2"


def test_format_2_gives_the_same_answers_and_has_all_that_was_stored(tmp_path):
    expected, folder = (
        json.loads((V2 / "expected.json").read_text()),
        shutil.copytree(V2 / "recognizer", tmp_path / "r"),
    )
    recognizer = Recognizer.load(folder)
    found, knowledge = recognizer.predict(QUERIES), recognizer.knowledge
    assert [one.label for one in found] == expected["labels"]
    assert [one.p_novel for one in found] == pytest.approx(expected["p_novel"], abs=1e-3)
    example = recognizer.examples("café")[0]
    assert (example.group, example.source, decode(recognizer.thumbnail(example)).size) == ("0", "café/0.png", (16, 16))
    assert knowledge.unlabelled and knowledge.finetuned and len(knowledge.separate) == 24
    assert (knowledge.model.config.framing.mode, knowledge.model.config.grouping["reach"]) == ("whole", 1.5)
    assert recognizer.teach([picture(100, 0)], ["café"]) == 0
    assert [image for image, mark in knowledge.marks.items() if mark.skipped] == ["0" * 32]


V3 = ROOT / "tests" / "fixtures" / "v3"
V4 = ROOT / "tests" / "fixtures" / "v4"


def test_format_3_answers_by_the_head_that_it_stores():
    expected, recognizer = json.loads((V3 / "expected.json").read_text()), Recognizer.load(V3 / "recognizer")
    assert not torch.equal(recognizer.knowledge.model.served.pairs.weight, default_head().pairs.weight)
    found = recognizer.predict(QUERIES)
    assert [one.label for one in found] == expected["labels"]
    assert [one.p_novel for one in found] == pytest.approx(expected["p_novel"], abs=1e-3)
    example, knowledge = recognizer.examples("café")[0], recognizer.knowledge
    assert (example.sample, example.date, example.confirmed_by, example.has_copy) == (
        "net 1",
        "2024-05-01",
        "the lab",
        True,
    )
    assert (knowledge.classes.lineages, knowledge.classes.junk, knowledge.rejected("0" * 32)) == (
        {"café": ["drinks"]},
        {"10"},
        {"10"},
    )


@pytest.mark.parametrize("fixture", [V3, V4], ids=["format 2", "format 3"])
def test_a_checkpoint_resumes(home, fixture):
    name = json.loads((fixture / "run" / "run.json").read_text())["name"]
    run = shutil.copytree(fixture / "run", home / "runs" / name)
    pcoc("meta-train", "--config", run / "config.yaml", "--data", V1 / "store", "--out", run)
    after = Checkpoint.load(Location.of(run / "checkpoint.safetensors")).progress
    assert (after.format_version, after.step, status(run)) == (3, 4, "FINISHED") and after.start
    expected = json.loads((fixture / "expected.json").read_text())["last_loss"]
    assert after.history[-1][1]["loss"] == pytest.approx(expected, abs=1e-3)


def test_a_recogniser_of_format_2_moves_to_the_served_head_when_it_is_calibrated(tmp_path):
    recognizer = Recognizer.load(folder := shutil.copytree(V2 / "recognizer", tmp_path / "r"))
    before = recognizer.predict(QUERIES)
    recognizer.calibrate()
    recognizer.save(folder)
    assert (folder / "head.safetensors").exists()
    assert Recognizer.load(folder).predict(QUERIES) == recognizer.predict(QUERIES) != before


def test_a_recogniser_with_the_head_of_an_earlier_release_predicts_as_before_until_it_is_calibrated(tmp_path):
    expected = json.loads((V3 / "with_shipped_head" / "expected.json").read_text())["p_novel"]
    recognizer = Recognizer.load(folder := shutil.copytree(V3 / "with_shipped_head" / "recognizer", tmp_path / "r"))
    torch.testing.assert_close(recognizer.knowledge.model.served.state_dict(), default_head().state_dict())
    recognizer.rename("10", "ten")
    for place in (folder, tmp_path / "copy"):
        recognizer.save(place)
        assert p_novel(Recognizer.load(place), QUERIES) == pytest.approx(expected, rel=1e-3)
        assert json.loads((place / "recognizer.json").read_text()) == {"format_version": 4}
    recognizer = Recognizer.load(folder)
    recognizer.calibrate()
    recognizer.save(folder)
    assert (
        p_novel(Recognizer.load(folder), QUERIES) == p_novel(recognizer, QUERIES) != pytest.approx(expected, rel=0.01)
    )


def test_a_head_of_format_3_gets_the_part_for_lopsided_inboxes():
    recognizer = Recognizer.load(V3 / "recognizer")
    torch.testing.assert_close(
        recognizer.knowledge.model.served.lopsided.state_dict(), default_head().lopsided.state_dict()
    )
    found = recognizer.discover([picture(100, 60 + n, noise=20) for n in range(30)])
    assert [one.label for one in found].count("café") >= 27


def test_format_4_gives_the_same_answers_and_has_its_classes_scores_and_its_checks():
    expected, recognizer = json.loads((V4 / "expected.json").read_text()), Recognizer.load(V4 / "recognizer")
    assert [one.label for one in recognizer.predict(QUERIES)] == expected["labels"]
    assert p_novel(recognizer, QUERIES) == pytest.approx(expected["p_novel"], rel=1e-3)
    assert recognizer.knowledge.known_scores.sizes(3).tolist() == [20, 6, 6]
    assert recognizer.knowledge.checked() == {"0" * 32: ("10", 1_714_564_800_000)}
