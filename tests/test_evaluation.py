import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hmeasure import h_score
from samples import keys, pcoc, picture, write_classes
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from pipeline import PosteriorHead
from pipeline.evaluation import curves
from pipeline.evaluation.methods import Thresholded, cosine, head_outcomes, position_only
from pipeline.evaluation.metrics import estimate, measure
from pipeline.evaluation.protocols import PROTOCOLS, fitted, sample_tasks
from pipeline.model.compute import Compute
from pipeline.model.files import load_model, snapshot
from pipeline.model.finetune import finetuned_output
from pipeline.model.runner import Runner
from pipeline.model.settings import FinetuneSettings
from pipeline.store.store import ClassRows

CLASSES = ClassRows.packed([str(k) for k in range(30)], np.full(30, 40))
HEAD = PosteriorHead(noise_var=1, prior_var=1).requires_grad_(False)
_rng = np.random.default_rng(0)
Z = torch.tensor(_rng.normal(size=(30, 8))[CLASSES.labels()] + _rng.normal(size=(1200, 8)))


def tasks_of(name, count=20, seed=0):
    protocol, classes, _ = fitted(replace(PROTOCOLS[name], tasks=count), CLASSES, "test")
    return sample_tasks(protocol, classes, seed)


@pytest.mark.parametrize(("share", "decimals"), [(0.33, 8), (0.05, 8), (0.6, 1)])
def test_novelty_measures_match_other_implementations(share, decimals):
    rng = np.random.default_rng(1)
    novel = rng.random(1500) < share
    scores = (1 / (1 + np.exp(-rng.normal(1.2 * novel)))).round(decimals)
    weights = curves.weights(scores, novel)
    false_positives, recall, _ = roc_curve(novel, scores, drop_intermediate=False)
    assert curves.auroc(*weights) == pytest.approx(roc_auc_score(novel, scores))
    assert curves.aupr(*weights) == pytest.approx(average_precision_score(novel, scores))
    assert curves.fpr95(*weights) == pytest.approx(false_positives[recall >= 0.95][0])
    assert curves.h_measure(*weights) == pytest.approx(h_score(novel.astype(int), scores), abs=1e-6)


@pytest.mark.parametrize("name", ["open_set", "lifelong", "long_tail", "varied"])
def test_batched_metrics_equal_those_of_one_task_at_a_time(name):
    tasks, rows, truths = tasks_of(name), [], []
    for i in range(len(tasks)):
        support, known = tasks.support[i][tasks.support[i] >= 0], tasks.support_labels[i][tasks.support[i] >= 0]
        query, labels = tasks.query[i][tasks.query[i] >= 0], tasks.labels[i][tasks.query[i] >= 0]
        assert len({*support.tolist(), *query.tolist()}) == len(support) + len(query)
        if tasks.protocol.online:
            found = HEAD.stream_log_proba(Z[torch.cat([support, query])], torch.cat([known, labels]))[len(support) :]
        else:
            found = HEAD.log_proba(Z[support], known, Z[query])
        seen = set(known.tolist())
        for row, label in zip(found, labels.tolist(), strict=True):
            rows.append(row)
            truths.append(label if label in seen else len(row) - 1)
            seen |= {label} if tasks.protocol.online else set()
    pairs = list(zip(rows, truths, strict=True))
    novel, hit = np.array([t == len(r) - 1 for r, t in pairs]), np.array([r.argmax() == t for r, t in pairs])
    confidence = np.array([row.max().exp() for row in rows])
    bins = np.minimum(confidence * 15, 14).astype(int)
    expected = {
        "accuracy": hit.mean(),
        "known_accuracy": np.mean([r[:-1].argmax() == t for r, t in pairs if t < len(r) - 1]),
        "nll": -np.mean([r[t] for r, t in pairs]),
        "auroc": roc_auc_score(novel, [row[-1].exp() for row in rows]),
        "ece": sum(abs((hit - confidence)[bins == b].sum()) for b in range(15)) / len(rows),
    }
    assert measure(head_outcomes(HEAD, tasks.whole(Z)), expected) == pytest.approx(expected)


def test_protocol_shapes():
    frozen, online = (head_outcomes(HEAD, tasks_of(name).whole(Z)) for name in ("open_set", "lifelong"))
    assert frozen.valid.shape == online.valid.shape == (20, 150)
    assert set(frozen.novel.sum(1)) == {50} and set(online.novel.sum(1)) == {5}
    assert set(frozen.examples[~frozen.novel]) == set(range(1, 11))
    assert (tasks_of("five_way_5shot").support.shape, tasks_of("five_way_1shot").query.shape) == ((20, 25), (20, 150))
    tail = tasks_of("long_tail", 200).labels
    assert (tail == 0).sum(1).max() == 40  # Cut short: its share would be 45.
    assert (tail == 1).sum() / (tail == 5).sum() == pytest.approx(3, rel=0.1)
    assert measure(position_only(online))["auroc"] > 0.85
    assert measure(position_only(frozen))["auroc"] == pytest.approx(0.5, abs=0.04)


