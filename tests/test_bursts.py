"""Times, bursts and clips."""

import shutil
import sys
from datetime import timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests
from PIL import Image
from samples import pcoc, printed, serving, settled
from surveys import MAY, detection, frame, photo, write_camera, write_clip, write_json, write_list

from pipeline import PcocError, Recognizer
from pipeline.images.clips import MOST_FRAMES, read_frames, video_clip
from pipeline.images.decoding import decode
from pipeline.knowledge.verdicts import deciding
from pipeline.sources.listing import list_images
from pipeline.sources.settings import FindingSettings

ENTERING = [frame(kind, 50 + n, 64) for n, kind in enumerate(["empty", "empty", "deer", "empty", "empty"])]


def bursts_in(source, **settings):
    names = [entry.facts.burst for entry in list_images([str(source)], FindingSettings(**settings)).entries]
    return [name and list(dict.fromkeys(filter(None, names))).index(name) + 1 for name in names]


def test_a_time_has_a_zone_only_if_its_source_gave_one(wildlife, tmp_path, capsys):
    photo(tmp_path / "a.jpg", "deer", 50, MAY)
    photo(tmp_path / "b.jpg", "deer", 51, MAY + timedelta(hours=5), "+02:00")
    photo(tmp_path / "c.jpg", "deer", 52, "0000:00:00 00:00:00")
    times = ["2024-05-01T06:00:00", "2024-05-01T11:00:00+02:00", ""]
    rows = printed(capsys, "predict", wildlife, tmp_path, "--format", "csv")
    assert [row["time"] for row in rows] == times and list(rows[0])[-2:] == ["p_nearest", "time"]
    assert [one.time or "" for one in Recognizer.load(wildlife).predict(sorted(tmp_path.iterdir()))] == times
    listed = write_list(tmp_path / "list.csv", "File,Date,Time", "a.jpg,2023-01-02,03:04:05", "b.jpg,2023-01-02,")
    rows = printed(capsys, "predict", wildlife, listed, "--format", "csv")
    assert [row["time"] for row in rows] == ["2023-01-02T03:04:05", times[1]]
    assert "time" not in printed(capsys, "predict", wildlife, tmp_path / "c.jpg", "--format", "csv")[0]


def test_a_burst_is_of_one_camera_within_seconds_or_of_one_sequence(tmp_path):
    for camera in ("north", "south"):
        write_camera(tmp_path / camera, {0: "deer deer", 1: "deer", 50: "fox fox"})
    assert bursts_in(tmp_path) == [1, 1, None, 2, 2, 3, 3, None, 4, 4]
    assert set(bursts_in(tmp_path, bursts=False)) == {None}
    rows = [f"{camera}/IMG_000{n}.jpg,7" for camera in ("north", "south") for n in (0, 4)]
    assert bursts_in(write_list(tmp_path / "list.csv", "path,seq_id", *rows)) == [1, 1, 2, 2]


def test_a_stream_of_objects_has_no_bursts_and_a_lingering_animal_has(tmp_path):
    pauses = np.random.default_rng(0).exponential(5, 60).cumsum().round()
    for n, second in enumerate(pauses):
        photo(tmp_path / "line" / f"{n:03}.jpg", "deer", n, MAY + timedelta(seconds=second))
    assert set(bursts_in(tmp_path / "line")) == {None}
    write_camera(tmp_path / "trap", {0: "deer " * 70, 100: "fox fox", 200: "fox fox"})
    assert bursts_in(tmp_path / "trap") == [1] * 60 + [2] * 10 + [3, 3, 4, 4]
    objects = [f"trap/IMG_000{n}.jpg\to{n}\t20240501\t060000" for n in range(3)]
    write_list(tmp_path / "ecotaxa_a.tsv", "img_file_name\tobject_id\tobject_date\tobject_time", *objects)
    assert set(bursts_in(tmp_path / "ecotaxa_a.tsv")) == {None}


@pytest.mark.parametrize(
    ("labels", "sure", "speaker"),
    [
        ([2, 2, 0, 2], [1, 1, 0.5, 1], 2),  # An animal beats empty frames,
        ([2, 3, 2], [1, 0.6, 1], 1),  # and so does a new one.
        ([0, 1, 1], [0.99, 0.6, 0.7], 2),  # Among animals, most frames win.
        ([3, 3, 0], [0.9, 0.8, 0.6], 0),  # So they do between a new one and a guess,
        ([3, 3, 0], [0.9, 0.8, 0.9], 2),  # but not against a sure one.
        ([2, 2], [0.7, 0.9], 1),
    ],
)
def test_the_frame_that_speaks_for_a_burst(labels, sure, speaker):
    empty = np.array([False, False, True, False])
    bursts = np.array([*[7] * len(labels), -1])
    found = deciding(bursts, np.array([*labels, 1]), np.array([*sure, 1]), empty, new=3)
    assert found.tolist() == [*[speaker] * len(labels), len(labels)]


