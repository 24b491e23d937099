"""What each version of a format stored must open in every later version. The fixtures are never rewritten."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import torch
from PIL import ImageDraw
from samples import ROOT, has_position, p_novel, pcoc, picture, status, written

from pipeline import Recognizer
from pipeline.counting.answers import page_answers
from pipeline.heads.network import default_head
from pipeline.images.decoding import decode
from pipeline.locations import Location
from pipeline.sources.settings import SPLITS
from pipeline.store.store import Store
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
    recognizer.calibrate(calibrate_on="validation")
    assert [found.p_novel for found in recognizer.predict(QUERIES)] == pytest.approx(EXPECTED["model"], abs=1e-3)


def assert_calibrated_afresh(recognizer, labels):
    """It names the same images as it did, with the probabilities of today's head."""
    found = recognizer.predict(QUERIES)
    assert [one.label for one in found] == labels
    recognizer.calibrate()
    assert recognizer.predict(QUERIES) == found


def test_the_recogniser_gives_the_same_labels_and_knows_what_it_was_taught():
    recognizer = Recognizer.load(V1 / "recognizer")
    assert_calibrated_afresh(recognizer, EXPECTED["labels"])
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


def test_format_2_gives_the_same_labels_and_has_all_that_was_stored(tmp_path):
    expected, folder = (
        json.loads((V2 / "expected.json").read_text()),
        shutil.copytree(V2 / "recognizer", tmp_path / "r"),
    )
    recognizer = Recognizer.load(folder)
    knowledge = recognizer.knowledge
    assert_calibrated_afresh(recognizer, expected["labels"])
    example = recognizer.examples("café")[0]
    assert (example.group, example.source, decode(recognizer.thumbnail(example)).size) == ("0", "café/0.png", (16, 16))
    assert knowledge.unlabelled and knowledge.finetuned and len(knowledge.separate) == 24
    assert knowledge.model.config.framing.mode == "whole"
    assert recognizer.teach([picture(100, 0)], ["café"]) == 0
    assert [image for image, mark in knowledge.marks.items() if mark.last("skipped")] == ["0" * 32]


V3 = ROOT / "tests" / "fixtures" / "v3"
V4 = ROOT / "tests" / "fixtures" / "v4"


