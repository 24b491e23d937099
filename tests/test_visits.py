"""`count --events`."""

import csv
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from samples import pcoc, printed
from surveys import MAY, detection, photo, write_camera, write_json, write_list

from pipeline import PcocError, Recognizer
from pipeline.bulk.layout import BULK_SCHEMA
from pipeline.counting.draws import burst_lots
from pipeline.counting.estimates import Beliefs, estimate
from pipeline.counting.frames import Frames
from pipeline.counting.samples import Survey
from pipeline.counting.visit_counts import count_visits
from pipeline.sources.items import Sample

NORTH = {0: "deer deer deer", 20: "empty deer empty", 25: "fox fox", 45: "deer", 100: "deer deer", 300: "empty empty"}


@pytest.fixture
def survey(tmp_path):
    write_camera(tmp_path / "survey/north", NORTH)
    write_camera(tmp_path / "survey/south", {0: "deer deer", 60: "empty"}, first=200)
    (tmp_path / "survey/west").mkdir()
    return tmp_path / "survey"


def counted(visits):
    return {(row.sample, row.label): row.visits for row in visits.counts if row.visits}


def test_visits_with_rates_and_their_table(wildlife, survey, tmp_path, capsys):
    days = ["north,2024-05-01,2024-05-21", "south,NA,NA", "west,2024-05-01,2024-05-11", "east,2024-05-01,2024-05-11"]
    cameras = write_list(tmp_path / "cameras.csv", "Station,Setup_date,Retrieval_date", *days)
    flags = ["--events", 30, "--samples", cameras, "--visits", tmp_path / "visits.csv"]
    rows = printed(capsys, "count", wildlife, survey, *flags, "--format", "csv")
    deer = {row["sample"]: (row["visits"], row["per_100_days"], row["low"]) for row in rows if row["label"] == "deer"}
    none = ("0", "0.000000", "")
    assert deer == {"east": none, "north": ("2", "10.000000", ""), "south": ("1", "", ""), "west": none}
    assert "No rates for south" in printed.said and "empty" not in {row["label"] for row in rows}
    first, second, fox, _ = csv.DictReader((tmp_path / "visits.csv").read_text().splitlines())
    assert list(first.values())[:4] == ["north", "deer", "2024-05-01T06:00:00", "2024-05-01T06:45:00"]
    assert [Path(file).stem[-1] for file in first["Files"].split("; ")] == list("0123458")
    assert (second["DateTimeOriginal"], fox["Species"]) == ("2024-05-01 07:40:00", "fox")
    pcoc("count", wildlife, survey, *flags, "--report", tmp_path / "visits.html")
    assert "<td>deer<td>2<td>10.0" in (tmp_path / "visits.html").read_text()
    with pytest.raises(PcocError, match="cameras.csv is there already"):
        pcoc("count", wildlife, survey, "--events", 30, "--visits", cameras)
    assert counted(Recognizer.load(wildlife).visits(survey, 10))["north", "deer"] == 4


def test_checks_are_drawn_in_whole_bursts_and_correct_the_visits(wildlife, survey, tmp_path):
    recognizer = Recognizer.load(wildlife)
    drawn = recognizer.draw(survey, 2)
    sizes = np.unique([row["burst"] or row["path"] for row in drawn], return_counts=True)[1]
    assert len(sizes) == 4 and len(drawn) > 4
    truth = dict(enumerate(" ".join(NORTH.values()).split())) | {6: "hare", 7: "hare"}
    rows = [row for row in recognizer.draw(survey, 10) if "north" in row["path"]]
    lines = [f"{row['path']},{truth[int(row['path'][-8:-4])]},{row['draw']}" for row in rows]
    visits = recognizer.visits(survey, 30, write_list(tmp_path / "check.csv", "path,label,draw", *lines))
    found = {row.label: (row.low, row.visits, row.high, row.seen) for row in visits.counts if row.sample == "north"}
    assert found == {"deer": (2, 2, 2, 2), "fox": (0, 0, 0, 0), "hare": (1, 1, 1, 1), "new": (0, 0, 0, 0)}
    assert {row.low for row in visits.counts if row.sample == "south"} == {None}
    counts = recognizer.count(survey, tmp_path / "check.csv")
    assert [(row.estimate, row.checks) for row in counts if row.label == "hare"][0] == (2, 6)
    assert any("--events 30" in note for note in counts.notes)


