"""Each sentence that `teach` says of false alarms, against images that it has not seen."""

from dataclasses import replace

import numpy as np
import pytest
from generated import World, bare_model, discover
from samples import pcoc, write_classes

from pipeline.heads.thresholds import KnownScores
from pipeline.knowledge.calibration import Calibration
from pipeline.knowledge.examples import Examples
from pipeline.knowledge.promise import promise
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import stacked
from pipeline.model.settings import FinetuneSettings


def taught(examples, **settings):
    return Knowledge.blank(bare_model()).taught(examples).with_settings(**settings).calibrated()


def called_new(knowledge, images):
    return knowledge.classifier.classify_all(stacked(images)).new.float().mean().item()


def holds(alarms, rate):
    """The mean over the draws is not above the rate by more than two of its standard errors, which must be small."""
    error = np.std(alarms, ddof=1) / len(alarms) ** 0.5
    return error < rate / 8 and np.mean(alarms) <= rate + 2 * error


@pytest.mark.parametrize("count", [19, 25, 38, 39, 100])
def test_a_threshold_keeps_its_rate_however_skewed_the_scores(count):
    rng = np.random.default_rng(count)
    known = (KnownScores.of(rng.exponential(size=count) ** 3, np.arange(count) % 5) for _ in range(2000))
    alarms = [np.exp(-(one.by_class(0.05, 5).min() ** (1 / 3))) for one in known]  # The exact chance to exceed it.
    assert holds(alarms, 0.05) and np.mean(alarms) > 0.024


@pytest.mark.parametrize(("classes", "shots"), [(1, 60), (2, 30), (12, 5)])
def test_the_rate_that_was_asked_for_holds_and_new_classes_are_found(classes, shots):
    alarms, found = [], []
    for world in (World(seed, nuisance=0.3) for seed in range(60)):
        knowledge = taught(world.examples(range(classes), shots), false_alarms=0.1)
        alarms.append(called_new(knowledge, world.images(range(classes), 360 // classes)))
        found.append(called_new(knowledge, world.images(range(50, 60), 4)))
    assert "at most about 10%" in promise(knowledge)
    assert holds(alarms, 0.1) and np.mean(alarms) > 0.04 and np.mean(found) > 0.9


@pytest.mark.parametrize(("large", "small"), [(1.5, 0.8), (0.4, 1.3)], ids=["a varied class", "empty frames"])
def test_the_rate_holds_for_a_large_class_and_for_the_small_ones_beside_it(large, small):
    alarms = []
    for world in (World(seed) for seed in range(16)):
        knowledge = taught(world.examples([0], 500, noise=large) + world.examples(range(1, 20), 10, noise=small))
        asked = world.images([0], 500, noise=large), world.images(range(1, 20), 30, noise=small)
        alarms.append([called_new(knowledge, images) for images in asked])
    assert all(holds(own, 0.05) for own in np.transpose(alarms))
    assert "It may be more in a class of under 19 scored images: '1', '2', " in promise(knowledge)
    assert called_new(knowledge, world.images(range(30, 60), 3, noise=small)) > 0.5


def test_the_classes_in_which_the_rate_will_not_hold_are_named():
    world = World()
    usual = world.examples(range(20), 10)
    assert promise(taught(usual)).endswith("one that varies more than the others has more.")
    knowledge = taught(usual + world.examples([20], 8, noise=2) + world.examples([21], 1))
    assert "Expect more in '20' (" in promise(knowledge) and "'21' (no image to score)" in promise(knowledge)
    assert called_new(knowledge, world.images([20], 100, noise=2)) > 0.2
    assert "Expect more in 'wren' (" in promise(knowledge.renamed("20", "wren"))


def test_a_stored_promise_follows_a_renamed_class(trained, tmp_path, capsys):
    write_classes(write_classes(tmp_path / "photos", {"a": 100, "b": 101}, 12), {"c": 102}, 1)
    pcoc("teach", trained, tmp_path / "photos", "--out", tmp_path / "r")
    assert "Expect more in 'c' (no image to score)." in capsys.readouterr().out
    pcoc("rename", tmp_path / "r", "c", "wren")
    pcoc("classes", tmp_path / "r")
    assert "Expect more in 'wren' (no image to score)." in capsys.readouterr().out


def test_an_odd_image_that_sets_the_threshold_is_said_to():
    world = World()
    usual, stray = world.examples(range(5), 6), replace(world.examples([9], 1)[0], label="3")
    assert "An odd image of '3' sets the threshold" in promise(taught([*usual, stray]))
    assert "odd image" not in promise(taught(usual))


def test_the_rate_holds_on_separate_photos():
    alarms = []
    for world in (World(seed, noise=0.3) for seed in range(60)):
        photos = Examples.of(world.examples(range(8), 8, noise=1.2))
        knowledge = replace(taught(world.examples(range(8), 5), false_alarms=0.1), separate=photos).calibrated()
        alarms.append(called_new(knowledge, world.images(range(8), 40, noise=1.2)))
    assert holds(alarms, 0.1) and np.mean(alarms) > 0.06


def test_the_rate_holds_after_fine_tuning():
    alone, together, settings = [], [], FinetuneSettings(finetune_steps=20, finetune_lr=0.01)
    for world in (World(seed, noise=1.5) for seed in range(16)):
        knowledge = taught(world.examples(range(10), 10), false_alarms=0.1).with_finetuning(settings).calibrated()
        inbox = world.images(range(10), 20)
        alone.append(called_new(knowledge, inbox))
        together.append(np.mean([one.label is None for one in discover(knowledge, inbox)]))
    assert holds(alone, 0.1) and holds(together, 0.1)
    flattered = Calibration.of(knowledge.as_tensors, knowledge.as_tensors.left_out(), "left out", [])
    assert np.median(flattered.known.scores) < np.median(knowledge.known_scores.scores)
