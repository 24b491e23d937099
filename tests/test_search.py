import json
import shutil
import signal

import numpy as np
import optuna
import pytest
import ray
import torch
from samples import examples, finish, keys, launch, pcoc, picture, query, run_id, status, wait_for, write_classes
from sklearn.metrics import log_loss

from pipeline import PcocError, PosteriorHead, Recognizer
from pipeline.cli import parse
from pipeline.distributed.search import search
from pipeline.evaluation.methods import head_outcomes
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.protocols import Batch
from pipeline.heads.statistics import Classes, stream_targets
from pipeline.locations import Location
from pipeline.model.files import load_model, save_model
from pipeline.tuning.inbox_trials import served_space
from pipeline.tuning.sampler import distributions, sampler
from pipeline.tuning.space import Judge, Space, Trial
from pipeline.tuning.trials import Rescore, first_guess

CURRENT = PosteriorHead(noise_var=2, prior_var=0.4).values()
TRUE = {"alpha": 0.3, "beta": 2.0, "noise_var": 0.6, "prior_var": 1.5}


def space_of(*flags):
    return Space.of(parse("tune-crp", flags), CURRENT, (2, 0.4), 64)


def streams_from_the_model(seed, tasks=80, length=50, dim=4):
    rng, labels = np.random.default_rng(seed), np.zeros((tasks, length), int)
    for row in labels:
        for t in range(1, length):
            counts = np.bincount(row[:t])
            weights = np.r_[counts - TRUE["alpha"], TRUE["beta"] + TRUE["alpha"] * len(counts)]
            row[t] = rng.choice(len(weights), p=weights / weights.sum())
    means = rng.normal(0, TRUE["prior_var"] ** 0.5, (tasks, length, dim))
    z = torch.tensor(means[np.arange(tasks)[:, None], labels] + rng.normal(0, TRUE["noise_var"] ** 0.5, means.shape))
    evidence = Classes.empty(labels.max() + 1, z).stream(z, torch.tensor(labels))
    return Batch(evidence, stream_targets(evidence, torch.tensor(labels)), torch.zeros(tasks, length, dtype=bool))


def children(out):
    sql = """select r.name, r.status from runs r join tags t using (run_uuid)
             where t.key = 'mlflow.parentRunId' and t.value = ? and r.lifecycle_stage = 'active' order by r.name"""
    return query(sql, run_id(out))


def test_values_can_be_pinned_ranged_or_kept_to_the_papers():
    assert set(space_of("--search", "paper").ranges) == {"alpha", "strength", "noise_var"}
    space = space_of("--alpha", "0.2", "--temperature", "2:8")
    assert (space.fixed, space.ranges["temperature"].high) == ({"alpha": 0.2}, 8)
    assert space.values({"strength": 0.05})["beta"] == pytest.approx(-0.15)
    assert space_of("--beta=-0.6").ranges["alpha"].low > 0.6
    for flags in (["--alpha", "0:1"], ["--noise-var", "2:1"], ["--beta=-0.6", "--alpha", "0.5"]):
        with pytest.raises(PcocError, match="must be"):
            space_of(*flags)


def test_a_winner_may_cost_half_a_point_of_accuracy_and_no_more():
    trials = [{"nll": nll, "known_accuracy": a} for nll, a in [(1.0, 0.8), (0.5, 0.794), (0.9, 0.796)]] + [{}]
    judge = Judge.against(trials[0], parse("tune-crp", []))
    assert (judge.winner(trials), judge.winner(trials[:2])) == (2, 0)


@pytest.fixture
def joined(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster[1]["RAY_ADDRESS"])
    yield
    ray.shutdown()


@pytest.mark.processes
def test_the_search_recovers_the_true_values_despite_failing_trials(joined, tmp_path):
    streams = streams_from_the_model(0)
    rescore, trials = Rescore([streams], ("nll", "known_accuracy")), []

    def unreliable(values, checkpoint, report):
        if values["alpha"] > 0.9:
            raise RuntimeError("a failing trial")
        return report(0, {}) if values["alpha"] > 0.8 else rescore(values, checkpoint, report)

    space, judge = space_of("--temperature", "1", "--count-exponent", "1"), Judge("nll", 0)
    first = [space.nearest({**CURRENT, "alpha": alpha}) for alpha in (0.95, 0.85)]
    first.append(first_guess(space, CURRENT, streams))
    options = {"earlier": [], "seed": 0, "rungs": 1, "device": "cpu", "folder": Location.of(tmp_path)}
    search(unreliable, space, judge, count=12, first=first, on_trial=lambda t, _: trials.append(t), **options)
    assert len(trials) == 12 and sum(not trial.metrics for trial in trials) >= 2
    best, fresh = trials[judge.winner([trial.metrics for trial in trials])], streams_from_the_model(1)
    start, found, true = (
        measure(head_outcomes(PosteriorHead(**v), fresh))["nll"] for v in (CURRENT, best.values, TRUE)
    )
    assert found < 1.01 * true < 0.8 * start


