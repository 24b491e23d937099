"""Counts, their intervals, the random draw and the taxonomy."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from samples import pcoc, picture, write_classes

from pipeline import PcocError, Recognizer
from pipeline.counting.estimates import Beliefs, adjusted, estimate
from pipeline.knowledge.taxonomy import taxon

TRUTH = {"2024-05-01": {"a": 30, "b": 10}, "2024-05-08": {"a": 10, "b": 22, "c": 4, "new": 4}}
KINDS = {"a": 100, "b": 101, "c": 102, "new": 200}


def simulated(rng, size=600):
    """A model that is too sure, and that takes the first class for the rare last one."""
    truth = rng.choice(4, size, p=[0.6, 0.25, 0.14, 0.01])
    logits = 4 * np.eye(4)[truth] + rng.normal(0, 2, (size, 4)) + np.outer(truth == 0, [0, 0, 0, 1.5])
    return truth, np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def test_intervals_hold_and_beat_the_checks_alone():
    rng, held, errors, checked = np.random.default_rng(0), [], [], np.arange(600) < 60
    for _ in range(300):
        truth, p = simulated(rng)
        beliefs = adjusted(Beliefs.of(p), np.full(4, 0.25), truth >= 0, truth[checked])
        found, counts = estimate(beliefs, np.where(checked, truth, -1), checked, np.eye(4)), np.bincount(truth, None, 4)
        held.append((found.interval()[0] <= counts) & (counts <= found.interval()[1]))
        errors.append([abs(found.counts - counts).sum(), abs(10 * np.bincount(truth[checked], None, 4) - counts).sum()])
        assert found.counts.sum() == pytest.approx(600, abs=0.01) and (found.counts >= found.seen).all()
    assert np.mean(held, 0).min() > 0.93 and np.mean(held) < 0.995
    assert np.mean(errors, 0)[0] < 0.75 * np.mean(errors, 0)[1]
    more = found.more_checks(15)
    assert (np.diag(found.margin(60 + more[:, None])) <= 15).all() and found.margin(50 + more.max()).max() > 15


def test_the_estimator_is_ppi_pys():
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    (truth, p), checked = simulated(np.random.default_rng(1), 50_000), np.arange(50_000) < 500
    found, unchecked = estimate(Beliefs.of(p), np.where(checked, truth, -1), checked, np.eye(4)), 49_500
    for k in (0, 1):
        columns = (truth[checked] == k).astype(float), p[checked, k], p[~checked, k]
        assert (found.counts[k] - found.seen[k]) / unchecked == pytest.approx(
            ppi_mean_pointestimate(*columns, lam=1)[0]
        )
    low, high = ppi_mean_ci((truth[checked] == 0).astype(float), p[checked, 0], p[~checked, 0], alpha=0.05, lam=1)
    assert found.margin(500)[0] / unchecked == pytest.approx((high[0] - low[0]) / 2, rel=0.02)


@pytest.fixture
def weeks(tmp_path):
    for week, (name, counts) in enumerate(TRUTH.items()):
        (folder := tmp_path / "weeks" / name).mkdir(parents=True)
        for label, n in ((label, n) for label, count in counts.items() for n in range(count)):
            picture(KINDS[label], 100 * week + 20 + n, noise=15).save(folder / f"{label}-{n}.png")
    return tmp_path / "weeks"


def filled(rows, file):
    with file.open("w", newline="") as opened:
        csv.writer(opened).writerows(
            [("path", "label"), *((r["path"], Path(r["path"]).name.split("-")[0]) for r in rows)]
        )
    return file


def by_key(counts):
    return {(row.sample, row.label): row for row in counts}


def test_draw_check_and_count_from_the_command_line(saved, weeks, tmp_path, capsys):
    def rows(*flags):
        capsys.readouterr()
        pcoc("count", saved, weeks, *flags)
        out, rows.said = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(out)))

    assert {(row["low"], row["high"]) for row in rows("--format", "csv")} == {("", "")} and "--draw" in rows.said
    drawn = rows("--draw", 15)
    assert len(drawn) == 30 and list(drawn[0]) == ["path", "label", "draw"] and not drawn[0]["label"]
    check = filled(drawn, tmp_path / "check.csv")
    assert rows("--draw", 20)[15:20] == rows("--draw", 5, "--checked", check)[:5]
    weeks = weeks.rename(tmp_path / "moved")
    (tmp_path / "samples.csv").write_text("Sample;Volume\n2024-05-01;2,5\n2024-05-08;4\n")
    flags = "--checked", check, "--samples", tmp_path / "samples.csv"
    found = rows(*flags, "--format", "csv", "--report", tmp_path / "counts.html")
    for row in found:
        assert float(row["low"]) <= TRUTH[row["sample"]].get(row["label"], 0) <= float(row["high"])
        assert float(row["concentration"]) == pytest.approx(float(row["estimate"]) / float(row["volume"]), abs=1e-5)
    assert [(row["date"], row["checks"]) for row in found] == [(week, "15") for week in TRUTH for _ in "abcdn"]
    status = {(row["sample"][-1], row["label"]): row["status"] for row in found}
    assert (status["1", "a"], status["1", "c"], status["8", "d"]) == ("seen", "not detected", "not detected")
    (first,) = [row for row in found if row["label"] == "c" and row["first"] == "True"]
    assert first["sample"] == "2024-05-08" and Path(first["look_at"].split("; ")[0]).name.startswith("c-")
    assert (tmp_path / "counts.html").read_text().count('class="chart"') == 4
    pcoc("count", saved, weeks, *flags, "--margin", 0.01)
    assert "more checks would bring" in capsys.readouterr().out


def test_images_picked_by_hand_or_taught_are_known_but_give_no_interval(saved, weeks, tmp_path):
    recognizer, picked = Recognizer.load(saved), sorted(weeks.glob("*08/[bc]-*"))
    recognizer.teach(weeks / "2024-05-01" / "b-0.png", "d")
    counts = recognizer.count(weeks, filled([{"path": str(path)} for path in picked], tmp_path / "hand.csv"))
    found = by_key(counts)
    assert all(row.low is None for row in counts) and any("not as a random draw" in note for note in counts.notes)
    assert (found["2024-05-08", "c"].seen, found["2024-05-01", "d"].seen, found["2024-05-01", "b"].seen) == (4, 1, 0)
    assert not any(row["path"].endswith("01/b-0.png") for row in recognizer.draw(weeks, 100))
    whole = recognizer.count(weeks, filled(recognizer.draw(weeks, 100), tmp_path / "all.csv"))
    assert all(row.low == row.estimate == row.high == row.seen for row in whole)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("path,label\n2024-05-01/a-0.png,wren\n", "line 2: there is no class 'wren'. Write 'new'"),
        ("path,label\nnowhere.png,a\n", "line 2: nowhere.png is none of the images"),
        ("path,label\na-0.png,a\n", "could be .*01/a-0.png, .*08/a-0.png"),
        ("path,label\nc-0.png,a\nc-0.png,b\n", "line 3: this image is listed as 'a' too"),
        ("path,label,p_novel\nc-0.png,a,0.1\n", "holds predictions"),
    ],
)
def test_a_bad_check_is_refused_by_its_line(saved, weeks, tmp_path, text, words):
    (tmp_path / "check.csv").write_text(text)
    with pytest.raises(PcocError, match=words):
        Recognizer.load(saved).count(weeks, tmp_path / "check.csv")


@pytest.mark.parametrize("text", ['sample,volume\n2024-05-01,"1,400"', "sample;volume\n2024-05-01;1.400"])
def test_a_volume_that_could_be_thousands_is_not_guessed(saved, weeks, tmp_path, text):
    (tmp_path / "samples.csv").write_text(text)
    with pytest.raises(PcocError, match="line 2: '1.400' could be thousands"):
        Recognizer.load(saved).count(weeks, samples=tmp_path / "samples.csv")


def test_bulk_predictions_old_and_new_count_as_the_folder_does_and_nothing_is_dropped(saved, weeks, tmp_path):
    (weeks / "2024-05-01" / "broken.png").write_bytes(b"no")
    recognizer, bulk = Recognizer.load(saved), tmp_path / "bulk"
    pcoc("predict-bulk", saved, weeks, "--out", bulk, "--no-ray", "--top", 4)
    old = shutil.copytree(bulk, tmp_path / "old")
    for file in old.glob("part-*"):
        pq.write_table((table := pq.read_table(file)).select(table.column_names[:8]), file)
    expected = recognizer.count(weeks)
    assert [row.unreadable for row in expected.totals] == [1, 0] and "1 images cannot be read" in expected.notes[-1]
    for source in (bulk, old):
        found = recognizer.count(source)
        assert list(by_key(found)) == list(by_key(expected)) and found.notes == expected.notes
        assert [row.estimate for row in found] == pytest.approx([row.estimate for row in expected], abs=0.01)
    assert recognizer.draw(bulk, 5) == recognizer.draw(weeks, 5)
    recognizer.rename("a", "z")
    with pytest.raises(PcocError, match="classes that the recogniser has not: a"):
        recognizer.count(bulk)


def test_counts_and_probabilities_roll_up_and_junk_is_in_no_total(saved, weeks, tmp_path, capsys):
    (tmp_path / "tree.csv").write_text("Class,Parent\nA,copepods\nb,copepods\ncopepods,animals\nd,animals\n")
    pcoc("teach", saved, "--taxonomy", tmp_path / "tree.csv", "--junk", "c")
    pcoc("rename", saved, "a", "calanoid")
    recognizer = Recognizer.load(saved)
    counts = recognizer.count(weeks)
    found = {row.label: row for row in counts if row.sample == "2024-05-08"}
    assert found["copepods"].estimate == pytest.approx(found["calanoid"].estimate + found["b"].estimate)
    assert (found["c"].kind, found["c"].share) == ("junk", None)
    assert counts.totals[1].estimate == pytest.approx(40 - found["c"].estimate)
    (one,) = recognizer.predict(picture(100, 70, noise=15))
    assert one.taxon == "calanoid" and one.parents["animals"] == pytest.approx(1 - one.p_novel - one.probabilities["c"])
    with pytest.raises(PcocError, match="parent of itself"):
        recognizer.set_taxonomy({"animals": "b"})


def test_sisters_that_cannot_be_told_apart_give_their_parent():
    lines = {"a": ["ab", "all"], "b": ["ab", "all"], "c": ["all"], "ab": ["all"]}
    assert taxon("a", {"a": 0.5, "b": 0.45, "c": 0.02}, lines) == "ab"
    assert taxon("a", {"a": 0.5, "b": 0.05, "c": 0.4}, lines) == "all"
    assert taxon(None, {"a": 0.09, "b": 0.0, "c": 0.01}, lines) == "ab"


def test_nested_folders_give_a_taxonomy(trained, tmp_path, capsys):
    write_classes(tmp_path / "tree", {"birds/wren": 100, "birds/tit": 101, "fish/cod": 102}, 3, noise=15)
    pcoc("teach", trained, tmp_path / "tree", "--taxonomy", "folders", "--out", tmp_path / "r")
    capsys.readouterr()
    pcoc("predict", tmp_path / "r", tmp_path / "tree" / "fish", "--format", "json")
    assert {row["taxon"] for row in json.loads(capsys.readouterr().out)} == {"fish/cod"}
    assert Recognizer.load(tmp_path / "r").knowledge.classes.lineages["birds/tit"] == ["birds"]
