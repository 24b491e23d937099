import errno
import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import checkpoint, interrupted_after, keys, logged_steps, pcoc, query, run_id, same_weights, status

from pipeline import PcocError, PosteriorHead, Recognizer
from pipeline.evaluation.methods import head_outcomes
from pipeline.evaluation.metrics import measure
from pipeline.heads.fitting import variances
from pipeline.model.backbones import Conv4
from pipeline.model.files import load_model
from pipeline.model.output import fit_output, pull_back
from pipeline.runs.models import find_model
from pipeline.training import loop
from pipeline.training.start import judged, refit
from pipeline.training.step import Stepper

SHORT = ("--steps", 12, "--n-way", 5, "--n-novel", 2, keys(log_every=2), "--checkpoint-seconds", 0)
SMALL = ("--backbone", "networks:Small", *SHORT)


def test_training_learns_and_is_recorded(trained):
    history = checkpoint(trained).progress.history
    assert history[-1][1]["loss"] < 0.7 * history[1][1]["loss"]
    assert history[-1][1]["val_score"] > history[0][1]["val_score"]
    assert history[-1][1]["paper_noise_var"] < history[0][1]["paper_noise_var"]
    assert status(trained) == "FINISHED"
    assert logged_steps(trained) == [1, 10, 20, 30, 40]
    logged = {key for (key,) in query("select key from metrics where run_uuid = ?", run_id(trained))}
    assert {
        "query_loss",
        "adaptation_loss",
        "paper_beta",
        "paper_prior_var",
        "val_auroc",
        "images_per_second",
        "data_wait_share",
    } <= logged
    params = dict(query("select key, value from params where run_uuid = ?", run_id(trained)))
    assert (params["n_way"], params["n_query"], params["lr"], params["backbone"]) == ("10", "10", "0.003", "conv4")
    assert "None" not in params.values() and not params.keys() & {"tasks", "alpha", "beta", "distil_weight"}
    assert float(params["paper_beta"]) == pytest.approx(load_model(trained).head.beta.item(), rel=1e-4)
    assert float(params["served_beta"]) == pytest.approx(load_model(trained).served.posterior.beta.item(), rel=1e-4)
    assert params["data_fingerprint"] == load_model(trained).config.origin.fingerprint
    assert torch.equal(find_model(run_id(trained)).output.weight, load_model(trained).output.weight)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_an_interrupted_run_resumes_to_the_same_weights_as_one_run(optimizer, train, tmp_path, capsys):
    flags = (*SMALL, "--optimizer", optimizer)
    undisturbed = train(tmp_path / "a", *flags)
    with interrupted_after(0.6):
        train(tmp_path / "b", *flags)
    first = run_id(tmp_path / "b")
    assert (status(tmp_path / "b"), checkpoint(tmp_path / "b").progress.cursor) == ("KILLED", 6)
    resumed = train(tmp_path / "b", *flags)
    torch.testing.assert_close(checkpoint(resumed).learner, checkpoint(undisturbed).learner, atol=0, rtol=0)
    assert same_weights(undisturbed, resumed)
    assert (run_id(resumed), status(resumed), logged_steps(resumed)) == (first, "FINISHED", [1, 2, 4, 6, 8, 10, 12])
    capsys.readouterr()
    train(resumed, *flags)
    assert "This run is finished" in capsys.readouterr().out


def test_the_logged_config_reproduces_the_weights_and_another_seed_does_not(train, tmp_path):
    first = train(tmp_path / "a", *SMALL)
    pcoc("meta-train", "--config", first / "config.yaml", "--out", tmp_path / "b")
    pcoc("meta-train", "--config", first / "config.yaml", "--out", tmp_path / "c", "--seed", 1)
    assert same_weights(first, tmp_path / "b")
    assert not same_weights(first, tmp_path / "c")


@pytest.mark.parametrize("by_name", [False, True])
def test_the_same_run_with_other_settings_is_refused(train, tmp_path, by_name):
    name = ("--run-name", "taken") if by_name else ()
    train(tmp_path / "a", *SMALL, *name)
    with pytest.raises(PcocError, match=r"seed \(0, now 3\).*--init"):
        train(tmp_path / ("b" if by_name else "a"), *SMALL, *name, "--seed", 3)


def test_a_non_finite_loss_stops_training_and_keeps_the_last_good_model(train, tmp_path):
    with pytest.raises(PcocError, match="loss is not finite at step 7"):
        train(tmp_path, "--backbone", "networks:TurnsToNan", *SHORT, "--validate-every", 4)
    assert (status(tmp_path), checkpoint(tmp_path).progress.step) == ("FAILED", 6)
    assert all(value.isfinite().all() for value in load_model(tmp_path).state_dict().values())


def test_running_out_of_memory_names_chunk_size(train, tmp_path):
    with pytest.raises(PcocError, match="--chunk-size"):
        train(tmp_path, "--backbone", "networks:TooLarge", *SHORT)