def test_intervals_match_the_spread_over_seeds_and_pairing_narrows_them():
    runs = [head_outcomes(HEAD, tasks_of("open_set", 30, seed).whole(Z)) for seed in range(40)]
    for name, found in estimate(runs[0], ("known_accuracy", "auroc", "h_measure")).items():
        spread = 1.96 * np.std([measure(run, [name])[name] for run in runs])
        assert found.summary()["ci95"] == pytest.approx(spread, rel=0.45)
    own, other = (
        estimate(o, ["known_accuracy"])["known_accuracy"]
        for o in (runs[0], Thresholded(cosine)(tasks_of("open_set", 30).whole(Z)))
    )
    assert (own - other).summary()["ci95"] < 0.7 * own.summary()["ci95"]


def test_a_fitted_baseline_is_calibrated():
    method = Thresholded.fit(cosine, tasks_of("open_set", 60, 1).whole(Z))
    found = method(tasks_of("open_set", 60, 2).whole(Z))
    assert measure(found)["ece"] < 0.05
    assert found.p_novel.mean() == pytest.approx(1 / 3, abs=0.03)


def test_batch_norm_never_sees_the_batch(trained):
    model, cpu = load_model(trained).train(), Compute(torch.device("cpu"))
    images, before = np.stack([picture(k, 0) for k in range(6)]), snapshot(model)
    torch.testing.assert_close(Runner(model, cpu).pixels([images])[:1], Runner(model, cpu).pixels([images[:1]]))
    torch.testing.assert_close(snapshot(model), before, atol=0, rtol=0)


def test_finetuning_lowers_the_support_loss_afresh_and_leaves_the_model(trained):
    model, labels = load_model(trained), torch.arange(5).repeat(4)
    images = np.stack([picture(100 + k, n, noise=55) for n in range(4) for k in range(5)])
    features, before = Runner(model, Compute(torch.device("cpu"))).pixels([images]), snapshot(model)

    def loss(output):
        return -model.head.stream_log_proba(model.project(features, output), labels)[range(5, 20), labels[5:]].mean()

    first, second = (finetuned_output(model, features, labels, FinetuneSettings()) for _ in range(2))
    assert loss(first) < loss(model.output)
    assert torch.equal(first.weight, second.weight)
    torch.testing.assert_close(snapshot(model), before, atol=0, rtol=0)


def test_evaluate_writes_every_protocol_method_and_picture(trained, tmp_path, capsys):
    pcoc("evaluate", "--model", trained, "--out", tmp_path, "--tasks", 8, "--finetune", keys(finetune_steps=2))
    metrics, differences = (json.loads((tmp_path / name).read_text()) for name in ("metrics.json", "differences.json"))
    assert list(metrics) == ["open_set", "lifelong", "long_tail", "five_way_1shot", "five_way_5shot", "inbox"]
    assert {"lpcoc", "lpcoc_finetuned", "pcoc", "protonet", "ncm_euclidean", "ncm_cosine", "position_only"} <= set(
        metrics["lifelong"]
    )
    cells = [(name, cell) for rows in metrics.values() for row in rows.values() for name, cell in row.items()]
    assert all(0 <= cell["mean"] <= (20 if name == "nll" else 1) and cell["ci95"] >= 0 for name, cell in cells)
    own, baseline = (metrics["open_set"][method]["auroc"]["mean"] for method in ("lpcoc", "ncm_cosine"))
    assert differences["open_set"]["lpcoc - ncm_cosine"]["auroc"]["mean"] == pytest.approx(own - baseline)
    assert {file.stem for file in tmp_path.glob("*.png")} == {"roc", "reliability", "accuracy_by_examples", "mistakes"}
    assert "Tasks shrink to fit the test split" in capsys.readouterr().out


def test_taught_from_teaches_only_those_images_and_asks_about_the_others(trained, tmp_path):
    """The later images of each class are of the next kind, so a method that was taught the earlier ones is wrong."""
    for day, step in (("earlier", 0), ("later", 1)):
        classes = {f"{k}/{day}": 700 + (k + step) % 6 for k in range(6)}
        write_classes(tmp_path / "photos", classes, 8, start=10 * step, noise=10)
    accuracy = []
    for flags in ([], ["--taught-from", "earlier"]):
        out = tmp_path / str(len(flags))
        data = ("--data", tmp_path / "photos", "--class-depth", 1, "--val-share", 0, "--test-share", 0, "--no-ray")
        pcoc(
            "evaluate",
            "--model",
            trained,
            *data,
            "--out",
            out,
            "--protocols",
            "inbox",
            "--tasks",
            4,
            "--methods",
            "recognizer",
            *flags,
        )
        accuracy.append(json.loads((out / "metrics.json").read_text())["inbox"]["recognizer"]["known_accuracy"]["mean"])
    assert accuracy[1] < 0.15 < 0.3 < accuracy[0]