def test_the_sampler_alone_recovers_the_true_values_on_a_path_that_its_seed_fixes():
    rescore, judge = Rescore([streams_from_the_model(0)], ("nll", "known_accuracy")), Judge("nll", 0)
    space = space_of("--temperature", "1", "--count-exponent", "1")

    def path(count):
        study, trials = optuna.create_study(sampler=sampler(0)), []
        for _ in range(count):
            asked, reports = study.ask(distributions(space)), {}
            rescore(space.values(asked.params), None, reports.__setitem__)
            (metrics,) = reports.values()
            study.tell(asked, judge.cost(metrics))
            trials.append(Trial(point=asked.params, values=space.values(asked.params), metrics=metrics))
        return trials

    trials = path(200)
    assert [trial.point for trial in path(20)] == [trial.point for trial in trials[:20]]
    best, fresh = trials[judge.winner([trial.metrics for trial in trials])], streams_from_the_model(1)
    found, true = (measure(head_outcomes(PosteriorHead(**values), fresh))["nll"] for values in (best.values, TRUE))
    assert found < 1.01 * true
    late = [judge.cost(trial.metrics) for trial in trials[100:]]
    assert np.median(late) < 1.25 * judge.cost(best.metrics)  # The sampler closes in; random points do not.


@pytest.mark.processes
def test_a_killed_search_resumes_and_never_reads_test_classes(cluster, trained, store, tmp_path):
    shutil.copytree(store, tmp_path / "store", ignore=shutil.ignore_patterns("test-*"))
    out, overconfident = tmp_path / "out", load_model(trained)
    overconfident.head.assign(temperature=overconfident.head.temperature.item() / 20)
    save_model(overconfident, trained := tmp_path / "model")
    command = (
        "tune-crp",
        "--model",
        trained,
        "--data",
        tmp_path / "store",
        "--trials",
        40,
        "--tasks",
        60,
        "--out",
        out,
    )
    command += (keys(max_accuracy_loss=0.1), "--protocol", "varied")
    process = launch(*command, env=cluster[1])
    wait_for(lambda: (out / "config.yaml").exists() and len(children(out)) >= 5)
    process.send_signal(signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    assert len(children(out)) < 40
    assert "On fresh validation tasks" in finish(launch(*command, env=cluster[1]))
    assert children(out) == [(f"trial-{n:03}", "FINISHED") for n in range(40)]
    summary = json.loads((out / "search.json").read_text())
    assert summary["kept"] and summary["best_trial"]["nll"] < summary["before"]["nll"]
    assert load_model(out).head.values() == summary["values"] != load_model(trained).head.values()
    assert status(out) == "FINISHED" and (out / "search.png").exists()


@pytest.mark.processes
@pytest.mark.parametrize("protocol", ["varied", "inbox_varied"])
def test_old_values_stay_when_no_trial_is_better(joined, trained, tmp_path, protocol):
    flags = ("--trials", 3, "--tasks", 30, "--temperature", 1e5, "--protocol", protocol)
    pcoc("tune-crp", "--model", trained, *flags, "--out", tmp_path)
    torch.testing.assert_close(load_model(tmp_path).state_dict(), load_model(trained).state_dict(), atol=0, rtol=0)


@pytest.mark.processes
def test_retraining_trials_finish_on_two_cores_and_poor_ones_stop_early(joined, trained, tmp_path):
    pcoc(
        "tune-crp",
        "--model",
        trained,
        "--mode",
        "retrain",
        "--trials",
        9,
        "--steps",
        8,
        "--tasks",
        30,
        "--out",
        tmp_path,
    )
    assert children(tmp_path) == [(f"trial-{n:03}", "FINISHED") for n in range(9)]
    folder = Location(json.loads((tmp_path / "run.json").read_text())["folder"])
    lengths = [len(trial["history"]) for trial in json.loads((folder / "trials.json").read())["trials"][1:]]
    assert min(lengths) < max(lengths) == 5
    assert json.loads((tmp_path / "search.json").read_text())["values"] == load_model(tmp_path).head.values()


@pytest.mark.processes
@pytest.mark.parametrize("domains", [False, True])
def test_the_search_changes_what_predict_and_discover_say(joined, trained, store, tmp_path, domains):
    poor, flags = load_model(trained), ("--trials", 8, "--tasks", 6, keys(max_accuracy_loss=0.05))
    poor.served.posterior.assign(noise_var=0.002, beta=300)
    save_model(poor, tmp_path / "poor")
    if domains:
        flags += (
            "--domains",
            store,
            write_classes(tmp_path / "other", {str(k): 400 + k for k in range(8)}, 12, noise=55),
        )
    pcoc("tune-crp", "--model", tmp_path / "poor", *flags, "--out", tmp_path / "out")
    summary, tuned = json.loads((tmp_path / "out" / "search.json").read_text()), load_model(tmp_path / "out")
    assert summary["kept"] and summary["best_trial"]["nll"] < 0.5 * summary["before"]["nll"]
    assert tuned.served.posterior.values() == pytest.approx(summary["values"])
    assert tuned.head.values() == poor.head.values()
    inbox = [picture(kind, n, noise=35) for kind in range(100, 108) for n in range(10, 20)]
    losses, grouped = [], []
    for name in ("poor", "out"):
        recognizer = Recognizer.load(tmp_path / name)
        recognizer.teach(*examples(dict.fromkeys("abcde", 3), noise=35))
        alone, together = recognizer.predict(inbox), recognizer.discover(inbox)
        # The search's own measure. A mean error would reward the poor values for saying nothing but 0 and 1.
        losses.append([log_loss(np.arange(80) >= 50, [one.p_novel for one in said]) for said in (alone, together)])
        grouped.append(sum(group.size for group in together.groups))
    assert all(after < 0.5 * before for before, after in zip(*losses, strict=True)), losses
    assert grouped[0] < 10 and grouped[1] > 20


@pytest.mark.processes
def test_a_search_for_a_recogniser_suits_its_share_of_new_images(joined, trained, tmp_path, capsys):
    photos = write_classes(tmp_path / "photos", {str(k): 100 + k for k in range(10)}, 24, noise=55)
    pcoc("teach", trained, photos, "--out", tmp_path / "r")
    inbox = [picture(kind, n, noise=55) for kind in range(100, 130) for n in range(50, 52 if kind < 110 else 54)]
    before = [one.p_novel for one in Recognizer.load(tmp_path / "r").predict(inbox)]
    flags = ("--new-share", 0.8, "--trials", 16, "--tasks", 8, "--search", "paper", "--parallel", 1)
    pcoc("tune-crp", "--data", tmp_path / "r", *flags, keys(max_accuracy_loss=0.05), "--out", tmp_path / "out")
    said = capsys.readouterr().out
    assert "Embedding" not in said and f"Next: pcoc switch {tmp_path / 'r'} {tmp_path / 'out'}" in said
    pcoc("switch", tmp_path / "r", tmp_path / "out")
    after = [one.p_novel for one in Recognizer.load(tmp_path / "r").predict(inbox)]
    new = np.arange(len(inbox)) >= 20
    assert log_loss(new, after) < log_loss(new, before)

    def logged(table, out):
        return {key for (key,) in query(f"select key from {table} where run_uuid = ?", run_id(out))}

    shared = {key for key in logged("metrics", trained) if key.startswith("best_val_")}
    assert "best_val_discover_auroc" in shared and shared <= logged("metrics", tmp_path / "out")
    assert {"served_alpha", "paper_alpha", "image_size"} <= logged("params", trained) & logged(
        "params", tmp_path / "out"
    )


def test_a_recogniser_with_too_few_classes_is_not_tuned(trained, tmp_path):
    pcoc("teach", trained, write_classes(tmp_path / "photos", {"a": 1, "b": 2}, 6), "--out", tmp_path / "r")
    with pytest.raises(PcocError, match="needs 4 classes"):
        pcoc("tune-crp", "--data", tmp_path / "r")


def test_the_help_gives_the_ranges_that_are_searched():
    config = parse("tune-crp", [])
    served, paper = served_space(config, CURRENT).ranges, space_of().ranges
    said = {name: field.description for name, field in type(config).model_fields.items()}
    for ranges in (served, paper):
        assert f"{ranges['alpha'].low:g}:{ranges['alpha'].high:g}" in said["alpha"]
        assert f"from {ranges['strength'].low:g} to {ranges['strength'].high:,g}" in said["beta"]