def test_a_full_disk_leaves_the_previous_checkpoint(train, tmp_path, monkeypatch):
    write, written = Path.write_bytes, []

    def fills_up(path, content):
        written.extend([path] * ("checkpoint" in path.name))
        if len(written) > 3:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(PcocError, match="No space left"):
        patch.setattr(Path, "write_bytes", fills_up)
        train(tmp_path, *SMALL)
    assert checkpoint(tmp_path).progress.step == 2
    assert status(train(tmp_path, *SMALL)) == "FINISHED"


def test_the_starting_model_competes(train, trained, tmp_path):
    wrecked = train(tmp_path, "--init", trained, "--lr", 5, *SHORT)
    assert checkpoint(wrecked).progress.best.step == 0
    torch.testing.assert_close(load_model(wrecked).backbone.state_dict(), load_model(trained).backbone.state_dict())


def test_pretraining_then_ipcoc_then_the_incremental_protocol(train, tmp_path):
    pre = train(tmp_path / "pre", "--steps", 60, "--hold-out", 8, job="pretrain")
    assert checkpoint(pre).progress.history[-1][1]["train_accuracy"] > 0.3
    with pytest.raises(PcocError, match="has seen images"):
        train(tmp_path / "leak", "--init", pre, "--hold-out", 10)
    out = train(tmp_path / "i", "--init", pre, "--setting", "incremental", keys(stream_length=60), *SHORT)
    assert query("select value from tags where run_uuid = ? and key = 'pcoc.source_run'", run_id(out)) == [
        (run_id(pre),)
    ]
    moved = checkpoint(out).learner["model.base_means"] - load_model(pre).base_means
    assert 0 < moved.abs().max() < 0.2
    assert (len(Recognizer.load(out).labels), Recognizer.load(pre).labels) == (26, [])
    pcoc(
        "evaluate",
        "--model",
        out,
        "--out",
        tmp_path / "e",
        "--tasks",
        10,
        "--protocols",
        "incremental",
        "incremental_frozen",
    )
    metrics = json.loads((tmp_path / "e" / "metrics.json").read_text())
    assert metrics["incremental"]["ipcoc"]["support_accuracy"]["mean"] > 0.3
    assert "position_only" in metrics["incremental"] and "position_only" not in metrics["incremental_frozen"]