def test_missing_times_and_wrong_clocks_are_named(wildlife, survey, tmp_path):
    photo(survey / "north/IMG_0100.jpg", "fox", 300)
    photo(survey / "north/IMG_0101.jpg", "fox", 301, datetime(2000, 1, 1))
    photo(survey / "south/IMG_0100.jpg", "fox", 302, MAY - timedelta(hours=3))
    photo(survey / "south/IMG_0101.jpg", "fox", 303, datetime(2022, 1, 1))
    photo(survey / "west/IMG_0102.jpg", "fox", 304, datetime(2024, 9, 1))
    (survey / "west/IMG_0103.avi").write_bytes(b"RIFF")
    cameras = write_list(tmp_path / "c.csv", "camera,start,end", "north,,", "south,,", "west,2024-05-01,2024-06-01")
    visits = Recognizer.load(wildlife).visits(survey, samples=cameras)
    for sign, file in {
        "no capture time": "north/IMG_0100",
        "2000 or earlier": "north/IMG_0101",
        "half a year": "south/IMG_0101",
        "outside the time": "west/IMG_0102",
    }.items():
        assert any(sign in note and file in note for note in visits.notes)
    foxes = [(row.visits, row.undated, row.unreadable) for row in visits.counts if row.label == "fox"]
    assert foxes == [(2, 1, 0), (2, 0, 0), (1, 0, 1)]
    (survey / "south/IMG_0101.jpg").unlink()
    assert any(
        "earlier than the file" in n and "south/IMG_0100" in n for n in Recognizer.load(wildlife).visits(survey).notes
    )
    with pytest.raises(PcocError, match="none of the images has one"):
        Recognizer.load(wildlife).visits(wildlife.parent / "photos")


def test_a_camera_in_another_year_a_stuck_clock_and_two_cameras_as_one_station_are_named(wildlife, tmp_path):
    for n in range(25):
        photo(tmp_path / f"stuck/{n}.jpg", "deer", n, MAY)
    write_camera(tmp_path / "early", {0: "fox"}, datetime(2017, 1, 1))
    for side in ("left", "right"):
        write_camera(tmp_path / "pair" / side, {0: "hare", 60: "hare"})
    said = "\n".join(Recognizer.load(wildlife).visits(tmp_path).notes)
    assert re.search("two years.*early/IMG_0000", said) and re.search("25 files have the same time.*stuck/", said)
    assert re.search("pair/left/ and .*pair/right/ overlap", said)


def test_a_change_to_summer_time_does_not_part_a_visit(wildlife, tmp_path):
    photo(tmp_path / "a.jpg", "deer", 50, datetime(2024, 3, 31, 1, 55), "+01:00")
    photo(tmp_path / "b.jpg", "deer", 51, datetime(2024, 3, 31, 3, 5), "+02:00")
    assert len(Recognizer.load(wildlife).visits(tmp_path)) == 1


