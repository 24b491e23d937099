"""Camtrap DP, as a source and as an output."""

import csv
import json
import shutil

import pytest
from samples import pcoc, printed
from surveys import detection, photo, write_camera, write_json, write_list

from pipeline import PcocError, Recognizer

PROJECT = [
    "title: Oak wood",
    "contributors: [{title: Forest Office}]",
    "samplingDesign: targeted",
    "captureMethod: activityDetection",
    "individualAnimals: false",
    "species: {deer: Capreolus capreolus}",
]
PLACES = ["north,51.5,-0.25,2024-04-30,2024-05-20", "south,51.25,-0.5,2024-04-30 12:00,2024-05-10 12:00"]


def records(file):
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.fixture
def exporting(wildlife, tmp_path):
    """A detector's file of a deer, a fox that a person checked, a walker and an empty frame."""
    files = write_camera(tmp_path / "survey/north", {0: "deer deer", 90: "fox", 200: "hare"})
    files += write_camera(tmp_path / "survey/south", {0: "empty"})
    boxes = [[detection()]] * 3 + [[detection("2")], []]
    images = [{"file": f"{f.parent.name}/{f.name}", "detections": own} for f, own in zip(files, boxes, strict=True)]
    source = write_json(tmp_path / "survey/md.json", {"images": images})
    checked = write_list(tmp_path / "check.csv", "path,label,box", f"{files[2]},fox,0 0 16 16")

    def export(project=(*PROJECT, "timeZone: +01:00"), places=PLACES):
        flags = ["--project", write_list(tmp_path / "project.yaml", *project), "--checked", checked]
        flags += ["--samples", write_list(tmp_path / "cameras.csv", "camera,lat,lon,start,end", *places)]
        pcoc("count", wildlife, source, "--events", 30, "--camtrap-dp", tmp_path / "package", *flags)
        return tmp_path / "package"

    return export


def test_the_package_tells_people_from_models_and_is_read_again(exporting, wildlife, tmp_path):
    package = exporting()
    names = ("observationLevel", "observationType", "scientificName", "classificationMethod")
    said = [tuple(row[name] for name in names) for row in records(package / "observations.csv")]
    deer, fox, walker = (
        ("animal", "Capreolus capreolus", "machine"),
        ("animal", "fox", "human"),
        ("human", "", "machine"),
    )
    media = (deer, deer, fox, walker, ("blank", "", "machine"))
    assert said == [*(("event", *one) for one in (deer, fox, walker)), *(("media", *one) for one in media)]
    first = records(package / "media.csv")[0]
    assert (first["timestamp"], first["filePath"]) == ("2024-05-01T06:00:00+01:00", "north/IMG_0000.jpg")
    assert records(package / "deployments.csv")[0]["longitude"] == "-0.250000"
    shutil.copytree(tmp_path / "survey", package, dirs_exist_ok=True)
    visits = Recognizer.load(wildlife).visits(package)
    assert [(one.species, one.confirmed) for one in visits] == [("deer", False), ("fox", True), ("person", False)]
    assert {row.days for row in visits.counts if row.sample == "south"} == {10}


def test_what_only_the_user_knows_is_asked_for(exporting, tmp_path):
    with pytest.raises(PcocError, match="needs the project's contributors, samplingDesign.*--project"):
        exporting(PROJECT[:1])
    with pytest.raises(PcocError, match="needs each time's zone"):
        exporting(PROJECT)
    with pytest.raises(PcocError, match="needs the latitude, longitude of south"):
        exporting(places=[PLACES[0], "south,,,2024-04-30,2024-05-10"])
    assert not (tmp_path / "package").exists()


