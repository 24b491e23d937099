"""The metric, the calibration and the rule for "new", on generated features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from generated import DIM, World, bare_model, predict, shift_warning

from pipeline.heads.calibration import folds
from pipeline.heads.metric import Metric, Scatter
from pipeline.heads.neighbours import nearest
from pipeline.heads.thresholds import KnownScores
from pipeline.knowledge.audit import audit
from pipeline.knowledge.examples import Examples
from pipeline.knowledge.promise import promise
from pipeline.knowledge.state import Knowledge


def share_new(knowledge, images):
    return np.mean([found.label is None for found in predict(knowledge, images)])


def accuracy(knowledge, world, kinds):
    found = predict(knowledge, world.images(kinds, 20))
    return np.mean([one.nearest == str(kind) for one, kind in zip(found, np.repeat(kinds, 20), strict=True)])


@pytest.mark.parametrize("rows", [20, 200])
def test_the_metric_whitens_by_the_shrunk_covariance(rows):
    residuals = torch.tensor(np.random.default_rng(0).normal(size=(rows, 40)) * np.arange(1, 41))
    metric = Scatter(residuals, 80).metric(torch.zeros(40, dtype=torch.float64))
    scatter, mapping = residuals.T @ residuals, metric(torch.eye(40))
    expected = torch.eye(40) + (0.2 / 0.8) * scatter * 40 / scatter.trace()
    torch.testing.assert_close(mapping @ mapping.T, expected.inverse())


def test_taught_and_unlabelled_images_each_improve_the_metric(monkeypatch):
    world, kinds = World(nuisance=0.7), range(10)
    few, more = world.taught(kinds, 1), world.taught(kinds, 4)
    informed = few.with_unlabelled(world.images(range(14), 20)).calibrated()
    assert accuracy(informed, world, kinds) > accuracy(few, world, kinds) + 0.2
    whitened = accuracy(more, world, kinds)
    monkeypatch.setattr(Scatter, "metric", lambda self, centre: Metric(centre))
    assert whitened > accuracy(replace(more).calibrated(), world, kinds) + 0.1


def test_a_left_out_image_gets_the_score_that_a_recogniser_without_its_fold_gives_it():
    knowledge, scores = World().taught(range(4), 3), []
    sample, support = knowledge.as_tensors.sample(3)
    for _, rows in folds(support):
        out = Examples.of(list(sample)[row] for row in rows)
        scores += knowledge.without(out.by_key).classifier.classify_all(out.features(DIM)).score.tolist()
    expected = KnownScores.of(np.array(scores), np.zeros(12)).scores
    assert knowledge.calibration.known.scores == pytest.approx(expected, abs=1e-3)


def test_one_class_has_a_threshold_by_default():
    world = World()
    knowledge = world.taught([0], 30)
    assert promise(knowledge).startswith("Calibrated on 30 left-out images")
    assert (
        share_new(knowledge, world.images([0], 200)) < 0.1 and share_new(knowledge, world.images(range(1, 9), 5)) == 1
    )


def test_one_image_a_class_names_known_images_and_finds_half_of_the_new():
    worlds = [World(seed) for seed in range(10)]
    taught = [(world, world.taught(range(6), 1)) for world in worlds]
    assert np.mean([share_new(k, world.images(range(6), 10)) for world, k in taught]) < 0.05
    assert np.mean([share_new(k, world.images(range(10, 30), 2)) for world, k in taught]) > 0.45


def test_p_novel_is_calibrated_where_classes_overlap():
    said, truth = [], []
    for seed in range(12):
        world = World(seed, noise=1.7)
        knowledge = world.taught(range(10), 6).with_settings(novel_rate=1 / 3)
        said += [found.p_novel for found in predict(knowledge, world.images(range(15), 10))]
        truth += [0] * 100 + [1] * 50
    gaps = np.bincount((np.array(said) * 5).astype(int), np.subtract(said, truth))
    assert np.abs(gaps).sum() / len(said) < 0.06 and np.std(said) > 0.2


def test_a_large_class_does_not_set_the_rate_of_the_small_ones():
    world, alarms = World(), []
    for _ in range(4):
        examples = world.examples([0], 5000) + world.examples(range(1, 21), 2)
        knowledge = Knowledge.blank(bare_model()).taught(examples).with_settings(false_alarms=0.05).calibrated()
        alarms.append(share_new(knowledge, world.images(range(21), 10)))
    assert np.mean(alarms) <= 0.07


def test_a_low_rate_is_met_with_many_classes_or_its_true_limit_is_named_and_a_rate_can_be_unset():
    knowledge = World(dim=16).taught(range(2500), 2).with_settings(false_alarms=0.001)
    assert "about 0.1%" in promise(knowledge)
    capped = World(dim=16).taught([0], 7000).with_settings(false_alarms=0.0001)
    assert "More images will not help" in promise(capped)
    assert "at most about 5%" in promise(capped.with_settings(false_alarms="default"))


def test_separate_photos_calibrate_for_a_shift_which_is_otherwise_warned_of():
    world = World(noise=0.3)
    catalogue, photos = world.taught(range(8), 5), world.images(range(8), 20, noise=1.2)
    assert share_new(catalogue, photos) > 0.3 and "does not hold" in shift_warning(catalogue, photos)
    assert shift_warning(catalogue, world.images(range(11), 20)) is None
    adapted = replace(catalogue, separate=Examples.of(world.examples(range(8), 8, noise=1.2))).calibrated()
    assert "64 separate photos" in promise(adapted) and len(adapted.examples) == 40
    assert share_new(adapted, photos) < 0.1 and shift_warning(adapted, photos) is None
    assert share_new(adapted, world.images(range(20, 30), 5, noise=1.2)) > 0.8


def test_a_bare_backbone_is_sane_without_calibrate():
    world = World()
    knowledge = Knowledge.blank(bare_model()).taught(world.examples(range(6), 5))
    assert np.median([found.p_novel for found in predict(knowledge, world.images(range(10, 20), 2))]) > 0.5


def test_the_order_of_teaching_does_not_matter():
    world = World()
    examples, asked = world.examples(range(5), 5), world.images(range(8), 2)
    first, second = (Knowledge.blank(bare_model()).taught(order).calibrated() for order in (examples, examples[::-1]))
    for one, other in zip(predict(first, asked), predict(second, asked), strict=True):
        assert (one.label, one.p_novel) == (other.label, pytest.approx(other.p_novel, abs=1e-5))


def test_the_audit_finds_a_wrong_label_and_a_class_under_two_names():
    world = World()
    clean = world.taught(range(6), 8)
    assert audit(clean).suspects == audit(clean).alike == []
    (wrong,) = (replace(example, label="1") for example in world.examples([0], 1))
    found = audit(clean.taught([wrong, *(replace(e, label="twin") for e in world.examples([5], 8))]))
    assert (found.suspects[0].example, found.suspects[0].looks_like) == (wrong, "0")
    assert [pair[:2] for pair in found.alike] == [("5", "twin")]


def test_neighbours_by_cells_agree_with_exact_ones(monkeypatch):
    z = torch.from_numpy(np.stack([image.features for image in World().images(range(60), 50)]))
    z = torch.cat([z, z[:20]]) - z.mean(0)
    exact = nearest(z, 5)
    monkeypatch.setattr("pipeline.heads.neighbours.EXACT", 600)
    monkeypatch.setattr("pipeline.heads.neighbours.CELL", 40)
    cosines, numbers = nearest(z, 5)
    assert ((cosines - exact[0]).abs() < 1e-5).float().mean() > 0.95
    assert not (numbers == torch.arange(len(z))[:, None]).any()
