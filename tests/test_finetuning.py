"""Training a pre-trained backbone further, on tiny hub models with random weights."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from samples import checkpoint, encoded, keys, pcoc, picture, query, run_id, tags

from pipeline import PcocError
from pipeline.model.compute import Compute
from pipeline.model.files import load_model
from pipeline.model.hub import download
from pipeline.model.runner import Runner
from pipeline.runs.models import find_model
from pipeline.training.learner import Learner
from pipeline.training.objectives import Lifelong

TASK = ("--n-way", 5, "--n-novel", 2, "--n-query", 3)
WITHOUT_PCOC = """
import os, sys
from importlib.util import find_spec
import mlflow, pandas
sys.path[:] = [folder for folder in sys.path if not os.path.isdir(f"{folder}/pipeline")]
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
assert not find_spec("pipeline")
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame({"image": sys.argv[2:]})).tolist())
"""


def changed(out, backbone):
    start, end = backbone.state_dict(), checkpoint(out).learner
    return {name for name, value in start.items() if not torch.equal(value, end[f"model.backbone.{name}"])}


@pytest.mark.parametrize(("name", "steps"), [("vit", 60), ("resnet", 20)])
def test_fine_tuning_gains_on_its_defaults_and_keeps_batch_norms_statistics(train, pretrained, tmp_path, name, steps):
    """The defaults are for a backbone that has learned something, so a random one is half trained first."""
    flags = ("--backbone", f"hf:{pretrained / name}", "--lr", 0.002, "--steps", steps, "--precision", "float32")
    start = train(tmp_path / "start", *flags, job="pretrain")
    task = ("--n-way", 10, "--n-novel", 4, "--n-query", 3, keys(val_tasks=50), "--validate-every", 200)
    out = train(tmp_path / "out", "--init", start, "--no-frozen", "--steps", 200, "--precision", "float32", *task)
    history = checkpoint(out).progress.history
    assert history[-1][1]["val_score"] > history[0][1]["val_score"]
    moved = changed(out, load_model(start).backbone)
    assert any("embed" in key for key in moved) and not any("running" in key for key in moved)


@pytest.mark.parametrize(("name", "last"), [("vit", ("encoder.layer.2", "layernorm")), ("resnet", "encoder.stages.2")])
@pytest.mark.parametrize("job", ["pretrain", "meta-train"])
def test_only_the_last_blocks_train(train, pretrained, tmp_path, name, last, job):
    flags = ("--backbone", f"hf:{pretrained / name}", "--steps", 2, "--train-blocks")
    moved = changed(train(tmp_path / "a", *flags, 1, job=job), download(str(pretrained / name)).module)
    assert moved and all(key.removeprefix("network.").startswith(last) for key in moved)
    with pytest.raises(PcocError, match="more than the 3 blocks"):
        train(tmp_path / "b", *flags, 4, job=job)


def test_a_hub_backbones_chunks_are_sized_to_its_activations(pretrained):
    model, cpu = find_model(f"hf:{pretrained / 'resnet'}"), Compute(torch.device("cpu"))
    small, large = (Learner(model, Lifelong(4, 0), cpu, train_size=size).chunk_to_fit() for size in (64, 128))
    assert small / large == pytest.approx(4, rel=0.05)


def test_pretraining_inside_a_job_is_one_run_that_is_judged_against_its_start(train, tmp_path, capsys):
    out = train(tmp_path / "both", "--pretrain-tasks", 80, "--steps", 2, "--framing", "squash", *TASK)
    keys = {key for (key,) in query("select key from metrics where run_uuid = ?", run_id(out))}
    assert {"pretrain_train_accuracy", "query_loss"} <= keys
    standing = checkpoint(out).progress.best.metrics["score"]
    assert (
        standing
        > query(
            "select value from metrics where run_uuid = ? and key = 'pretrain_val_score' and step = 0", run_id(out)
        )[0][0]
        + 0.03
    )
    assert "the starting model (+" in tags(out)["mlflow.note.content"]
    assert "the pre-trained model" in capsys.readouterr().out
    assert load_model(out).config.framing.mode == "squash"
    with pytest.raises(PcocError, match="has framing squash"):
        train(tmp_path / "other", "--init", out, "--framing", "whole")


def test_a_model_that_is_no_better_than_its_start_says_so(train, trained, tmp_path, capsys):
    out = train(tmp_path, "--init", trained, "--lr", 5, "--steps", 4, *TASK)
    assert "Warning: this model is no better, beyond chance, than" in capsys.readouterr().out
    assert "the starting model" in tags(out)["pcoc.verdict"]
    assert "the starting model (+0.000 ± 0.000)" in tags(out)["mlflow.note.content"]
    assert "the starting model (+0.000" not in tags(trained)["mlflow.note.content"]


def test_mlflow_has_the_data_set_a_telling_name_and_a_model_that_it_can_load(trained, tmp_path):
    import base64

    import mlflow
    import pandas as pd

    from pipeline.runs import tracking

    run, model = tracking.connect()[0].get_run(run_id(trained)), load_model(trained).requires_grad_(False)
    (used,), (made,) = run.inputs.dataset_inputs, run.outputs.model_outputs
    assert (used.dataset.name, used.dataset.digest) == ("store", model.config.origin.fingerprint)
    assert run.info.run_name == f"meta-train on store: {trained.name}"
    assert tracking.run_with_model(trained.name) == run.info.run_id
    table = pd.DataFrame({"image": [base64.b64encode(encoded(picture(0, 0))).decode()]})
    features = Runner(model, Compute(torch.device("cpu"))).pixels([np.stack([picture(0, 0)])])
    found = mlflow.pyfunc.load_model(f"models:/{made.model_id}").predict(table)
    np.testing.assert_allclose(found, model.project(features), atol=1e-4)
    folder = mlflow.artifacts.download_artifacts(f"models:/{made.model_id}", dst_path=tmp_path / "logged")
    alone = [sys.executable, "-c", WITHOUT_PCOC, folder, table.image[0]]
    done = subprocess.run(alone, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), found, atol=1e-4)


def test_averaged_turns_give_a_turned_image_the_same_features(train, tmp_path):
    model = load_model(train(tmp_path, "--average-turns", "--augment", "rotations", "--steps", 1, *TASK))
    image = np.asarray(picture(0, 0))
    views = np.stack([image, np.rot90(image), np.asarray(picture(1, 0))])
    upright, turned, other = Runner(model, Compute(torch.device("cpu"))).pixels([views])
    assert (upright - turned).abs().max() < 1e-5 < 1e-2 < (upright - other).abs().max()


def test_evaluate_fits_an_untrained_backbones_head_and_names_classes_seen_in_training(
    pretrained, trained, store, tmp_path, capsys
):
    quick = ("--tasks", 30, "--protocols", "open_set")
    pcoc("evaluate", "--model", f"hf:{pretrained / 'vit'}", "--data", store, "--out", tmp_path / "a", *quick)
    found = json.loads((tmp_path / "a" / "metrics.json").read_text())["open_set"]
    assert found["lpcoc"]["nll"]["mean"] < found["ncm_cosine"]["nll"]["mean"] + 0.1
    assert "trained on" not in capsys.readouterr().out
    pcoc("evaluate", "--model", trained, "--split", "train", "--out", tmp_path / "b", *quick)
    assert "trained on 26 of these 26 classes" in capsys.readouterr().out
    assert len(json.loads((tmp_path / "b" / "notes.json").read_text())["classes_seen_in_training"]) == 26