def test_the_labels_of_an_event_are_those_of_its_media_and_only_peoples_are_taught(wildlife, tmp_path, capsys):
    tables = {
        "deployments": ["deploymentID,deploymentStart,deploymentEnd", "d,2024-05-01T00:00:00Z,2024-05-11T00:00:00Z"],
        "media": [
            "mediaID,deploymentID,timestamp,filePath",
            *(f"m{n},d,2024-05-02T1{n}:00:00+02:00,{n}.jpg" for n in range(4)),
            "web,d,2024-05-02T10:00:00+02:00,https://example.invalid/a.jpg",
        ],
        "observations": [
            "deploymentID,mediaID,eventID,eventStart,eventEnd,observationType,scientificName,classificationMethod",
            "d,,e,2024-05-02T08:00:00Z,2024-05-02T09:00:00Z,animal,Lynx lynx,human",
            "d,m2,,,,animal,deer,human",
            "d,m2,,,,animal,fox,human",
            "d,m3,,,,animal,fox,machine",
        ],
    }
    for name, lines in tables.items():
        write_list(tmp_path / "dp" / f"{name}.csv", *lines)
    write_json(tmp_path / "dp/datapackage.json", {"resources": [{"name": n, "path": f"{n}.csv"} for n in tables]})
    for n, kind in enumerate(["lynx", "lynx", "deer", "hare"]):
        photo(tmp_path / "dp" / f"{n}.jpg", kind, 50 + n)
    recognizer = Recognizer.load(wildlife)
    found = [(one.species, len(one.files), one.confirmed) for one in recognizer.visits(tmp_path / "dp")]
    assert found == [("Lynx lynx", 2, True), ("deer", 1, True), ("fox", 1, True), ("hare", 1, False)]
    assert [(row.images, row.unreadable) for row in recognizer.count(tmp_path / "dp").totals] == [(4, 1)]
    pcoc("teach", wildlife, tmp_path / "dp", "--out", tmp_path / "r")
    assert [e.label for e in Recognizer.load(tmp_path / "r").examples() if e.time] == ["Lynx lynx"] * 2


def assert_valid(package, standard):
    import frictionless
    import jsonschema

    described = json.loads((package / "datapackage.json").read_text())
    profile = json.loads((standard / "camtrap-dp-profile.json").read_text())
    own = profile["allOf"][1]  # The rest is on the web.
    del own["properties"]["spatial"]["$ref"]
    jsonschema.Draft4Validator({**own, "$defs": profile["$defs"]}).validate(described)
    del described["profile"]
    for resource in described["resources"]:
        resource["schema"] = json.loads((standard / resource["schema"].rpartition("/")[2]).read_text())
    report = frictionless.Package(described, basepath=str(package)).validate()
    assert report.flatten(["message"]) == [] and len(report.tasks) == 3


def test_the_package_is_valid(exporting, real_data):
    assert_valid(exporting(), real_data / "camtrap-dp")


def test_the_standards_example_is_one_burst_and_one_visit(wildlife, real_data, tmp_path, capsys):
    example = real_data / "camtrap-dp" / "example"
    for source, first in ((example, "2021-04-11T20:43:09+01:00"), (example / "media", "2021-04-11T20:43:09")):
        rows = printed(capsys, "predict", wildlife, source, "--format", "csv")
        assert [row["burst"] for row in rows] == ["1"] * 10 and rows[0]["time"] == first
    with pytest.raises(PcocError, match="10 labels .* are a model's guesses"):
        pcoc("teach", wildlife, example, "--out", tmp_path / "r")
    pcoc("teach", wildlife, example, "--out", tmp_path / "r", "--guesses", 0.8)
    flags = ["--events", 30, "--format", "csv", "--camtrap-dp", tmp_path / "package"]
    rows = printed(capsys, "count", tmp_path / "r", example, *flags)
    assert [row["visits"] for row in rows if row["label"] == "Ardea"] == ["", "", "", "1"]
    assert "Left out 413 media" in printed.said
    assert_valid(tmp_path / "package", real_data / "camtrap-dp")
    assert {row["classificationMethod"] for row in records(tmp_path / "package/observations.csv")} == {"machine"}
