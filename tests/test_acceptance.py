"""Accepting the sure suggestions: the bound, its promise, the command and the routes."""

import csv
import io
import itertools
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import requests
from samples import pcoc, picture, printed, serving, settled, wait_for, write_classes

from pipeline import Recognizer
from pipeline.counting.acceptance import accept
from pipeline.counting.draws import Draw
from pipeline.counting.precision import SUREST, log_evidence, log_risks


def checked(truth, count, /, lots=None, **others):
    """Three classes and "new". The first `count` of the order have their answers."""
    lots = np.arange(len(truth)) if lots is None else lots
    nameless = pa.nulls(len(truth), pa.string())
    given = {"truth": np.where(lots < count, truth, -1), "listed": lots < count} | others
    unsampled = np.zeros(len(truth), int)
    return Draw(
        labels=[*"abc", "new"],
        sample=unsampled,
        paths=nameless,
        boxes=nameless,
        lots=lots,
        taught=unsampled > 0,
        **given,
    )


@pytest.mark.parametrize("size, bad", [(14, 4), (18, 6), (40, 3)])
def test_the_evidence_against_the_truth_stays_low_in_nearly_every_order_however_long_one_checks(size, bad):
    peaks = []
    for places in itertools.combinations(range(size), bad):
        wrong = np.isin(np.arange(size), places).cumsum()
        right = np.arange(1, size + 1) - wrong
        peaks.append(log_evidence(np.array(size), right, wrong, bad - wrong).max())
    for risk in (0.3, 0.05):
        assert np.mean(np.array(peaks) >= -math.log(risk)) <= risk
    assert max(peaks) > -math.log(0.05)


def test_the_risks_of_all_sets_that_can_be_chosen_add_up_to_five_percent():
    chosen = np.array(list(itertools.product([False, True], repeat=7))[1:])
    risks = np.exp(log_risks(np.array([900.0, 40, 30, 20, 5, 3, 2]), chosen))
    assert len(SUREST) * risks.sum() == pytest.approx(0.05)


@pytest.mark.parametrize("wrong", [(0.105, 0.105, 0.105), (0.02, 0.3, 0.5)], ids=["just short", "one good class"])
def test_a_reviewer_who_stops_at_the_first_chance_gets_the_promised_precision(wrong):
    rng = np.random.default_rng(0)
    suggested = rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    truth = np.where(rng.random(3000) < np.array(wrong)[suggested], 3, suggested)
    sure = rng.random(3000)
    precisions = []
    for _ in range(40):
        lots = rng.permutation(3000)
        looks = (accept(checked(truth, count, lots), suggested, sure, 0.9) for count in range(30, 400, 45))
        if found := next((one for one in looks if one.accepted.any()), None):
            precisions.append((truth == suggested)[found.accepted].mean())
    assert np.sum(np.array(precisions) < 0.9) <= 2
    assert wrong[0] > 0.1 or len(precisions) > 20


def test_a_dominant_class_carries_neither_a_rare_nor_a_poor_one():
    suggested = np.tile([0] * 94 + [1] * 5 + [2], 100)
    truth = np.where((suggested == 1) & (np.arange(10_000) % 5 == 0), 3, suggested)
    found = accept(checked(truth, 500), suggested, np.ones(10_000), 0.95)
    figures = [(one.label, one.right, one.checks, one.accepted, one.verdict) for one in found.classes]
    assert figures == [
        ("a", 470, 470, 8930, "accepted"),
        ("b", 20, 25, 0, "too many wrong"),
        ("c", 5, 5, 0, "too few checks"),
    ]
    assert 0.98 < found.precision < 1 and not found.accepted[:500].any()


def test_the_unsure_suggestions_are_left_and_the_proposed_checks_do_accept():
    sure = np.tile(np.r_[np.full(8, 0.99), 0.6, 0.6], 400)
    suggested = np.zeros(4000, int)
    truth = np.where(sure < 0.9, 3, 0)
    early = accept(checked(truth, 50), suggested, sure, 0.95)
    later = accept(checked(truth, 50 + early.more_checks), suggested, sure, 0.95)
    assert not early.accepted.any() and early.more_checks < 150
    assert later.accepted.sum() == pytest.approx(early.would_accept, rel=0.01) and (sure[later.accepted] > 0.9).all()


def test_an_unlucky_start_does_not_end_the_checks_but_poor_suggestions_do():
    zeros = np.zeros(5000, int)
    unlucky = accept(checked(np.where(np.arange(5000) < 2, 3, 0), 30), zeros, np.ones(5000), 0.95)
    poor = accept(checked(np.where(np.arange(5000) % 3 == 0, 3, 0), 30), zeros, np.ones(5000), 0.95)
    assert (unlucky.next_checks, unlucky.would_accept, poor.next_checks) == (30, 0, None)


def test_no_checks_are_asked_for_where_even_faultless_ones_would_not_pay():
    def first_checks(images):
        zeros = np.zeros(images, int)
        return accept(checked(zeros, 0), zeros, np.full(images, 0.8), 0.95).next_checks

    assert (first_checks(400), first_checks(2000)) == (None, 30)


def test_images_that_were_picked_by_hand_or_could_not_be_told_show_nothing():
    zeros = np.zeros(4000, int)
    picked = np.arange(4000) % 8 == 7
    by_hand = checked(zeros, 0, truth=np.where(picked, 0, -1), listed=picked)
    untold = checked(zeros, 200, truth=np.where((np.arange(4000) < 200) & ~picked, 0, -1))
    accepted = [
        accept(draw, zeros, np.ones(4000), 0.95).accepted.sum() for draw in (checked(zeros, 200), by_hand, untold)
    ]
    assert accepted == [3800, 0, 0]


