import json
import math
import os

import numpy as np
import pytest
import torch
from generated import World, bare_model, discover, predict
from samples import pcoc, picture, write_classes
from scipy.stats import multivariate_normal

from pipeline import PcocError, PosteriorHead, Recognizer
from pipeline.heads.constants import DIMENSIONS
from pipeline.heads.grouping import merge_log_odds
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded


def purely_grouped(found, truth):
    """The kinds that have a group of their own, which has 90% of their images and is 90% pure."""
    truth, kinds = np.array(truth), set()
    for group in found.groups:
        counts = np.bincount(truth[group.members])
        kinds |= {counts.argmax()} if counts.max() >= 0.9 * max(group.size, (truth == counts.argmax()).sum()) else set()
    return kinds


def test_merging_odds_are_the_marginal_likelihood_under_the_crp():
    rng, head = np.random.default_rng(0), PosteriorHead(alpha=0.3, beta=2, noise_var=0.4, prior_var=0.6)
    a, b = rng.normal(size=(3, DIMENSIONS)), rng.normal(size=(2, DIMENSIONS))

    def log_marginal(z):
        return multivariate_normal(cov=(0.4 * np.eye(len(z)) + 0.6) / DIMENSIONS).logpdf(z.T).sum()

    # The five join one table, or three join one and two start another beside four more.
    prior = math.log(math.prod(n - 0.3 for n in (1, 2, 3, 4)) / (0.7 * 1.7 * (2 + 0.3 * 5) * 0.7))
    sums = torch.tensor(np.stack([a.sum(0), b.sum(0)]))
    pair = torch.tensor([[3.0], [2.0]]).double(), sums.square().sum(1, True), (sums[0] @ sums[1])[None]
    expected = log_marginal(np.r_[a, b]) - log_marginal(a) - log_marginal(b) + prior
    assert merge_log_odds(head, *pair, torch.tensor(5)).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("taught", "shots", "inbox"),
    [
        pytest.param(6, 5, dict.fromkeys(range(9), 12), id="some new"),
        pytest.param(0, 0, dict.fromkeys(range(5), 12), id="nothing taught"),
        pytest.param(6, 5, dict.fromkeys(range(6), 12), id="nothing new"),
        pytest.param(6, 5, dict.fromkeys(range(10, 14), 12), id="everything new"),
        pytest.param(6, 5, {0: 360, 1: 10, 2: 10, 7: 10, 8: 10}, id="a known class is 90%"),
        pytest.param(6, 5, {9: 360, 1: 10, 2: 10, 3: 10, 8: 10}, id="a new class is 90%"),
        pytest.param(1, 30, {0: 100, 1: 10, 2: 10}, id="one class"),
        pytest.param(6, 1, dict.fromkeys(range(9), 12), id="one image a class"),
    ],
)
def test_new_classes_come_as_groups_and_known_ones_are_named(taught, shots, inbox):
    world = World()
    knowledge = world.taught(range(taught), shots) if taught else Knowledge.blank(bare_model())
    truth = [kind for kind, count in inbox.items() for _ in range(count)]
    found = discover(knowledge, [image for kind, count in inbox.items() for image in world.images([kind], count)])
    assert purely_grouped(found, truth) == {kind for kind in inbox if kind >= taught}
    named = [one.label == str(kind) for one, kind in zip(found, truth, strict=True) if kind < taught]
    assert sum(named) >= 0.9 * len(named)
    for one in found:
        assert one.label is None or one.group is None
        assert one.p_novel + sum(one.probabilities.values()) == pytest.approx(1)
    assert [group.number for group in found.groups] == list(range(1, len(found.groups) + 1))
    assert all(found[i].group == group.number for group in found.groups for i in group.members)


def test_judging_together_finds_more_than_judging_alone():
    world, together, alone = World(noise=1.4, nuisance=0.2), [], []
    for _ in range(3):
        knowledge, inbox = world.taught(range(10), 5), world.images(range(14), 15)
        together.append([one.label is None for one in discover(knowledge, inbox)])
        alone.append([one.label is None for one in predict(knowledge, inbox)])
    assert np.mean(together, 0)[150:].mean() > np.mean(alone, 0)[150:].mean() + 0.1
    assert np.mean(together, 0)[:150].mean() < 0.1