def test_people_are_kept_apart_and_a_camera_that_caught_nothing_is_a_zero(wildlife, tmp_path, capsys):
    found = {"north/card1/0.jpg": [detection()], "north/card2/0.jpg": [detection("2")], "south/card1/0.jpg": []}
    images = []
    for n, (name, boxes) in enumerate(found.items()):
        photo(tmp_path / "survey" / name, "deer", 50 + n)
        images.append({"file": name, "datetime": f"2024:06:0{n + 1} 10:00:00", "detections": boxes})
    file = write_json(tmp_path / "survey/md.json", {"images": images})
    rows = printed(capsys, "predict", wildlife, file, "--format", "csv", "--top", 1)
    assert [(row["label"], row["detected"], row["time"][:10]) for row in rows] == [
        ("deer", "animal", "2024-06-01"),
        ("person", "person", "2024-06-02"),
    ]
    assert rows[1]["p_novel"] == "" and "1 of person" in printed.said
    rows = printed(capsys, "predict", wildlife, file, "--format", "csv", "--detected", "animal", "person")
    assert [row["label"] for row in rows] == ["deer", "deer"]
    pcoc("predict-bulk", wildlife, file, "--out", tmp_path / "bulk", "--no-ray", "--embeddings")
    recognizer = Recognizer.load(wildlife)
    for source in (file, tmp_path / "bulk"):
        totals = [(row.sample, row.date, round(row.estimate)) for row in recognizer.count(source).totals]
        assert totals == [("north", "2024-06-01", 1), ("south", "2024-06-03", 0)]
        assert counted(recognizer.visits(source)) == {("north", "deer"): 1, ("north", "person"): 1}
    write_json(file, {"images": images[1:]})
    assert [row.estimate for row in recognizer.count(file).totals] == [0, 0]
    assert [row["label"] for row in printed(capsys, "discover", wildlife, file, "--format", "csv")] == ["person"]


def simulated(rng, checks):
    """Visits of three species in one to four bursts of three frames. The model errs on whole visits."""
    kinds = rng.choice(4, 150, p=[0.3, 0.1, 0.05, 0.55])
    said = np.where(rng.random(150) < 0.15, rng.choice(4, 150), kinds)
    visit = np.repeat(np.arange(150), rng.integers(1, 5, 150))
    burst = np.repeat(np.arange(len(visit)), 3)
    truth, guess = kinds[visit][burst], said[visit][burst]
    seconds = 10_000 * visit[burst] + np.arange(len(burst))
    lots = rng.integers(2**56, size=len(burst))
    listed = np.isin(burst_lots(lots, burst), np.unique(burst_lots(lots, burst))[:checks])
    paths = pa.array(map(str, range(len(burst))))
    survey = Survey(
        labels=["deer", "fox", "hare", "empty", "new"],
        samples=[Sample("north")],
        sample=0 * burst,
        paths=paths,
        boxes=pa.array([""] * len(burst)),
        lots=lots,
        beliefs=Beliefs.of(0.99 * np.eye(5)[guess] + 0.002),
        truth=np.where(listed, truth, -1),
        taught=listed & False,
        listed=listed,
        unreadable={},
        bursts=burst,
    )
    times = [(MAY + timedelta(seconds=int(second))).isoformat() for second in seconds]
    columns = {"path": paths, "time": times, "burst": burst.astype(str), "p_novel": 0.0 * burst}
    table = pa.table([columns.get(f.name, pa.nulls(len(burst), f.type)) for f in BULK_SCHEMA], BULK_SCHEMA)
    return Frames.of(table, survey, 0 * burst, listed & False, set()), kinds, truth


def test_the_intervals_hold_for_visits_and_for_frames_that_are_drawn_in_bursts():
    held = []
    for seed in range(100):
        frames, kinds, truth = simulated(np.random.default_rng(seed), 60)
        survey = frames.survey
        rows = count_visits(frames, 30).counts[:3]
        low, high = estimate(survey.beliefs, survey.truth, survey.listed, np.eye(5), bursts=survey.bursts).interval()
        held += [
            (r.low <= (kinds == k).sum() <= r.high, low[k] <= (truth == k).sum() <= high[k]) for k, r in enumerate(rows)
        ]
        assert rows[0].checks == 60 and 0 < rows[0].low <= rows[0].visits < rows[0].high < 150
    assert (np.mean(held, 0) >= 0.94).all()
    assert count_visits(simulated(np.random.default_rng(0), 9)[0], 30).counts[0].low is None


def test_long_bursts_are_drawn_no_more_often_than_short_ones():
    sizes = np.tile([2, 30], 2000)
    bursts = np.repeat(np.arange(4000), sizes)
    places = burst_lots(np.random.default_rng(0).integers(2**56, size=len(bursts)), bursts)[sizes.cumsum() - 1]
    assert (sizes[places.argsort()[:1000]] == 30).mean() == pytest.approx(0.5, abs=0.05)