def test_a_burst_has_one_verdict_and_its_frames_keep_their_own(wildlife, tmp_path, capsys):
    bursts = {10 * n: "empty deer empty" for n in range(12)} | {500: "fox"}  # They run across batches.
    files = write_camera(tmp_path / "north", bursts)
    expected = [(label, str(n + 1), "deer") for n in range(12) for label in ("empty", "deer", "empty")]
    expected.append(("fox", "", "fox"))
    pcoc("predict-bulk", wildlife, tmp_path / "north", "--out", tmp_path / "bulk", "--no-ray", "--embeddings")
    for command, source in (("predict", "north"), ("discover", "north"), ("discover", "bulk")):
        rows = printed(capsys, command, wildlife, tmp_path / source, "--format", "csv", "--report", tmp_path / "r.html")
        assert [(row["label"], row["burst"], row["burst_label"]) for row in rows] == expected
        page = (tmp_path / "r.html").read_text()
        assert page.count("<figure") == 37 and page.count("alone: empty") == 24 and "<h2>empty" not in page
    found = Recognizer.load(wildlife).predict(files)
    assert [(one.label, str(one.burst or ""), one.burst_label) for one in found] == expected


def test_a_bursts_frames_are_left_out_together(trained, tmp_path):
    files = write_camera(tmp_path / "deer", {0: "deer deer deer", 9: "deer deer deer"})
    files += write_camera(tmp_path / "fox", {20: "fox fox fox", 29: "fox"})
    pcoc("teach", trained, tmp_path, "--out", tmp_path / "r")
    in_python = Recognizer.load(trained / "model")
    in_python.teach(files, [file.parent.name for file in files])
    for recognizer in (Recognizer.load(tmp_path / "r"), in_python):
        examples, support = recognizer.knowledge.as_tensors.sampled
        minutes = [example.time[:16] for example in examples]
        assert len(set(zip(minutes, support.units.tolist(), strict=True))) == len(support.units.unique()) == 4


@pytest.mark.parametrize("name", ["a.mp4", "a.AVI", "a.mov", "a.gif", "a.webp", "a.png"])
def test_a_clip_whose_animal_enters_in_its_third_frame(wildlife, tmp_path, name, capsys):
    file = tmp_path / name
    if file.suffix in (".gif", ".webp", ".png"):
        ENTERING[0].save(file, save_all=True, append_images=ENTERING[1:], duration=500, lossless=True)
    else:
        write_clip(file, ENTERING, codec="mjpeg" if name == "a.AVI" else "mpeg4")
    rows = printed(capsys, "predict", wildlife, tmp_path, "--format", "csv")
    assert [(row["frame"], row["nearest"]) for row in rows][1:4] == [("1", "empty"), ("2", "deer"), ("3", "empty")]
    assert [row["burst_label"] for row in rows] == ["deer"] * 5
    (found,) = Recognizer.load(wildlife).predict(file)
    assert (found.label, found.frame) == ("deer", 2)


def test_a_clip_is_counted_sorted_and_predicted_in_bulk(wildlife, tmp_path, capsys):
    write_clip(tmp_path / "survey/north/a.mp4", ENTERING, created="2024-05-01T06:00:00")
    photo(tmp_path / "survey/south/a.jpg", "fox", 50, MAY)
    pcoc("predict-bulk", wildlife, tmp_path / "survey", "--out", tmp_path / "bulk", "--no-ray")
    assert pq.read_table(tmp_path / "bulk")["frame"].to_pylist() == [0, 1, 2, 3, 4, None]
    for source in ("survey", "bulk"):
        visit, _ = Recognizer.load(wildlife).visits(tmp_path / source)
        assert (visit.species, visit.start, visit.end) == ("deer", "2024-05-01T06:00:00", "2024-05-01T06:00:02")
    pcoc("discover", wildlife, tmp_path / "survey", "--sort-into", tmp_path / "sorted")
    found = sorted(str(file.relative_to(tmp_path / "sorted")) for file in (tmp_path / "sorted").glob("*/*"))
    assert found == ["deer/north_a.mp4", "fox/south_a.jpg"]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.mkv", "mpeg4")])