def test_bursts_of_near_duplicates_count_once():
    world = World()
    knowledge, shots = world.taught(range(6), 5), world.images(range(8), 8)
    bursts = [
        Embedded(f"{i.hash}{n}", i.features + 0.02 * world.rng.normal(size=96).astype("f"))
        for i in shots
        for n in range(12)
    ]
    found = discover(knowledge, bursts)
    assert [one.label for one in found] == [one.label for one in discover(knowledge, shots) for _ in range(12)]
    assert [group.size for group in found.groups] == [96, 96]


@pytest.mark.parametrize("kind", [0, 9])
def test_an_inbox_of_one_agrees_with_predict(kind):
    world = World()
    knowledge, image = world.taught(range(6), 5), world.images([kind], 1)
    (found,), (expected,) = discover(knowledge, image), predict(knowledge, image)
    assert (found.label, found.p_novel, found.group) == (
        expected.label,
        pytest.approx(expected.p_novel, abs=1e-5),
        None,
    )
    assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-5)


@pytest.mark.parametrize("copies", [1, 3])
def test_with_nothing_taught_one_image_stands_alone_and_its_copies_are_a_group(copies):
    found = discover(World().taught([], 0), World().images([0], 1) * copies)
    assert [(one.label, one.group) for one in found] == [(None, 1 if copies > 1 else None)] * copies


def test_the_order_of_the_images_does_not_matter():
    world = World(noise=1.6)
    knowledge, inbox = world.taught(range(6), 5), world.images(range(10), 12)
    order = world.rng.permutation(len(inbox))
    first, second = discover(knowledge, inbox), discover(knowledge, [inbox[i] for i in order])
    assert first.groups and [first[i] for i in order] == second


def test_coarseness_changes_the_groups_and_not_the_verdicts():
    world = World(noise=0.5)
    knowledge, inbox = world.taught(range(4), 5), world.images(range(4), 12)
    for kind, variety in np.ndindex(6, 2):  # Six new classes, each of two varieties.
        pairs = zip(world.images([10 + kind], 12), world.images([20 + 2 * kind + variety], 12), strict=True)
        inbox += [Embedded(a.hash, a.features + 0.5 * (b.features - world.centre.astype("f"))) for a, b in pairs]
    fine, usual, coarse = (discover(knowledge, inbox, value) for value in (0.1, 1, 6))
    assert len(fine.groups) >= len(usual.groups) >= len(coarse.groups) < len(fine.groups) == 12
    assert [one.label for one in fine] == [one.label for one in coarse]


def test_python_discover_changes_nothing_and_keeps_taught_images_labels(taught):
    before = taught.knowledge
    found = taught.discover([picture(100, 0), *(picture(kind, n) for kind in (101, 102, 200) for n in range(10, 20))])
    assert taught.knowledge is before and found[0].label == "a"
    assert set(found.groups[0].members) <= set(range(21, 31)) and len(found.groups[0].typical) == 5
    assert taught.discover([]) == []


def test_the_loop_of_sorting_renaming_and_teaching(taught, tmp_path, capsys):
    taught.rename("a", "../a/b")
    taught.save(tmp_path / "r")
    inbox = write_classes(tmp_path / "inbox", {"1": 100, "2": 101, "3": 200, "4": 201}, 12, start=20, noise=15)
    before = {path: path.read_bytes() for path in inbox.rglob("*.png")}
    flags = ("--format", "json", "--report", tmp_path / "page.html", "--sort-into", tmp_path / "sorted")
    pcoc("discover", tmp_path / "r", inbox, *flags)
    rows = json.loads(capsys.readouterr().out)
    assert [row["label"] for row in rows[::12]] == ["../a/b", "b", None, None]
    assert {row["group"] for row in rows[24:]} == {1, 2}
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.index("New group 1") < page.index("New group 2") < page.index("<h2>../a/b")
    assert sorted(os.listdir(tmp_path / "sorted")) == ["%2E.%2Fa%2Fb", "b", "new-group-01", "new-group-02"]
    assert sorted(path.read_bytes() for path in (tmp_path / "sorted").rglob("*.png")) == sorted(before.values())
    assert before == {path: path.read_bytes() for path in inbox.rglob("*.png")}
    with pytest.raises(PcocError, match="new or empty folder"):
        pcoc("discover", tmp_path / "r", inbox, *flags)
    (tmp_path / "sorted" / "new-group-01").rename(tmp_path / "sorted" / "wren")
    pcoc("teach", tmp_path / "r", tmp_path / "sorted")
    assert "generated name: new-group-02" in capsys.readouterr().err
    assert sorted(Recognizer.load(tmp_path / "r").labels) == ["../a/b", "b", "c", "d", "e", "wren"]