def test_ipcoc_fits_its_head_on_streams_and_drops_base_means_that_learned_badly(train, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(loop, "judged", lambda *given: seen.append(deepcopy(given)) or judged(*given))
    step = Stepper.__call__

    def scrambling(self, *arguments):
        self.learner.model.base_means.data.copy_(self.learner.model.base_means.roll(1, 0))
        return step(self, *arguments)

    monkeypatch.setattr(Stepper, "__call__", scrambling)
    flags = ("--setting", "incremental", "--hold-out", 8, "--frozen", keys(stream_length=60), "--steps", 3)
    history = checkpoint(train(tmp_path, *flags)).progress.history
    model, start, validation, features = seen[0]
    streams, frozen = (
        replace(validation, protocol=protocol, seed=9, tasks=40).sample(model, features)
        for protocol in ("incremental", "incremental_frozen")
    )
    heads = [judged(*seen[0])[0], PosteriorHead(**model.head.values())]
    refit(heads[1], frozen, start, model.config.normalize, True)
    on_streams, on_frozen_tasks = (measure(head_outcomes(head, streams))["nll"] for head in heads)
    assert on_streams < 0.9 * on_frozen_tasks
    assert history[-1][1]["val_known_accuracy"] > 0.8 * history[0][1]["val_known_accuracy"] > 0.2


@pytest.mark.parametrize("share", [0, 1])
def test_pulling_an_output_layer_back_centres_it_and_keeps_its_scale(share):
    torch.manual_seed(0)
    features, labels = torch.randn(200, 6) * torch.arange(1, 7) + 3, torch.arange(200) % 5
    layer, closed = torch.nn.Linear(6, 6).requires_grad_(False), torch.nn.Linear(6, 6).requires_grad_(False)
    before = layer(features) - layer(features).mean(0)
    fit_output(closed, features, labels, True)
    pull_back(layer, features, labels, True, share)
    expected = closed(features) * before.square().mean().sqrt() if share else before
    torch.testing.assert_close(layer(features), expected, atol=1e-4, rtol=1e-4)


def test_an_output_layer_that_drifts_off_centre_is_saved_centred(train, trained, tmp_path, monkeypatch):
    step = Stepper.__call__

    def drifting(self, *arguments):
        losses = step(self, *arguments)
        self.learner.model.output.bias.data.add_(1000 * self.learner.model.output.weight.data.std())
        return losses

    monkeypatch.setattr(Stepper, "__call__", drifting)
    flags = ("--init", trained, "--frozen", "--steps", 1)
    mended, left = (
        checkpoint(train(tmp_path / flag, *flags, flag)).progress.history[-1][1]["val_score"]
        for flag in ("--validation-head", "--no-validation-head")
    )
    assert mended > checkpoint(trained).progress.best.metrics["score"] - 0.03 > left


@pytest.mark.parametrize("objective", ["protonet", "pcoc"])
def test_closed_set_objectives_learn(train, tmp_path, objective):
    # In a much shorter run, the gain is no larger than what rounding changes from one CPU to another.
    history = checkpoint(
        train(tmp_path, "--objective", objective, *SHORT, "--steps", 120, keys(log_every=20))
    ).progress.history
    assert history[-1][1]["loss"] < 0.25 * history[1][1]["loss"]
    assert history[-1][1]["val_known_accuracy"] > history[0][1]["val_known_accuracy"]


def test_the_paper_preset_learns_and_keeps_the_papers_head(train, tmp_path):
    small = ("--backbone", "conv4", "--image-size", 16, "--hold-out", 0, "--n-way", 10, "--n-novel", 4, "--n-query", 3)
    history = checkpoint(
        train(tmp_path, "--preset", "paper", *small, "--steps", 60, keys(log_every=10))
    ).progress.history
    (_, first), *_, (_, values) = history
    losses = [logged["loss"] for _, logged in history if "loss" in logged]
    assert losses[-1] < losses[0] and values["val_score"] > first["val_score"]
    assert (
        values["paper_noise_var"] == first["paper_noise_var"] and values["paper_prior_var"] != first["paper_prior_var"]
    )
    assert (values["paper_temperature"], values["paper_count_exponent"], values["paper_alpha"]) == (1, 1, 0.5)


def test_a_frozen_backbone_is_embedded_once_and_stays_as_it_is(train, trained, tmp_path, capsys):
    out = train(tmp_path / "a", "--init", trained, "--frozen", "--frozen-images", 23, *SHORT)
    assert "Embedding" in capsys.readouterr().out
    torch.testing.assert_close(load_model(out).backbone.state_dict(), load_model(trained).backbone.state_dict())
    assert not torch.equal(checkpoint(out).learner["model.output.weight"], load_model(trained).output.weight)
    train(tmp_path / "b", "--init", trained, "--frozen", "--frozen-images", 23, *SHORT, "--seed", 1)
    assert "Embedding" not in capsys.readouterr().out


@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_output_layer_and_variances_start_from_the_data(scale):
    rng, labels = np.random.default_rng(0), torch.arange(400).repeat(10)
    raw = torch.tensor(rng.normal(size=(400, 8))[labels] * 3**0.5 + rng.normal(size=(4000, 8)) + 50).float() * scale
    output = torch.nn.Linear(8, 8)
    fit_output(output, raw, labels, whiten=True)
    assert output(raw).mean(0).abs().max() < 1e-3
    assert variances(output(raw), labels) == pytest.approx((0.25, 0.75), abs=0.02)


def test_resuming_with_other_workers_keeps_the_learning_rate(train, tmp_path, monkeypatch):
    """As in one process that takes four episodes a step from the middle on."""
    shares, step = [], Stepper.__call__

    def stopped(self, episodes, progress):
        if len(shares) == 20 and len(episodes) == 1:
            raise KeyboardInterrupt
        return shares.append(progress) or step(self, episodes, progress)

    monkeypatch.setattr(Stepper, "__call__", stopped)
    monkeypatch.setattr("pipeline.runs.folders._FREE", {"tasks_per_step"})
    flags = ("--backbone", "networks:Small", "--tasks", 40, *SHORT[2:])
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, *flags)
    train(tmp_path, *flags, "--tasks-per-step", 4)
    assert shares[19:] == pytest.approx(np.array([19.5, 22, 26, 30, 34, 38]) / 40)


@pytest.mark.parametrize("augment", ["photos", "none"])
def test_conv4_trains_on_crops_much_smaller_than_its_input(train, tmp_path, augment, monkeypatch):
    sizes, forward = set(), Conv4.forward
    monkeypatch.setattr(Conv4, "forward", lambda self, x: sizes.add((self.training, x.shape[-1])) or forward(self, x))
    flags = ("--image-size", 48, keys(train_size=32), "--augment", augment, "--val-images", 4)
    assert status(train(tmp_path, *SHORT, "--steps", 1, "--max-shot", 2, "--n-query", 2, *flags)) == "FINISHED"
    assert {(True, 32), (False, 48)} <= sizes


def test_turn_classes_makes_a_class_of_each_turn_and_mirror_image(train, tmp_path):
    sizes = []
    for flags in ([], ["--turn-classes"]):
        out = train(tmp_path / str(len(flags)), "--steps", 1, *flags, job="pretrain")
        sizes.append({len(value) for name, value in checkpoint(out).learner.items() if name == "objective.directions"})
    assert sizes == [{26}, {8 * 26}]
