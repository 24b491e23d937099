import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated import World
from samples import ROOT, checkpoint, pcoc, query, run_id

from pipeline import PcocError
from pipeline.runs import tracking

QUICK = ("--protocols", "open_set", "--tasks", 30)


def scores(out):
    return {
        m: {k: e["mean"] for k, e in row.items()}
        for m, row in json.loads((out / "metrics.json").read_text())["open_set"].items()
    }


def artifacts(out):
    return {file.path for file in tracking.connect()[0].list_artifacts(run_id(out))}


def test_the_example_trains_is_scored_and_is_recorded(train, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    out = train(tmp_path / "a", "--objective", "examples.peeler:Loss", "--steps", 40, "--n-way", 10, "--n-novel", 4)
    history = checkpoint(out).progress.history
    assert history[-1][1]["val_score"] > history[0][1]["val_score"] + 0.02 and history[-1][1]["novel_entropy"] > 0
    pcoc("evaluate", "--model", out, "--out", tmp_path / "b", *QUICK, "--methods", "examples.peeler:Method")
    assert scores(tmp_path / "b")["examples.peeler:Method"]["h_measure"] > 0
    assert "peeler.py" in artifacts(out) & artifacts(tmp_path / "b")
    logged = query("select key from metrics where run_uuid = ?", run_id(tmp_path / "b"))
    assert ("open_set/examples.peeler.Method/auroc",) in logged


def test_a_losss_own_parameters_train(train, tmp_path):
    out = train(tmp_path, "--objective", "losses:Margin", "--steps", 5)
    assert checkpoint(out).learner["objective.loss.scale"] > 0.101


def test_a_users_method_meets_the_same_tasks_as_ours(trained, tmp_path):
    pcoc("evaluate", "--model", trained, "--out", tmp_path, *QUICK, "--methods", "losses:Cosine")
    found = scores(tmp_path)
    assert found["losses:Cosine"]["known_accuracy"] == pytest.approx(found["ncm_cosine"]["known_accuracy"])
    assert found["losses:Cosine"]["auroc"] == pytest.approx(found["ncm_cosine"]["auroc"], abs=0.02)


def test_a_plug_in_that_breaks_its_interface_is_told_how(train, trained, tmp_path):
    for name, message in {
        "losses:NoScalar": "scalar tensor",
        "losses:Cosine": "Module class",
        "no:Such": "import",
    }.items():
        with pytest.raises(PcocError, match=message):
            train(tmp_path / name.replace(":", ""), "--objective", name, "--steps", 1)
    with pytest.raises(PcocError, match="two arrays"):
        pcoc("evaluate", "--model", trained, "--out", tmp_path / "e", *QUICK, "--methods", "losses:Transposed")


def embeddings(noise):
    examples = World(noise=noise).examples(range(24), 25)
    return {"Embedding": [e.features.astype(np.float64) for e in examples], "label": [int(e.label) for e in examples]}


def test_evaluate_takes_ready_made_embeddings(tmp_path):
    for name, noise in {"clear": 0.5, "blurred": 5}.items():
        pq.write_table(pa.table(embeddings(noise)), tmp_path / f"{name}.parquet")
        pcoc("evaluate", "--data", tmp_path / f"{name}.parquet", "--out", tmp_path / name, *QUICK)
    clear, blurred = scores(tmp_path / "clear"), scores(tmp_path / "blurred")
    for method in ("lpcoc", "recognizer", "logistic_regression"):
        assert clear[method]["known_accuracy"] > 0.99 > 0.7 > blurred[method]["known_accuracy"] > 0.2


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("Embedding", np.zeros(3), "one length"),
        ("Embedding", np.full(96, np.nan), "missing"),
        ("split", "dev", "'dev'"),
    ],
)
def test_bad_embeddings_are_refused(tmp_path, column, value, message):
    columns = {**embeddings(1), "split": ["test"] * 600}
    columns[column][0] = value
    pq.write_table(pa.table(columns), tmp_path / "e.parquet")
    with pytest.raises(PcocError, match=message):
        pcoc("evaluate", "--data", tmp_path / "e.parquet", "--out", tmp_path / "out")