def test_a_long_clip_is_sampled_from_end_to_end_and_a_frame_is_found_again(tmp_path, name, codec):
    shades = [Image.new("RGB", (16, 16), (n // 100,) * 3) for n in range(0, 24000, 100)]
    file = write_clip(tmp_path / name, [shade for shade in shades for _ in range(100)], 25, codec)
    numbers = video_clip(file).sampled
    assert len(numbers) == MOST_FRAMES and (numbers[0], numbers[-1]) == (0, 23999)
    frames = list(read_frames(file, numbers))
    assert [decode(one).getpixel((0, 0))[0] for one in frames] == pytest.approx([n // 100 for n in numbers], abs=3)
    assert next(read_frames(file, [numbers[40]])) == frames[40]


def test_damaged_clips_are_named_and_what_can_be_read_is(wildlife, tmp_path, capsys, monkeypatch):
    whole = write_clip(tmp_path / "north/cut.avi", ENTERING * 8, codec="mjpeg").read_bytes()
    (tmp_path / "north/cut.avi").write_bytes(whole[: len(whole) // 2])
    write_list(tmp_path / "north/list.mp4", "ffconcat version 1.0", "file cut.avi")
    rows = printed(capsys, "predict", wildlife, tmp_path, "--format", "csv")
    assert 3 < len(rows) < 20 and {row["path"] for row in rows} == {str(tmp_path / "north/cut.avi")}
    assert printed.said.count("cut.avi: a") == 1 and "list.mp4: a clip that is damaged" in printed.said
    with pytest.raises(PcocError, match="cut.avi"):
        Recognizer.load(wildlife).predict(tmp_path / "north/cut.avi")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(PcocError, match=r"pcoc\[video\]"):
        Recognizer.load(wildlife).predict(tmp_path / "north/cut.avi")


def test_a_detectors_boxes_in_a_clip_are_cut_from_their_frames(wildlife, tmp_path, capsys):
    write_clip(tmp_path / "a.mp4", ENTERING)
    file = write_json(tmp_path / "md.json", {"images": [{"file": "a.mp4", "detections": [detection(frame_number=2)]}]})
    (row,) = printed(capsys, "predict", wildlife, file, "--format", "csv")
    assert (row["label"], row["frame"], row["box"]) == ("deer", "2", "0 0 64 64")


def test_a_taught_clip_does_not_teach_its_empty_frames_and_is_found_again(wildlife, tmp_path, capsys):
    folder = shutil.copytree(wildlife, tmp_path / "r")
    write_clip(tmp_path / "clips/deer/a.mp4", ENTERING[2:])
    pcoc("teach", folder, tmp_path / "clips", "--no-copies")
    assert "Left out 2 frames that look empty" in capsys.readouterr().err
    pcoc("switch", folder, "+turns")
    assert [e.frame for e in Recognizer.load(folder).examples("deer") if e.burst] == [0]


def test_the_page_and_the_service_keep_a_burst_together(wildlife, tmp_path):
    folder = shutil.copytree(wildlife, tmp_path / "r")
    write_camera(tmp_path / "inbox/north", {10 * n: "deer empty deer" for n in range(6)})
    clip = write_clip(tmp_path / "a.mp4", ENTERING).read_bytes()
    with serving(folder, tmp_path / "inbox", draw=2) as url:
        review = settled(url)
        views = {i: requests.get(f"{url}/images/{i}").json() for card in review["cards"] for i in card["ids"]}
        deer = next(card["ids"] for card in review["cards"] if card["label"] == "deer")
        minutes = [views[image]["time"][:16] for image in deer]
        assert minutes[::2] == minutes[1::2] and len(set(minutes)) == 6
        assert all(len(view["burst"]) == 3 for view in views.values())
        drawn = Recognizer.load(folder).draw(tmp_path / "inbox", 2)
        assert [views[image]["name"] for image in review["check"]["ids"]] == [row["path"][-12:] for row in drawn]
        (answer,) = requests.post(f"{url}/predict", files={"images": ("a.mp4", clip)}).json()
        assert (answer["label"], answer["frame"]) == ("deer", 2)
        assert requests.post(f"{url}/teach", {"label": "deer"}, files={"images": ("a.mp4", clip)}).json()["taught"] == 1
