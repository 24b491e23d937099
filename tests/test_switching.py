"""Should we train? Comparing models on a recogniser's own labels, training one, and moving to it."""

import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests
import torch
from generated import World, bare_model
from samples import QUICK, finish, keys, launch, p_novel, pcoc, picture, serving, settled, write_classes

from pipeline import PcocError, Recognizer
from pipeline.evaluation.compare.choice import winner
from pipeline.evaluation.compare.cross_validation import Answers, Folds, in_units
from pipeline.knowledge.settings import CalibrationSettings
from pipeline.knowledge.state import Knowledge

QUERIES = [picture(kind, 50) for kind in (100, 101, 200)]


@pytest.fixture(scope="module")
def untrained(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("other"), "--steps", 1, keys(dim=2), "--n-way", 10, "--n-novel", 4)


def compared(capsys, *arguments):
    capsys.readouterr()
    pcoc("compare", *arguments, "--format", "json")
    out, compared.said = capsys.readouterr()
    return {row["model"]: row for row in json.loads(out)}


def test_compare_finds_the_better_model_and_records_each_as_a_child_run(untrained, trained, tmp_path, capsys, home):
    import mlflow

    write_classes(tmp_path / "photos", {str(k): 100 + k for k in range(8)}, 8, noise=40)
    pcoc("teach", untrained, tmp_path / "photos", "--out", tmp_path / "r")
    shutil.rmtree(tmp_path / "photos")
    rows = compared(capsys, tmp_path / "r", "--models", trained, "+turns")
    assert list(rows) == ["present", str(trained), "+turns", "logistic regression"]
    assert rows[str(trained)]["accuracy_low"] > 0 and rows["present"]["images_per_second"] > 0
    assert compared.said.splitlines()[-1].endswith(f"pcoc switch {tmp_path / 'r'} {trained}")
    client, parent = mlflow.MlflowClient(f"sqlite:///{home}/mlflow.db"), compared.said.split("run: ")[1].split()[0]
    children = client.search_runs([client.get_run(parent).info.experiment_id], f"tags.mlflow.parentRunId = '{parent}'")
    assert {run.info.run_name: run.data.metrics["accuracy"] for run in children} == {
        k: r["accuracy"] for k, r in rows.items()
    }
    pcoc("switch", tmp_path / "r", trained)
    compared(capsys, tmp_path / "r", "--models", untrained)
    assert compared.said.splitlines()[-1] == "Nothing is clearly better than the present model."


def test_equally_good_models_are_seldom_recommended():
    def class_means(z, labels):
        def method(taught, asked):
            names = np.unique(labels[taught])
            distances = np.square(z[asked, None] - [z[taught][labels[taught] == name].mean(0) for name in names]).sum(2)
            return Answers(names[distances.argmin(1)], distances.min(1), None)

        return method

    rng, examples = np.random.default_rng(0), World().examples(range(8), 10)
    folds, switches = Folds.of(examples, np.arange(80), np.ones(80, bool)), 0
    labels = np.array([example.label for example in examples], object)
    for _ in range(200):
        means = rng.normal(size=(8, 16))[folds.labels]
        present, *others = (folds.marks(class_means(means + 1.3 * rng.normal(size=(80, 16)), labels)) for _ in range(4))
        switches += winner(folds, present, dict(zip("abc", others, strict=True))) is not None
    assert switches <= 10


def test_so_are_they_by_the_served_head():
    switches, world = 0, World(noise=2.2)
    for _ in range(20):
        first, second = (world.examples(range(6), 8) for _ in range(2))
        folds, features = (
            Folds.of(first, np.arange(48), np.ones(48, bool)),
            ([e.features for e in one] for one in (first, second)),
        )
        present, other = (
            folds.served(bare_model(), torch.tensor(np.stack(z)), CalibrationSettings()) for z in features
        )
        switches += winner(folds, present, {"other": other}) is not None
    assert switches <= 1


