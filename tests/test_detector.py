"""Which measures count, and what taught defects add, on made-up patch features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.nn.functional import normalize

from pipeline.inspection.bank import Bank, typical
from pipeline.inspection.detector import Detector
from pipeline.inspection.inspector import Inspector
from pipeline.inspection.learned import Learned
from pipeline.inspection.lines import scales
from pipeline.inspection.threshold import Threshold
from pipeline.inspection.tiling import Tiling, own_tiling, tiling_of_good, tilings_like

SIDE = 16
LOOKS = torch.eye(64)
TILING = Tiling(224, 224, 1, 1)
PLACES = {1: (2, 2), 2: (2, 10), 3: (10, 2)}  # By look, where its piece belongs.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def part(pieces=PLACES, noise=0.03, speck=None):
    """`speck` is added to a few patches."""
    grid = LOOKS[0].repeat(SIDE, SIDE, 1)
    for look, (row, column) in pieces.items():
        grid[row : row + 4, column : column + 4] = LOOKS[look]
    if speck is not None:
        grid[14, 12:15] += speck
    return normalize(grid + noise * torch.randn(grid.shape), dim=-1)[:, :, None]


def scattered(speck=None):
    """Any of the pieces, anywhere, and now and then a mark that is no defect."""
    looks = (1 + torch.randperm(12)[:3]).tolist()
    grid = part({look: torch.randint(10, (2,)).tolist() for look in looks}, speck=speck)
    if torch.rand(1) < 0.25:
        grid[15, :3] = normalize(grid[15, :3] + 0.15 * torch.randn(64), dim=-1)
    return grid


def inspector_of(goods):
    offers = [typical(grid.flatten(0, 1), len(goods)) for grid in goods]
    bank = Bank.of(offers, range(len(goods)))
    kept = (replace(bank.search(grid, TILING, k), typical=offers[k]) for k, grid in enumerate(goods))
    return Inspector(tuple(kept), tuple(range(len(goods))))


def detector_of(inspector, defects=()):
    return Detector(inspector, tuple((inspector.bank.search(grid, TILING), k) for k, grid in enumerate(defects)), 0.05)


def scores(detector, grids):
    return np.array([detector.score(detector.inspector.bank.search(grid, TILING)) for grid in grids])


@pytest.mark.parametrize("goods", [3, 20])
def test_a_missing_or_misplaced_piece_is_found_where_it_should_be(goods):
    detector = detector_of(inspector_of([part() for _ in range(goods)]))
    missing = part({1: PLACES[1], 2: PLACES[2]})
    swapped = part({**PLACES, 1: PLACES[2], 2: PLACES[1]})
    assert (scores(detector, [missing, swapped]) > 3).all()
    assert (scores(detector, [part() for _ in range(40)]) > 0).mean() <= 0.15
    heat = detector.heat(detector.inspector.bank.search(missing, TILING))
    assert heat[10:14, 2:6].max() == heat.max() > 1


def test_pieces_that_may_lie_anywhere_are_only_looked_for():
    def loose(looks):
        corners = [(2, 2), (2, 10), (10, 2), (10, 10)]
        return part({look: corners[k] for look, k in zip(looks, torch.randperm(4), strict=False)})

    detector = detector_of(inspector_of([loose([1, 2, 3]) for _ in range(20)]))
    assert (scores(detector, [loose([1, 2]) for _ in range(5)]) > 3).all()
    assert (scores(detector, [loose([1, 2, 3]) for _ in range(40)]) > 0).mean() <= 0.15


def test_the_layout_does_not_count_where_good_parts_differ():
    assert list(detector_of(inspector_of([scattered() for _ in range(20)])).scales) == ["distance", "isolated"]


def test_a_speck_on_a_smooth_cloth_is_found_although_a_rough_cloth_is_good_too():
    goods = [part({}, noise) for noise in (0.02, 0.08) for _ in range(10)]
    detector = detector_of(inspector_of(goods))
    specks = [part({}, 0.02, speck=0.4 * LOOKS[40 + k]) for k in range(5)]
    assert (scores(detector, specks) > 0).all()
    assert (scores(detector, [part({}, noise) for noise in (0.02, 0.08) for _ in range(20)]) > 0).mean() <= 0.15


def test_a_few_good_parts_do_not_show_that_contrast_is_steadier():
    assert "contrast" not in detector_of(inspector_of([part({}, noise) for noise in (0.02, 0.02, 0.08, 0.08)])).scales


def test_the_line_of_two_good_parts_does_not_follow_how_far_they_happen_to_differ():
    near, far = (scales({"distance": np.array([-gap, gap])}, 0.05)["distance"].line for gap in (0.01, 0.1))
    assert near == far > 0.1


def test_slight_changes_of_a_plain_part_are_no_fault_of_its_layout():
    def plain(tint):
        return normalize(part({1: (2, 2)}, 0.001) * 0.1 + LOOKS[0] + tint * LOOKS[5], dim=-1)

    detector = detector_of(inspector_of([plain(0) for _ in range(3)]))
    tinted = detector.inspector.measures(detector.inspector.bank.search(plain(0.05), TILING))
    assert tinted["layout"].max().log() < detector.scales["layout"].line


def test_taught_defects_catch_their_like_and_let_nothing_more_pass():
    inspector = inspector_of([scattered() for _ in range(20)])
    before = detector_of(inspector)
    after = detector_of(inspector, [scattered(0.7 * LOOKS[40]) for _ in range(5)])
    faint = [scattered(0.7 * LOOKS[40]) for _ in range(20)]
    untaught = [scattered(2 * torch.rand(1) * LOOKS[50]) for _ in range(20)]
    goods = [scattered() for _ in range(60)]
    assert (scores(before, faint) > 0).mean() < 0.3 and (scores(after, faint) > 0).mean() > 0.8
    assert all((scores(after, parts) >= scores(before, parts)).all() for parts in (faint, untaught, goods))
    assert (scores(after, goods) > 0).sum() <= (scores(before, goods) > 0).sum() + 1


def test_good_parts_that_are_taught_as_defects_teach_nothing_and_are_said_to_pass():
    detector = detector_of(inspector_of([scattered() for _ in range(20)]), [scattered() for _ in range(8)])
    assert "learned" not in detector.scales
    (warning,) = Threshold(detector.good_scores, detector.defect_scores, None, None).warnings()
    assert "of 8 taught defects would pass" in warning
    assert not Threshold(detector.good_scores, np.ones(8), None, None).warnings()


def test_a_left_out_part_scores_as_one_that_was_never_taught():
    def patches(count):
        return [(normalize(torch.randn(8, 1, 512) + 1, dim=-1), k) for k in range(count)]

    goods, defects = patches(20), patches(5)
    learned = Learned.of(goods, defects)
    left_out = torch.cat([learned.likeness(own[:3], defect=k) for own, k in defects]).log()
    fresh = torch.cat([learned.likeness(own, defect=k) for own, k in patches(20)]).log()
    assert abs(left_out.mean() - fresh.mean()) < fresh.std()


@pytest.mark.parametrize("goods", [3, 10, 20, 120])
def test_several_measures_together_keep_the_rate_of_false_alarms(goods):
    rng = np.random.default_rng(0)
    alarms = []
    for _ in range(200):
        lines = scales({name: rng.normal(0, 0.3, goods) for name in ("distance", "contrast", "layout")}, 0.05)
        alarms.append(1 - np.prod([norm.cdf(scale.line, scale=0.3) for scale in lines.values()]))
    assert 0.02 < np.mean(alarms) < 0.06


def test_a_picture_is_tiled_at_the_scale_of_the_good_parts():
    assert own_tiling((641, 641)).tiles == 4
    for side in (448, 640):
        taught = [own_tiling((side, side))]
        assert [tiling.tiles for tiling in tilings_like((641, 641), taught)] == [1]
        assert tiling_of_good((641, 660), taught).tiles == 1
    assert [tiling.tiles for tiling in tilings_like((896, 896), [own_tiling((448, 448))])] == [1, 4]
    assert [tiling[2:] for tiling in tilings_like((4096, 256), [own_tiling((1024, 256))])] == [(16, 1)]
    assert tiling_of_good((2000, 2000), [own_tiling((448, 448))]) == own_tiling((2000, 2000))