def test_a_burst_is_one_check_and_is_left_if_its_frames_disagree():
    bursts = np.arange(6000) // 10
    suggested = (np.arange(6000) == 5999).astype(int)
    places = checked(suggested, 0, bursts=bursts).places
    first = np.setdiff1d(places, places[-1:])
    for count, accepted in {20: 0, 200: 3990}.items():
        listed = places <= first[count - 1]
        draw = checked(suggested, 0, bursts=bursts, truth=np.where(listed, 0, -1), listed=listed)
        found = accept(draw, suggested, np.ones(6000), 0.95)
        assert found.accepted.sum() == accepted and not found.members[-10:].any()


@pytest.fixture
def mostly_a(tmp_path):
    """One image in it is a `b`, and six are of a new kind."""
    inbox = write_classes(tmp_path / "mostly", {"may": 100}, 200, start=20, noise=15)
    write_classes(inbox, {"june": 100}, 100, start=300, noise=15)
    picture(101, 50, noise=15).save(inbox / "june" / "b.png")
    for n in range(6):
        picture(200, n, noise=15).save(inbox / "june" / f"new{n}.png")
    return inbox


def truth_of(path):
    name = Path(path).stem
    return "a" if name.isdigit() else name.rstrip("0123456789")


def test_discover_accepts_by_a_filled_in_draw_and_nothing_accepted_is_taught(
    saved, mostly_a, trained, tmp_path, capsys
):
    rows = printed(capsys, "discover", saved, mostly_a, "--draw", 70)
    with (check := tmp_path / "check.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"label": truth_of(row["path"]).upper()} for row in rows)
    pcoc("predict-bulk", saved, mostly_a, "--out", tmp_path / "bulk", "--no-ray", "--embeddings")
    statuses = []
    for source in (tmp_path / "bulk", mostly_a):
        found = printed(capsys, "discover", saved, source, "--accept", 0.8, "--checked", check, "--format", "csv")
        statuses.append({row["path"]: row["status"] for row in found})
        accepted = [row for row in found if row["status"] == "accepted"]
        assert len(accepted) > 200 and f"{len(accepted)} of " in printed.said
        assert {(row["label"], truth_of(row["path"])) for row in accepted} == {("a", "a")}
        assert {row["path"] for row in found if row["status"] == "checked"} == {row["path"] for row in rows}
    assert statuses[0] == statuses[1]
    more = printed(capsys, "discover", saved, mostly_a, "--draw", 5, "--checked", check)
    assert len({row["path"] for row in more} - {row["path"] for row in rows}) == 5

    pcoc("discover", saved, mostly_a, "--accept", 0.8, "--checked", check, "--format", "csv")
    (tmp_path / "found.csv").write_text(capsys.readouterr().out)
    pcoc("teach", trained, tmp_path / "found.csv", "--out", tmp_path / "again")
    assert len(Recognizer.load(tmp_path / "again").examples()) == sum(truth_of(row["path"]) != "new" for row in rows)


def test_the_page_accepts_only_the_set_that_it_showed_and_undo_brings_it_back(saved, mostly_a, capsys):
    def act(route, **body):
        return requests.post(f"{url}/actions/{route}", json=body | {"window": "1"})

    def offered():
        return wait_for(
            lambda: (found := requests.get(f"{url}/review/acceptance?target=0.8").json())["settled"] and found
        )

    with serving(saved, mostly_a) as url:
        settled(url)
        early = offered()
        assert early["accepts"] == 0 and act("accept", target=0.8, token=early["token"]).status_code == 409
        ids = [tile["id"] for tile in requests.get(f"{url}/review/draw?count=70").json()]
        names = {
            tile["id"]: truth_of(tile["name"])
            for tile in requests.get(f"{url}/review/search?name=/").json()
            if "label" not in tile
        }
        for name in {names[image] for image in ids}:
            assert act("check", ids=[image for image in ids if names[image] == name], label=name).ok
        found = offered()
        assert act("accept", target=0.8, token=early["token"]).status_code == 409
        assert act("accept", target=0.8, token=found["token"]).ok and offered()["in_force"]
        counts = settled(url)["counts"]
        assert counts["accepted"] == found["accepts"] > 200 and sum(counts.values()) == 307
        exported = csv.DictReader(io.StringIO(requests.get(f"{url}/review/export.csv").content.decode("utf-8-sig")))
        on_the_page = {row["path"] for row in exported if row["status"] == "accepted"}
        rows = printed(capsys, "discover", saved, mostly_a, "--accept", 0.8, "--format", "csv")
        assert on_the_page == {row["path"] for row in rows if row["status"] == "accepted"}
        download = csv.DictReader(io.StringIO(requests.get(f"{url}/review/counts.csv").content.decode("utf-8-sig")))
        for mine, theirs in zip(download, printed(capsys, "count", saved, mostly_a, "--format", "csv"), strict=True):
            for column in ("estimate", "low", "high", "checks"):
                assert float(mine[column]) == pytest.approx(float(theirs[column]), abs=0.01)
        assert len(Recognizer.load(saved).examples()) == 24
        assert act("undo").ok and settled(url)["counts"]["left"] == 307