def test_format_3_answers_by_the_head_that_it_stores():
    expected, recognizer = json.loads((V3 / "expected.json").read_text()), Recognizer.load(V3 / "recognizer")
    assert not torch.equal(recognizer.knowledge.model.served.pairs.weight, default_head().pairs.weight)
    found = recognizer.predict(QUERIES)
    assert [one.label for one in found] == expected["labels"]
    assert [one.p_novel for one in found] == pytest.approx(expected["p_novel"], abs=1e-3)
    example, knowledge = recognizer.examples("café")[0], recognizer.knowledge
    assert (example.sample, example.date, example.confirmed_by, bool(recognizer.copy(example))) == (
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


def test_a_recogniser_of_format_2_is_whole_after_its_first_write(tmp_path):
    recognizer = Recognizer.load(folder := shutil.copytree(V2 / "recognizer", tmp_path / "r"))
    before = recognizer.predict(QUERIES)
    recognizer.save(folder)
    assert (folder / "head.safetensors").exists() and not (folder / "review.json").exists()
    again = Recognizer.load(folder)
    assert again.predict(QUERIES) == before and again.knowledge.marks == recognizer.knowledge.marks
    assert all(map(again.thumbnail, again.examples()))


def test_a_recogniser_with_the_head_of_an_earlier_release_takes_todays(tmp_path):
    recognizer = Recognizer.load(folder := shutil.copytree(V3 / "with_shipped_head" / "recognizer", tmp_path / "r"))
    torch.testing.assert_close(recognizer.knowledge.model.served.state_dict(), default_head().state_dict())
    expected = p_novel(recognizer, QUERIES)
    recognizer.rename("10", "ten")
    for place in (folder, tmp_path / "copy"):
        recognizer.save(place)
        assert p_novel(Recognizer.load(place), QUERIES) == pytest.approx(expected, rel=1e-3)
        assert json.loads((place / "recognizer.json").read_text()) == {"format_version": 9}


def assert_as_it_was_stored(folder):
    expected = json.loads((V3 / "switched" / "expected.json").read_text())
    recognizer = Recognizer.load(folder)
    knowledge = recognizer.knowledge
    names = ("label", "id", "group", "source", "box", "sample", "date", "confirmed_by", "confirmed_at")
    examples = [[getattr(example, name) for name in names] for example in recognizer.examples()]
    assert json.loads(json.dumps(examples)) == expected["examples"]
    assert [one.nearest for one in recognizer.predict(QUERIES[:3])] == expected["nearest"][:3]
    assert all(recognizer.copy(e) and recognizer.thumbnail(e) for e in [*knowledge.examples, *knowledge.separate])
    assert (knowledge.classes.lineages, knowledge.classes.junk) == ({"corvid": ["birds"]}, {"10"})
    assert (knowledge.rejected("0" * 32), page_answers(knowledge)) == ({"10"}, {"1" * 32: ("café", 0)})
    settings = knowledge.settings
    assert (settings.false_alarms, settings.novel_rate, settings.groups) == (0.1, 0.3, True)
    assert knowledge.finetuned and settings.finetuning.finetune_steps == 3
    assert len(knowledge.unlabelled.features) == 30 and len(knowledge.separate) == 21
    return recognizer


def test_all_that_release_cead97f_stored_survives_reading_writing_and_switching_back(tmp_path, capsys):
    folder = shutil.copytree(V3 / "switched" / "recognizer", tmp_path / "r")
    files = {file: written(file) for file in folder.iterdir()}
    assert assert_as_it_was_stored(folder).knowledge.model.config.average_turns
    pcoc("history", folder)
    pcoc("classes", folder)
    assert "corvid" in capsys.readouterr().out and files == {file: written(file) for file in folder.iterdir()}
    pcoc("rename", folder, "corvid", "crow")
    pcoc("undo", folder)
    recognizer = assert_as_it_was_stored(folder)
    assert not any(has_position(recognizer.copy(example)) for example in recognizer.examples())
    pcoc("switch", folder, "--back")
    assert not assert_as_it_was_stored(folder).knowledge.model.config.average_turns


def parts_to_inspect():
    part = picture(100, 6, 48, noise=3)
    ImageDraw.Draw(part).ellipse((18, 18, 28, 28), "black")
    return [picture(100, 5, 48, noise=3), part]


def test_an_inspection_of_release_cead97f_judges_as_it_did():
    recognizer = Recognizer.load(V3 / "inspection" / "recognizer", precision="float32")
    found = recognizer.predict(parts_to_inspect())
    expected = json.loads((V3 / "inspection" / "expected.json").read_text())["p_defect"]
    assert [one.p_defect for one in found] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("pictures", [True, False])
def test_such_an_inspection_is_examined_again_as_far_as_its_pictures_are_kept(tmp_path, pictures):
    folder = shutil.copytree(V3 / "inspection" / "recognizer", tmp_path / "r")
    if not pictures:
        with closing(sqlite3.connect(folder / "taught.sqlite")) as table, table:
            (name,) = table.execute("select name from sqlite_master where type = 'table'").fetchone()
            table.execute(f"delete from {name} where kind = 'copy'")
    recognizer = Recognizer.load(folder, precision="float32")
    assert all(bool(own.context) == pictures for own in recognizer.knowledge.patches.values())
    assert [one.defective for one in recognizer.predict(parts_to_inspect())] == [False, True]
    recognizer.teach([picture(100, 7, 48, noise=3)], ["ok"])
    recognizer.save()
    recognizer = Recognizer.load(folder, precision="float32")
    assert sum(own.context is not None for own in recognizer.knowledge.patches.values()) == (5 if pictures else 1)
    assert [one.defective for one in recognizer.predict(parts_to_inspect())] == [False, True]


def test_format_8_has_an_inspection_with_its_layouts():
    fixture = ROOT / "tests" / "fixtures" / "v8"
    expected = json.loads((fixture / "expected.json").read_text())
    recognizer = Recognizer.load(fixture / "recognizer", precision="float32")
    found = recognizer.predict(parts_to_inspect())
    assert [one.label for one in found] == expected["labels"]
    assert [one.heat_map.max() for one in found] == pytest.approx(expected["heat"], rel=0.02)
    assert "layout" in recognizer.predictor().detector.scales


def test_format_5_gives_the_same_answers_and_its_history_can_be_undone(tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "v5"
    expected = json.loads((fixture / "expected.json").read_text())
    recognizer = Recognizer.load(shutil.copytree(fixture / "recognizer", tmp_path / "r"))
    assert p_novel(recognizer, QUERIES) == pytest.approx(expected["p_novel"], rel=1e-3)
    assert [change.what for change in recognizer.history()] == expected["history"]
    for _ in range(3):
        recognizer.undo()
    assert {label: len(recognizer.examples(label)) for label in recognizer.labels} == {"café": 8, "10": 8, "crow": 8}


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
    assert page_answers(recognizer.knowledge) == {"0" * 32: ("10", 1_714_564_800_000)}


def test_format_6_has_its_joined_backbones_and_its_names_without_their_text_tower(tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "v6"
    expected = json.loads((fixture / "expected.json").read_text())
    recognizer = Recognizer.load(shutil.copytree(fixture / "recognizer", tmp_path / "r"), precision="float32")
    assert [one.label for one in recognizer.predict(QUERIES)] == expected["labels"]
    assert p_novel(recognizer, QUERIES) == pytest.approx(expected["p_novel"], abs=1e-3)
    assert recognizer.knowledge.classes.words == {"wren": ["wren"], "it": ["it: finch"]}
    recognizer.undo()
    assert recognizer.labels == ["wren", "café"]


def test_format_7_has_its_levels_and_its_images_times_frames_and_bursts():
    fixture = ROOT / "tests" / "fixtures" / "v7"
    expected = json.loads((fixture / "expected.json").read_text())
    recognizer = Recognizer.load(fixture / "recognizer")
    assert p_novel(recognizer, QUERIES) == pytest.approx(expected["p_novel"], abs=1e-3)
    assert recognizer.knowledge.model.config.intake.levels == (29000, 36000)
    assert [[e.label, e.time, e.frame] for e in recognizer.examples()] == expected["examples"]
    assert len(recognizer.knowledge.as_tensors.support.units.unique()) == 3


@pytest.mark.parametrize("name", ["v8/reviewed", "v9"])
def test_a_review_has_all_that_was_said_and_can_be_undone_step_by_step(tmp_path, name):
    fixture = ROOT / "tests" / "fixtures" / name
    first, second, dropped, skipped, checked, accepted = json.loads((fixture / "expected.json").read_text())["ids"]
    recognizer = Recognizer.load(shutil.copytree(fixture / "recognizer", tmp_path / "r"))
    knowledge = recognizer.knowledge
    assert {e.id: e.confirmed_by for e in recognizer.examples("wren")} == dict.fromkeys([first, second], "reviewer 1")
    assert knowledge.rejected(dropped) == {"wren"} and knowledge.last_said(skipped, "skipped")
    assert (knowledge.marked_as(checked, "checked"), knowledge.last_said(checked, "checked").by) == ("a", "reviewer 1")
    if name == "v9":
        assert [one.by for one in recognizer.find(first)[0].confirmations] == ["reviewer 1", "reviewer 2"]
        assert knowledge.marked_as(accepted, "accepted") == "b"
    for _ in recognizer.history()[1:]:
        recognizer.undo()
    assert (recognizer.labels, recognizer.knowledge.marks) == (["a", "b"], {})
