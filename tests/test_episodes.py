import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline import PcocError
from pipeline.episodes.augment import TURNS, draw_augmentation
from pipeline.episodes.settings import TaskSettings
from pipeline.episodes.task_shape import TaskShape, fit_task
from pipeline.episodes.tasks import Batches, Streams, Tasks
from pipeline.episodes.warp import warp
from pipeline.locations import Location
from pipeline.schema import Framing
from pipeline.store.pixels import Pixels
from pipeline.store.store import ClassRows, Store


def classes_of(counts):
    return ClassRows.packed([f"c{k}" for k in range(len(counts))], np.array(counts))


@given(st.integers(0, 10**6))
def test_tasks_are_as_in_the_appendix(index):
    classes = classes_of([20 + k for k in range(64)])
    episode = Tasks(classes, np.copy, 0, "none", False, TaskShape())(index)
    labels, rows = episode["labels"], episode["rows"]
    assert len(set(rows)) == len(rows) == len(episode["support"]) + len(episode["query"])
    assert np.bincount(labels[episode["query"]]).tolist() == [10] * 50
    shots = np.bincount(labels[episode["support"]])
    assert len(shots) == 40 and shots.min() >= 1 and shots.max() <= 10
    assert len(set(zip(labels, classes.labels()[rows], strict=True))) == len(set(classes.labels()[rows])) == 50
    assert sorted(labels[episode["anchor"]]) == list(range(40, 50))
    assert {*episode["anchor"], *episode["follower"]} == set(np.flatnonzero(labels >= 40))


def test_an_episode_depends_on_seed_and_index_alone_and_not_on_the_cache(store, home):
    opened = Store.open(Location.of(store))

    def episode(seed, index, cache_gib):
        pixels = Pixels(opened, "train", Framing(size=20), cache_gib)
        return Tasks(opened.classes("train"), pixels, seed, "photos", True, TaskShape(5, 2))(index)

    before = set(home.glob("cache/*.u8"))
    streamed = episode(1, 7, 0)
    assert set(home.glob("cache/*.u8")) == before
    np.testing.assert_equal(episode(1, 7, 1), streamed)
    (cache,) = set(home.glob("cache/*.u8")) - before
    assert cache.stat().st_size == 26 * 24 * 20 * 20 * 3
    assert not np.array_equal(episode(1, 8, 1)["rows"], streamed["rows"])
    assert not np.array_equal(episode(2, 7, 1)["rows"], streamed["rows"])


def test_held_out_images_are_never_trained_on():
    classes = classes_of([30] * 8)
    val, test, kept = classes.held_out(10, "val"), classes.held_out(10, "test"), classes.without_last(10)
    assert sorted([*val.rows(), *test.rows(), *kept.rows()]) == list(range(240))
    batches = Batches(kept, np.copy, 0, "none", False, 16)
    assert sorted(row for index in range(10) for row in batches(index)["rows"]) == kept.rows().tolist()
    stream = Streams(kept, np.copy, 0, "none", False, 3, 100)(0)
    assert set(stream["rows"]) <= set(kept.rows())
    assert stream["present"][stream["labels"]].tolist() == classes.labels()[stream["rows"]].tolist()
    assert stream["present"][:3].tolist() == stream["base"].tolist()


def test_turns_are_the_eight_symmetries_of_a_square():
    image = torch.arange(48, dtype=torch.uint8).view(4, 4, 3)
    geometry = torch.from_numpy(
        draw_augmentation(np.random.default_rng(0), "none", TURNS, np.arange(TURNS))["geometry"]
    )
    found = warp(image.expand(TURNS, -1, -1, -1), geometry, None, 4).round().byte()
    expected = [side.rot90(k) for side in (image, image.flip(1)) for k in range(4)]
    assert sorted(found.tolist()) == sorted(one.tolist() for one in expected)
    assert torch.equal(found[0], image)


@given(st.lists(st.integers(2, 30), min_size=2, max_size=70))
def test_defaults_shrink_to_fit_and_say_so(counts):
    classes = classes_of(counts)
    fit = fit_task(classes, "train", TaskShape())
    assert fit.shape.n_way + fit.shape.n_novel <= len(fit.usable)
    assert len(fit.usable) == len(counts)
    assert fit.shape.max_shot + fit.shape.n_query == min(20, sorted(counts)[-2])
    assert bool(fit.notes) == (fit.shape != TaskShape() or min(counts) < 20)
    episode = Tasks(classes, np.copy, 0, "none", False, fit.shape)(0)
    assert len(set(episode["rows"])) == len(episode["rows"])
    assert len(set(episode["labels"][episode["query"]])) == fit.shape.n_way + fit.shape.n_novel


def test_explicit_sizes_are_kept_or_refused():
    classes = classes_of([12] * 9 + [1])
    assert fit_task(classes, "train", TaskShape(), TaskSettings(n_way=3, max_shot=2)).shape == TaskShape(3, 6, 1, 2, 10)
    with pytest.raises(PcocError, match="with 12 images, but 8 shots and 5 queries need 13"):
        fit_task(classes, "train", TaskShape(), TaskSettings(max_shot=8, n_query=5))
    with pytest.raises(PcocError, match="has 9 classes .* 20 known"):
        fit_task(classes, "train", TaskShape(), TaskSettings(n_way=20))


LONG_TAIL = classes_of([9] * 20 + [40] * 30 + [1979])


def test_rare_classes_take_part_in_tasks_and_common_ones_keep_their_share():
    fit = fit_task(LONG_TAIL, "train", TaskShape())
    assert fit.shape == TaskShape()
    episode = Tasks(LONG_TAIL, np.copy, 0, "none", False, fit.shape)(0)
    queries = np.bincount(LONG_TAIL.labels()[episode["rows"][episode["query"]]], minlength=51)
    assert set(queries[:20]) - {0} == {4} and set(queries[20:]) - {0} == {10}
    assert (queries > 0).sum() == 50


def test_pretraining_draws_classes_by_the_root_of_their_size_and_reaches_every_image():
    batches = Batches(LONG_TAIL, np.copy, 0, "none", False, 64)
    rows = np.concatenate([batches(index)["rows"] for index in range(1200)])
    drawn = np.bincount(LONG_TAIL.labels()[rows])
    assert drawn[-1] / drawn[:20].mean() == pytest.approx((1979 / 9) ** 0.5, rel=0.05)
    assert len(set(rows)) == LONG_TAIL.counts.sum()


def test_rotations_take_every_angle_and_both_hands():
    linear = draw_augmentation(np.random.default_rng(0), "rotations", 4000)["geometry"][:, :, :2]
    angles = np.histogram(np.arctan2(linear[:, 1, 1], linear[:, 0, 1]), 8, (-np.pi, np.pi))[0]
    assert angles.min() > 400 and (np.linalg.det(linear) < 0).mean() == pytest.approx(0.5, abs=0.03)