def test_twins_and_groups_stay_in_one_fold():
    taught = [
        replace(e, group=str(n // 2) if e.label == "0" else None) for n, e in enumerate(World().examples(range(3), 10))
    ]
    twin = replace(taught[-1], id="twin", features=taught[-1].features + 1e-3)
    examples, units = in_units(Knowledge.blank(bare_model()).taught([*taught, twin]), 40)
    fold = dict(zip((e.id for e in examples), Folds.of(examples, units, np.ones(31, bool)).fold, strict=True))
    assert fold["twin"] == fold[taught[-1].id] and all(
        fold[taught[n].id] == fold[taught[n + 1].id] for n in range(0, 10, 2)
    )
    assert set(fold.values()) == set(range(5))


def test_a_switch_moves_everything_and_can_be_taken_back(saved, untrained, tmp_path):
    recognizer = Recognizer.load(saved)
    recognizer.teach(picture(100, 9), "a", ["burst"], samples=["net 1"], by="the lab")
    recognizer.mark("rejected", {"x": "b"})
    recognizer.calibrate(false_alarms=0.2)
    recognizer.save(saved)
    shutil.rmtree(tmp_path / "photos")
    pcoc("switch", saved, untrained)
    moved = Recognizer.load(saved)
    assert moved.examples() == recognizer.examples() and moved.knowledge.model.config.dim == 2
    assert (moved.knowledge.rejected("x"), moved.knowledge.settings.false_alarms) == ({"b"}, 0.2)
    pcoc("switch", saved, "--back")
    assert p_novel(Recognizer.load(saved), QUERIES) == pytest.approx(p_novel(recognizer, QUERIES), abs=1e-5)
    moved.teach(picture(200, 0), "late")  # It still has the other model.
    moved.save(saved)
    assert Recognizer.load(saved).predict(picture(200, 0))[0].label == "late"


def test_missing_images_are_named_and_change_nothing(trained, untrained, saved, tmp_path, capsys):
    pcoc("teach", trained, tmp_path / "photos", "--no-copies", "--out", lean := tmp_path / "lean")
    (tmp_path / "photos" / "a" / "0.png").unlink()
    before = (lean / "taught.sqlite").read_bytes()
    with pytest.raises(PcocError, match="--leave-out-missing"):
        pcoc("switch", lean, untrained)
    assert "a/0.png" in capsys.readouterr().err and (lean / "taught.sqlite").read_bytes() == before
    pcoc("switch", lean, untrained, "--leave-out-missing")
    assert len(Recognizer.load(lean).examples()) == 23
    with pytest.raises(PcocError, match="pcoc switch"):
        pcoc("teach", trained, tmp_path / "photos", "--out", lean)


def test_a_running_service_picks_a_switch_up_and_can_still_undo(saved, tmp_path):
    with serving(saved, write_classes(tmp_path / "inbox", {"1": 200}, 8, noise=15)) as url:
        ids = settled(url)["cards"][0]["ids"]
        assert requests.post(f"{url}/review/label", json={"ids": ids[:3], "label": "x"}).ok
        pcoc("switch", saved, "+middle")
        assert settled(url)["counts"]["left"] == 5
        assert requests.post(f"{url}/actions/undo").ok
        assert requests.post(f"{url}/review/label", json={"ids": ids[3:], "label": "y"}).ok
    recognizer = Recognizer.load(saved)
    assert recognizer.labels == [*"abcd", "y"] and recognizer.predict(picture(200, 30, noise=15))[0].nearest == "y"


def test_images_can_be_named_before_the_inbox_is_read_again_after_a_switch(saved, tmp_path, monkeypatch):
    with serving(saved, write_classes(tmp_path / "inbox", {"1": 200}, 8, noise=15)) as url:
        ids = settled(url)["cards"][0]["ids"]
        monkeypatch.setattr("pipeline.service.inbox.InboxFiles.scan", lambda self, stop: None)
        pcoc("switch", saved, "+middle")
        assert requests.post(f"{url}/actions/label", json={"ids": ids, "label": "y"}).ok
    assert Recognizer.load(saved).predict(picture(200, 30, noise=15))[0].label == "y"


@pytest.mark.parametrize(
    "flags", [["--no-ray"], pytest.param([], marks=pytest.mark.processes)], ids=["alone", "on Ray"]
)
def test_a_model_is_trained_for_a_recogniser_and_never_scored_on_what_it_saw(trained, tmp_path, capsys, flags):
    write_classes(tmp_path / "photos", {str(k): 100 + k for k in range(3)}, 15, noise=40)
    write_classes(tmp_path / "inbox", {str(k): 100 + k for k in range(5)}, 20, start=20, noise=40)
    pcoc("teach", trained, tmp_path / "photos", "--out", tmp_path / "r")
    job = ["meta-train", "--data", tmp_path / "r", "--unlabelled", tmp_path / "inbox", "--out", tmp_path / "student"]
    job += ["--backbone", "conv4", "--steps", 30, *QUICK, *flags]
    said = (pcoc(*job) or capsys.readouterr().out) if flags else finish(launch(*job))
    assert "36 train and 9 validate" in said and "90 train, 10 stay out" in said
    rows = compared(capsys, tmp_path / "r", "--models", tmp_path / "student")
    assert "on 9 images" in compared.said and rows[str(tmp_path / "student")]["accuracy"] > 0.75


def test_a_recogniser_is_a_source_and_its_labels_can_be_exported(saved, trained, tmp_path, capsys):
    shutil.rmtree(tmp_path / "photos")
    pcoc("export", saved, "--out", tmp_path / "set.parquet")
    pcoc("export", saved, "--out", tmp_path / "set", "--format", "folders")
    assert pq.read_table(tmp_path / "set.parquet")["label"].to_pylist() == [k for k in "abcd" for _ in range(6)]
    for n, source in enumerate([saved, tmp_path / "set.parquet", tmp_path / "set"]):
        pcoc("teach", trained, source, "--out", tmp_path / str(n))
        assert {e.key for e in Recognizer.load(tmp_path / str(n)).examples()} == {
            e.key for e in Recognizer.load(saved).examples()
        }
    pcoc("ingest", saved, tmp_path / "store", "--no-ray")
    pcoc("teach", saved, "--unlabelled", write_classes(tmp_path / "inbox", {"1": 1, "2": 2}, 20))
    assert Recognizer.load(saved).knowledge.unlabelled
    capsys.readouterr()
    pcoc("classes", saved, "--format", "csv")
    assert [(row["label"], row["images"]) for row in csv.DictReader(io.StringIO(capsys.readouterr().out))] == [
        (k, "6") for k in "abcd"
    ]
