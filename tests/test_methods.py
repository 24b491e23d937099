"""One contract for every method that `evaluate` can score, and the inbox protocols."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from generated import World, bare_model
from samples import pcoc, write_classes

from pipeline.evaluation import curves
from pipeline.evaluation.as_method import RecognizerMethods
from pipeline.evaluation.benchmark.comparison import EmbeddedTasks, fitted_on, method_makers
from pipeline.evaluation.inbox_protocols import sample_inboxes
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.outcomes import in_right_group
from pipeline.evaluation.protocols import PROTOCOLS, sample_tasks
from pipeline.evaluation.settings import METHODS
from pipeline.locations import Location
from pipeline.model.embedder import stacked
from pipeline.store.store import ClassRows, Store

CLASSES = ClassRows.packed([str(k) for k in range(30)], np.full(30, 45))
FEATURES = stacked(World(noise=1.2).images(range(30), 45))


def inboxes(name="inbox", classes=CLASSES, tasks=3, seed=0, teachable=None):
    return sample_inboxes(replace(PROTOCOLS[name], tasks=tasks), classes, "test", seed, teachable)[0]


@pytest.fixture(scope="module")
def arena():
    model = fitted_on(bare_model(), EmbeddedTasks(inboxes(seed=1), FEATURES))
    z = model.project(FEATURES)
    fitting = inboxes(seed=1).whole(z)
    return method_makers(RecognizerMethods(bare_model(), FEATURES), model, PROTOCOLS["inbox"], fitting, fitting), z


def test_every_method_has_a_name(arena):
    assert set(arena[0]) == set(METHODS)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_learns_ignores_other_tasks_and_never_sees_the_truth(arena, name):
    (makers, z), tasks = arena, inboxes()
    method = makers[name]()
    found = method(tasks.whole(z))
    scores = measure(found)
    assert scores["known_accuracy"] > 0.9 and scores["auroc"] > 0.8
    assert ((found.p_novel >= 0) & (found.p_novel <= 1))[found.valid].all()
    assert ("grouped" in scores) == (name in ("discover", "cosine_hdbscan", "cosine_average_linkage"))
    lied_to = replace(tasks, labels=torch.where(tasks.labels < 0, -1, 27 - tasks.labels))
    alone = method(lied_to[1:2].whole(z))
    for field in ("p_novel", "best_known", "flagged"):
        np.testing.assert_allclose(
            getattr(alone, field)[alone.valid], getattr(found, field)[1][found.valid[1]], atol=1e-6
        )


def test_the_inbox_protocols_have_the_stated_shapes():
    def sizes(tasks):
        return [
            (len(set(s[s >= 0].tolist())), q[q >= 0].bincount())
            for s, q in zip(tasks.support_labels, tasks.labels, strict=True)
        ]

    usual, six = inboxes(tasks=20), inboxes(classes=CLASSES.select(np.arange(6)), tasks=20)
    for tasks, known, classes, low, high in ((usual, 20, 28, 4, 19), (six, 4, 6, 10, 40)):
        assert tasks.support.shape[1] == 5 * known
        assert {(ways, len(counts)) for ways, counts in sizes(tasks)} == {(known, classes)}
        counts = torch.cat([counts for _, counts in sizes(tasks)])
        assert (counts.min(), counts.max()) == (low, high)
        for rows in torch.cat([tasks.support, tasks.query, tasks.unlabelled], 1):
            assert len(rows[rows >= 0].unique()) == (rows >= 0).sum()
    assert inboxes("inbox_nothing_new").labels.max() == 19
    assert inboxes("inbox_all").query.shape[1] == 30 * 45 - 100
    shifted = inboxes(teachable=np.arange(30 * 45) % 3 == 0)
    assert (shifted.support % 3 == 0).all() and (shifted.query[shifted.query >= 0] % 3 > 0).all()


def test_the_odd_inboxes_are_odd_in_the_stated_way():
    def of(name):
        tasks = inboxes(f"inbox_{name}", tasks=1)
        return tasks.support[0], tasks.query[0], tasks.labels[0].bincount(minlength=21)

    total = 30 * 45  # Altered pictures and strays have the rows from here on.
    assert of("lone")[2][20:].tolist() == [1] * 8 and of("mostly_new")[2][:20].tolist() == [1] * 20
    assert of("small")[2].sum() == 9 and 0 < of("small")[2][20:].sum() < 9
    assert of("dominant")[2][0] >= 0.75 * of("dominant")[2].sum()
    taught = of("twins")[0]
    assert sorted(taught[taught < total] + total) == sorted(taught[taught >= total])
    assert of("shifted")[0].max() < total <= of("shifted")[1].min()
    assert 1 <= (of("strays")[1] >= total).sum() == of("strays")[2][20:].sum() <= 3
    varied = inboxes("inbox_varied", tasks=5)
    assert ((varied.support >= 0).sum(1) / varied.known[:, 0]).tolist() == [5, 1, 2, 10, 3]


def test_evaluate_makes_the_pictures_that_odd_inboxes_need(trained, tmp_path):
    protocols = ("inbox_twins", "inbox_shifted", "inbox_strays")
    pcoc(
        "evaluate",
        "--model",
        trained,
        "--out",
        tmp_path,
        "--tasks",
        4,
        "--methods",
        "discover",
        "--protocols",
        *protocols,
    )
    found = json.loads((tmp_path / "metrics.json").read_text())
    twins, shifted, strays = ({k: v["mean"] for k, v in found[name]["discover"].items()} for name in protocols)
    assert twins["false_alarms"] < 0.2 and strays["auroc"] > 0.7
    assert 0.3 < shifted["known_accuracy"] < twins["known_accuracy"]


def test_a_class_counts_in_one_group_only():
    tasks = inboxes(tasks=1)
    labels = tasks.labels.numpy()
    groups = np.where(labels == 21, 20, labels)  # Two new classes in one group,
    groups[0, np.flatnonzero(labels == 22)[0]] = 40  # and one in two.
    lost = min((labels == 20).sum(), (labels == 21).sum()) + 1
    assert in_right_group(tasks.whole(FEATURES), groups).sum() == (labels >= 20).sum() - lost


def test_the_share_found_at_five_percent_is_read_off_the_curve():
    scores, novel = np.r_[np.arange(100), 93.5, 94.5, 200, 3], np.arange(104) >= 100
    assert curves.found_at_5(*curves.weights(scores, novel)) == 0.5


def test_all_tasks_are_scored_however_many_classes_they_have(monkeypatch):
    monkeypatch.setattr("pipeline.evaluation.protocols.BATCH_VALUES", 5000)
    kept = sample_tasks(replace(PROTOCOLS["open_set"], tasks=40), CLASSES, 0).kept(FEATURES)
    assert [sum(len(batch.targets) for batch in kept) for _ in range(2)] == [40, 40]


def test_evaluate_and_predict_give_the_same_probabilities(trained, store, tmp_path, capsys, monkeypatch):
    """The real `evaluate` scores one task, whose images then go through the real `teach` and `predict`."""
    scored, recognizer = [], RecognizerMethods.recognizer
    monkeypatch.setattr(
        RecognizerMethods,
        "recognizer",
        lambda self, batch: scored.append((batch, recognizer(self, batch))) or scored[-1][1],
    )
    pcoc(
        "evaluate",
        "--model",
        trained,
        "--out",
        tmp_path / "e",
        "--tasks",
        1,
        "--protocols",
        "inbox",
        "--methods",
        "lpcoc",
    )
    ((batch, outcomes),), opened = scored, Store.open(Location.of(store))
    (task,) = batch.each()
    for rows, folders in (
        (task.support, [f"taught/{k}" for k in task.support_labels.tolist()]),
        (task.query, ["inbox"] * len(task.query)),
    ):
        for position, content in opened.read("test", rows.numpy()):
            (tmp_path / folders[position]).mkdir(parents=True, exist_ok=True)
            (tmp_path / folders[position] / f"{position:04}.png").write_bytes(content)
    pcoc("teach", trained, tmp_path / "taught", "--out", tmp_path / "r")
    capsys.readouterr()
    pcoc("predict", tmp_path / "r", tmp_path / "inbox", "--format", "json")
    served = json.loads(capsys.readouterr().out)
    assert [row["p_novel"] for row in served] == pytest.approx(outcomes.p_novel[0], abs=1e-4)
    assert [row["label"] is None for row in served] == outcomes.flagged[0].tolist()
    assert [int(row["nearest"]) for row in served] == outcomes.best_known[0].tolist()


def test_a_few_classes_without_splits_are_evaluated_as_they_are(trained, tmp_path, capsys):
    write_classes(tmp_path / "six", {str(k): 300 + k for k in range(6)}, 20)
    pcoc(
        "evaluate",
        "--model",
        trained,
        "--data",
        tmp_path / "six",
        "--no-ray",
        "--tasks",
        2,
        "--protocols",
        "inbox",
        "--methods",
        "discover",
    )
    output = capsys.readouterr().out
    assert "4 known + 2 new classes" in output and "no validation classes" in output


@pytest.mark.parametrize("new_share", [0.03, 0.8])
def test_an_inbox_is_thinned_to_the_share_of_new_images_that_is_asked_for(new_share):
    classes = ClassRows.packed(list(map(str, range(30))), np.full(30, 60))
    protocol = replace(PROTOCOLS["inbox"], tasks=10, new_share=new_share)
    tasks, _ = sample_inboxes(protocol, classes, "val", 0, None)
    shares = (tasks.labels >= tasks.known).sum(1) / (tasks.labels >= 0).sum(1)
    assert (shares - new_share).abs().max() < 0.01


def test_in_a_long_tail_the_largest_classes_are_commonest_both_taught_and_asked():
    classes = ClassRows.packed(list(map(str, range(28))), 400 // np.arange(1, 29))
    tasks, _ = sample_inboxes(replace(PROTOCOLS["inbox_long_tail"], tasks=1), classes, "val", 0, None)
    taught, asked = (np.bincount(classes.labels()[rows[0]], minlength=28) for rows in (tasks.support, tasks.query))
    assert asked.tolist() == np.ceil(100 / np.arange(1, 29)).tolist()
    assert (taught > 0).sum() == 20 and (taught[taught > 0] == np.ceil(20 / np.arange(1, 29))[taught > 0]).all()
    assert not np.isin(tasks.support, tasks.query).any()


def test_a_recognisers_own_inboxes_teach_half_of_nearly_every_class():
    classes = ClassRows.packed(list(map(str, range(40))), np.arange(2, 42))
    tasks, _ = sample_inboxes(replace(PROTOCOLS["inbox_varied"], tasks=1, halves=True), classes, "val", 0, None)
    taught = np.bincount(classes.labels()[tasks.support[0]], minlength=40)
    assert (taught > 0).sum() == 32 and (taught == classes.counts // 2)[taught > 0].all()
