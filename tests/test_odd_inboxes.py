"""Inboxes and taught sets that are unlike the usual ones, on generated features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from generated import DIM, World, discover, predict, shift_warning
from sklearn.metrics import roc_auc_score

from pipeline.heads.neighbours import twins
from pipeline.knowledge.audit import audit
from pipeline.knowledge.examples import Example, Examples
from pipeline.model.embedder import Embedded


def new(found):
    return np.array([one.label is None for one in found])


def moved(world, image, by):
    return Embedded(world.rng.bytes(16).hex(), (image.features + by).astype("f"))


@pytest.mark.parametrize("copies", [1, 12])
def test_rubbish_among_known_images_is_new(copies):
    for world in (World(seed, noise=1.2) for seed in range(4)):
        rubbish = World(50 + world.seed).images([0], copies, noise=0.01)
        found = new(discover(world.taught(range(6), 6), world.images(range(6), 18) + rubbish))
        assert found[108:].all() and found[:108].mean() < 0.15


def test_the_only_image_of_a_new_class_is_found_as_often_as_alone():
    together, alone = [], []
    for world in (World(seed, noise=1.3) for seed in range(10)):
        knowledge, inbox = world.taught(range(8), 6), world.images(range(8), 12) + world.images(range(20, 24), 1)
        together += new(discover(knowledge, inbox))[96:].tolist()
        alone += new(predict(knowledge, inbox))[96:].tolist()
    assert sum(together) >= sum(alone) > 10


def test_shots_that_were_taught_twice_keep_the_promise():
    alarms = []
    for world in (World(seed, noise=1.2) for seed in range(6)):
        once = world.taught(range(8), 5).with_settings(false_alarms=0.05)
        noise = 0.2 * world.rng.normal(size=(40, DIM)).astype("f")
        copies = [replace(e, id=f"{e.id}b", features=e.features + n) for e, n in zip(once.examples, noise, strict=True)]
        knowledge, inbox = once.taught(copies).calibrated(), world.images(range(8), 12)
        alarms.append([new(predict(knowledge, inbox)).mean(), new(discover(knowledge, inbox)).mean()])
    assert (np.mean(alarms, 0) < 0.09).all()


def test_a_shifted_inbox_raises_few_false_alarms_and_is_warned_of():
    together, alone = [], []
    for world in (World(seed) for seed in range(4)):
        knowledge, lamp = world.taught(range(8), 6), 0.8 * world.rng.normal(size=DIM)
        inbox = [moved(world, image, lamp) for image in world.images(range(8), 12)]
        found, each = discover(knowledge, inbox), predict(knowledge, inbox)
        assert "does not hold" in shift_warning(knowledge, inbox)
        together.append(new(found).mean())
        alone.append(new(each).mean())
    assert np.mean(together) <= np.mean(alone) < 0.15


def test_frames_that_drift_to_a_new_class_are_no_single_burst():
    world = World()
    knowledge, (first, last) = world.taught(range(6), 6), world.images([0, 9], 1)
    frames = [moved(world, first, share * (last.features - first.features)) for share in np.linspace(0, 1, 21)]
    found = new(discover(knowledge, world.images(range(6), 10) + frames))[60:]
    assert found[-3:].all() and not found[:3].any()
    line = torch.stack([torch.arange(21.0), torch.full([21], 50.0)], 1)
    assert twins(line, limit=4).bincount().max() == 3


@pytest.mark.parametrize(("others", "most"), [(7, 5), (30, 48)], ids=["a tenth image", "one class passes 60%"])
def test_one_more_image_changes_little(others, most):
    changes = []
    for world in (World(seed, noise=1.3) for seed in range(3)):
        knowledge, same = world.taught(range(6), 5), world.images([0], most)
        rest = (world.images(range(1, 11), 1) + world.images(range(1, 11), 2))[:others]
        said = [discover(knowledge, rest + same[:count])[:others] for count in range(most - 4, most + 1)]
        changes.append(np.abs(np.diff([[one.p_novel for one in found] for found in said], axis=0)).mean(1))
    assert np.mean(changes, 0).max() < 0.06


def test_discover_calibrates_on_separate_photos_too():
    world = World(noise=0.3)
    catalogue = world.taught(range(8), 5).with_settings(false_alarms=0.05)
    adapted = replace(catalogue, separate=Examples.of(world.examples(range(8), 8, noise=1.2))).calibrated()
    inbox = world.images(range(10), 15, noise=1.2)
    before, after = new(discover(catalogue, inbox)), new(discover(adapted, inbox))
    assert after[:120].mean() < 0.12 < before[:120].mean() and after[120:].mean() > 0.7


def test_label_verdict_and_probability_agree_halfway_through_a_review():
    """The typical images have been confirmed, and most of what is left is new."""
    world = World(noise=1.5)
    knowledge = world.taught(range(6), 5).taught(world.examples(range(6), 25, noise=1.0)).calibrated()
    inbox = world.images(range(6), 5) + world.images(range(10, 20), 10)
    for found in (discover(knowledge, inbox), predict(knowledge, inbox)):
        known = [one for one in found if one.label]
        assert known and all(one.p_novel <= 0.5 and one.label == one.nearest for one in known)


def varieties(world, kind, count):
    """Images of a class that comes in six looks."""
    looks = [0.6 * np.random.default_rng([world.seed, kind, n]).normal(size=DIM) for n in range(6)]
    return [moved(world, image, looks[n % 6]) for n, image in enumerate(world.images([kind], count))]


def lopsided(world, large):
    """How well `predict` and `discover` rank the new images, and the latter's false alarms. Class 0 is known."""
    own = [Example("0", image.hash, image.features) for image in varieties(world, 0, 5)]
    knowledge = world.taught(range(1, 10), 5).taught(own).calibrated()
    inbox = varieties(world, large, 600) + world.images(range(1, 14), 8)
    truth = np.r_[np.full(600, large), np.arange(1, 14).repeat(8)] >= 10
    alone, together = predict(knowledge, inbox), discover(knowledge, inbox)
    ranked = [roc_auc_score(truth, [one.p_novel for one in found]) for found in (alone, together)]
    return *ranked, new(together)[~truth].mean()


def test_a_known_class_that_is_most_of_an_inbox_stays_known():
    alone, together, alarms = np.mean([lopsided(World(seed, noise=2.2), 0) for seed in range(6)], 0)
    assert together > alone - 0.02 and alarms < 0.05


def test_a_new_class_that_is_most_of_an_inbox_is_new():
    _, together, alarms = np.mean([lopsided(World(seed, noise=1.6), 20) for seed in range(6)], 0)
    assert together > 0.9 and alarms < 0.08


def test_the_frames_of_one_burst_get_one_verdict():
    verdicts = []
    for world in (World(seed, noise=1.6) for seed in range(6)):
        knowledge, lone = world.taught(range(6), 6), world.images(range(20, 35), 1)
        frames = [moved(world, image, 0.3 * world.rng.normal(size=DIM)) for image in lone for _ in range(4)]
        verdicts += new(discover(knowledge, frames + world.images(range(6), 20)))[:60].reshape(-1, 4).tolist()
    assert {sum(burst) for burst in verdicts} == {0, 4}


def test_check_finds_most_wrong_labels():
    found = []
    for world in (World(seed, noise=1.8) for seed in range(20)):
        (wrong,) = (replace(example, label="1") for example in world.examples([0], 1))
        found.append(wrong in [one.example for one in audit(world.taught(range(12), 6).taught([wrong])).suspects])
    assert np.mean(found) >= 0.8
