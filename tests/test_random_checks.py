"""Random checks and samples that are not as a count would like them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import pcoc, picture

from pipeline import PcocError, Recognizer
from pipeline.counting.estimates import Beliefs, adjusted, estimate

KINDS = {"a": 100, "b": 101, "c": 102, "x": 200, "y": 201}


def sample(folder, counts, start=20, noise=15):
    """Files are numbered, as a camera does it. It returns the kind of each."""
    folder.mkdir(parents=True)
    kinds = [kind for kind, count in counts.items() for _ in range(count)]
    for n, kind in enumerate(kinds):
        picture(KINDS[kind], start + n, noise=noise).save(folder / f"IMG_{n:04}.png")
    return {f"IMG_{n:04}.png": kind for n, kind in enumerate(kinds)}


def filled(rows, kinds, file, **answers):
    """`answers` has what the person writes for a kind, if not its name."""
    with file.open("w", newline="") as opened:
        writer = csv.DictWriter(opened, list(rows[0]))
        writer.writeheader()
        for row in rows:
            kind = kinds[Path(row["path"]).name]
            writer.writerow(row | {"label": answers.get(kind, kind)})
    return file


def by_label(counts, sample=None):
    return {row.label: row for row in counts if sample in (None, row.sample)}


@pytest.mark.parametrize("sure", [3, 9])
@pytest.mark.parametrize("share", [0.01, 0.02, 0.05, 0.08])
def test_intervals_hold_for_a_rare_kind_that_the_model_takes_for_another(share, sure):
    rng, held, checked = np.random.default_rng(0), [], np.arange(600) < 60
    for _ in range(200):
        truth = rng.choice(4, 600, p=[0.6 - share, 0.25, 0.15, share])
        odds = np.exp(sure * np.eye(4)[truth % 3] + rng.normal(size=(600, 4)))
        beliefs = adjusted(Beliefs.of(odds / odds.sum(1, keepdims=True)), np.full(4, 0.25), truth >= 0, truth[checked])
        low, high = estimate(beliefs, np.where(checked, truth, -1), checked, np.eye(4)).interval()
        counts = np.bincount(truth, minlength=4)
        held.append((low <= counts) & (counts <= high))
    assert np.mean(held, 0).min() >= 0.92 and high[3] < 0.25 * 600


def test_copies_are_counted_but_checked_once(saved, tmp_path):
    kinds = sample(tmp_path / "may", {"a": 20, "b": 10})
    for name, copy in ((name, copy) for name in list(kinds) for copy in range(4)):
        kinds[shutil.copy(tmp_path / "may" / name, tmp_path / "may" / f"{copy}-{name}").name] = kinds[name]
    recognizer = Recognizer.load(saved)
    rows = recognizer.draw(tmp_path / "may", 15)
    assert len({Path(row["path"]).read_bytes() for row in rows}) == 15
    found = by_label(recognizer.count(tmp_path / "may", filled(rows, kinds, tmp_path / "check.csv")))
    assert (found["a"].images, found["a"].checks, found["a"].seen + found["b"].seen) == (150, 15, 75)
    assert found["a"].low <= 100 <= found["a"].high


@pytest.mark.parametrize("columns", [("path", "label", "draw"), ("path", "label")])
@pytest.mark.parametrize("may_is_gone", [False, True])
def test_the_checks_of_another_month_are_refused(saved, tmp_path, columns, may_is_gone):
    kinds, recognizer = sample(tmp_path / "may" / "DCIM", {"a": 30}), Recognizer.load(saved)
    sample(tmp_path / "june" / "DCIM", {"b": 30})
    rows = [{name: row[name] for name in columns} for row in recognizer.draw(tmp_path / "may", 20)]
    check = filled(rows, kinds, tmp_path / "check.csv")
    assert by_label(recognizer.count(tmp_path / "may", check))["a"].seen == 20
    if may_is_gone:
        shutil.rmtree(tmp_path / "may")
    with pytest.raises(PcocError, match=r"line 2: .*(another image than|is no draw from it)"):
        recognizer.count(tmp_path / "june", check)


def test_checks_of_new_are_asked_again_once_their_kind_may_have_a_name(saved, tmp_path):
    kinds, recognizer = sample(may := tmp_path / "may", {"a": 32, "x": 18, "y": 10}), Recognizer.load(saved)
    rows = recognizer.draw(may, 30)
    check = filled(rows, kinds, tmp_path / "check.csv", x="new", y="new")
    assert len(recognizer.draw(may, 100, check)) == 30
    recognizer.teach([picture(KINDS["x"], n, noise=15) for n in range(6)], ["x"] * 6)
    recognizer.calibrate()
    counts = recognizer.count(may, check)
    found = by_label(counts)["x"]
    assert found.low <= 18 <= found.high and found.estimate == pytest.approx(18, abs=3)
    assert any("checked as new before" in note for note in counts.notes)

    doubtful = [row["path"] for row in rows if kinds[Path(row["path"]).name] != "a"]
    again = recognizer.draw(may, len(doubtful), check)
    assert [row["path"] for row in again] == doubtful
    answers = filled(again, kinds, tmp_path / "again.csv", y="new").read_text().partition("\n")[2]
    check.write_text(check.read_text() + answers)
    settled = by_label(recognizer.count(may, check))["x"]
    assert settled.low <= 18 <= settled.high and settled.high - settled.low < found.high - found.low


@pytest.mark.parametrize("answer", ["", "Cannot tell", "?"])
def test_an_image_that_cannot_be_told_widens_the_interval_and_ends_no_draw(saved, tmp_path, answer):
    kinds, recognizer = sample(may := tmp_path / "may", {"a": 40, "b": 29, "x": 11}), Recognizer.load(saved)
    rows = recognizer.draw(may, 30)
    told = by_label(recognizer.count(may, filled(rows, kinds, tmp_path / "told.csv", x="new")))["new"]
    untold = by_label(recognizer.count(may, filled(rows, kinds, tmp_path / "untold.csv", x=answer)))["new"]
    assert untold.checks >= 29 and untold.low < told.low <= 11 <= untold.high


def test_a_class_that_is_named_new_is_asked_about(saved, tmp_path):
    kinds, recognizer = sample(may := tmp_path / "may", {"a": 10, "x": 5}), Recognizer.load(saved)
    recognizer.rename("a", "New")
    rows, check = recognizer.draw(may, 15), tmp_path / "check.csv"
    with pytest.raises(PcocError, match="does 'new' mean the class 'New', or a kind that was not taught"):
        recognizer.count(may, filled(rows, kinds, check, a="New", x="new"))
    found = by_label(recognizer.count(may, filled(rows, kinds, check, a="New", x="new (not taught)")))
    assert (found["New"].seen, found["new (not taught)"].seen) == (10, 5)


def test_an_empty_sample_is_a_zero_and_an_unreadable_one_has_no_estimate(saved, tmp_path, capsys):
    sample(tmp_path / "weeks" / "full", {"a": 3})
    for name in ("empty/field notes.txt", "broken/1.png", "raw/1.cr2"):
        (tmp_path / "weeks" / name).parent.mkdir()
        (tmp_path / "weeks" / name).write_text("no image")
    pcoc("predict-bulk", saved, tmp_path / "weeks", "--out", tmp_path / "bulk", "--no-ray")
    for source in (tmp_path / "weeks", tmp_path / "bulk"):
        found = {
            row.sample: (row.estimate, row.high, row.status) for row in Recognizer.load(saved).count(source).totals
        }
        assert found.pop("full")[0] == pytest.approx(3)
        unknown = (None, None, "unreadable")
        assert found == {"empty": (0, 0, "not detected"), "broken": unknown, "raw": unknown}
    pcoc("count", saved, tmp_path / "weeks", "--report", tmp_path / "counts.html")
    assert capsys.readouterr().out.count("has no estimate") == 2
    assert '<td class="unreadable">unreadable' in (tmp_path / "counts.html").read_text()


def test_every_command_names_a_sample_that_is_unlike_the_taught_images(saved, tmp_path, capsys):
    sample((sites := tmp_path / "sites") / "meadow", {"a": 50, "b": 50})
    sample(sites / "night", {"a": 12, "b": 12}, noise=110)
    for command in [
        ("predict", saved, sites),
        ("discover", saved, sites),
        ("count", saved, sites),
        ("predict-bulk", saved, sites, "--out", tmp_path / "bulk", "--no-ray"),
        ("count", saved, tmp_path / "bulk"),
        ("predict-bulk", saved, sites, "--out", tmp_path / "embedded", "--no-ray", "--embeddings"),
        ("count", saved, tmp_path / "embedded"),
        ("discover", saved, tmp_path / "embedded"),
    ]:
        pcoc(*command)
        (warning,) = (line for line in capsys.readouterr().err.splitlines() if "does not hold" in line)
        assert "the images of night (" in warning and "meadow" not in warning, command
    assert [row.unfamiliar for row in Recognizer.load(saved).count(sites).totals] == [False, True]
