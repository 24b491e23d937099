"""Files as detectors, EcoTaxa, microscopes and spreadsheets write them."""

import json
import os
import shutil
import zipfile

import pyarrow.parquet as pq
import pytest
import requests
from PIL import Image, ImageDraw
from samples import encoded, pcoc, picture, printed, serving, settled, write_classes
from surveys import write_list

from pipeline import PcocError, Recognizer
from pipeline.images import decoding as images
from pipeline.sources.listing import list_images
from pipeline.sources.settings import FindingSettings


def sizes(folder):
    recognizer = Recognizer.load(folder)
    return {label: len(recognizer.examples(label)) for label in recognizer.labels}


@pytest.fixture
def scenes(tmp_path):
    """Two cameras' frames, each with an a on the left and a b on the right."""
    names = [f"cam{n % 2}/{n}.png" for n in range(4)]
    for n, name in enumerate(names):
        scene = Image.new("RGB", (80, 40))
        for left, kind in ((8, 100), (48, 101)):
            scene.paste(picture(kind, 30 + n, noise=15), (left, 12))
        (tmp_path / "frames" / name).parent.mkdir(parents=True, exist_ok=True)
        scene.save(tmp_path / "frames" / name)
    boxes = [{"image_id": n, "category_id": k, "bbox": [8 + 40 * k, 12, 16, 16]} for k in (0, 1) for n in range(4)]
    coco = {
        "images": [{"id": n, "file_name": name, "width": 80, "height": 40} for n, name in enumerate(names)],
        "annotations": [{"id": n, **box} for n, box in enumerate(boxes)],
        "categories": [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}],
    }
    found = [
        {"category": "1", "conf": conf, "bbox": [x, 0.3, 0.2, 0.4]} for x, conf in ((0.1, 0.9), (0.6, 0.8), (0, 0.01))
    ]
    detector = {
        "images": [{"file": name, "detections": found} for name in names],
        "detection_categories": {"1": "animal"},
    }
    for name, content in {"coco": coco, "detector": detector}.items():
        (tmp_path / "frames" / f"{name}.json").write_text(json.dumps(content))
    return tmp_path / "frames"


@pytest.mark.parametrize("name", ["coco.json", "detector.json"])
def test_each_box_is_one_item_everywhere_and_its_image_is_decoded_once(
    saved, scenes, name, tmp_path, capsys, monkeypatch
):
    expected, decoded, real = [("a", "8 12 24 28"), ("b", "48 12 64 28")] * 4, [], images._decode_file
    monkeypatch.setattr(images, "_decode_file", lambda *given: decoded.append(1) or real(*given))
    rows = printed(capsys, "predict", saved, scenes / name, "--format", "csv")
    assert [(row["nearest"], row["box"]) for row in rows] == expected and len(decoded) == 4
    rows = printed(capsys, "discover", saved, scenes / name, "--format", "csv", "--sort-into", tmp_path / "sorted")
    assert [(row["label"], row["box"]) for row in rows] == expected
    assert [Image.open(file).size for file in (tmp_path / "sorted" / "b").iterdir()] == [(16, 16)] * 4
    pcoc("predict-bulk", saved, scenes / name, "--out", tmp_path / "bulk", "--no-ray")
    assert [(row["nearest"], row["box"]) for row in pq.read_table(tmp_path / "bulk").to_pylist()] == expected
    drawn = printed(capsys, "count", saved, scenes / name, "--draw", 9)
    lines = [f"{row['path']},{'b' if row['box'][0] == '4' else 'a'},{row['box']}" for row in drawn]
    (tmp_path / "check.csv").write_text("\n".join(["path,label,box", *lines]))
    counts = Recognizer.load(saved).count(scenes / name, tmp_path / "check.csv")
    assert {(r.sample, r.label): r.estimate for r in counts if r.seen} == {
        (f"cam{n}", k): 2 for n in "01" for k in "ab"
    }
    with serving(saved, scenes / name) as url:
        card = next(card for card in settled(url)["cards"] if card["label"] == "b")
        assert requests.post(f"{url}/review/label", json={"ids": card["ids"], "label": "b"}).ok
        (tmp_path / "review.csv").write_bytes(requests.get(f"{url}/review/export.csv").content)
    pcoc("teach", saved, tmp_path / "review.csv")
    assert [e.box for e in Recognizer.load(saved).examples() if e.box] == [(48, 12, 64, 28)] * 4


def test_coco_teaches_and_a_box_outside_its_image_is_named(trained, scenes, tmp_path, capsys):
    coco = json.loads((scenes / "coco.json").read_text())
    coco["annotations"][0]["bbox"] = [200, 12, 16, 16]
    (scenes / "coco.json").write_text(json.dumps(coco))
    pcoc("teach", trained, scenes / "coco.json", "--out", tmp_path / "r")
    assert sizes(tmp_path / "r") == {"a": 3, "b": 4}
    assert "0.png: the box 200 12 216 28 is empty or outside its 80 x 40 pixels" in capsys.readouterr().err


def test_an_ecotaxa_export_is_taught_counted_and_written_back(saved, tmp_path, capsys):
    header = "img_file_name object_id sample_id object_date object_annotation_status object_annotation_category"
    rows = [[f"{n}.png", f"o{n}", f"net{n % 2}", f"2024050{1 + n % 2}", "predicted", "a"] for n in range(6)]
    rows[0][4:] = "validated", "b"
    rows[2][4] = "dubious"
    with zipfile.ZipFile(export := tmp_path / "export.zip", "w") as archive:
        archive.writestr("ecotaxa_export.tsv", "\n".join(map("\t".join, [header.split(), ["[t]"] * 6, *rows])))
        for n in range(6):
            archive.writestr(f"{n}.png", encoded(picture(101, 40 + n, noise=15)))
    counts = [row for row in Recognizer.load(saved).count(export) if row.label == "b"]
    assert [(r.sample, r.date, r.seen, round(r.estimate)) for r in counts] == [
        ("net0", "2024-05-01", 1, 3),
        ("net1", "2024-05-02", 0, 3),
    ]
    pcoc("teach", saved, export, "--by", "the lab")
    assert sizes(saved) == {"a": 6, "b": 7, "c": 6, "d": 6} and Recognizer.load(saved).examples()[-1].sample == "net0"
    picture(101, 43, noise=15).save(tmp_path / "3.png")
    pcoc("teach", saved, write_list(tmp_path / "own.csv", "path,label", "3.png,b"), "--by", "Zoé")
    types, *written = printed(capsys, "predict", saved, export, "--format", "ecotaxa", delimiter="\t")
    assert next(iter(types)) == "\ufeffimg_file_name" and set(types.values()) == {"[t]"}
    assert [row["object_id"] for row in written] == ["o1", "o3", "o4", "o5"] and "Left out 2 objects" in printed.said
    assert list(written[0].values()) == ["1.png", "o1", "b", "predicted", "", "", ""]
    assert list(written[1].values())[:5] == ["3.png", "o3", "b", "validated", "Zoé"]
    assert len(written[1]["object_annotation_date"]) == 8


def test_a_trimmed_banner_is_never_seen_and_the_recogniser_remembers(trained, saved, tmp_path):
    def with_banner(image, colour):
        (whole := Image.new("RGB", (16, 22), colour)).paste(image)
        return whole

    for file in shutil.copytree(tmp_path / "photos", tmp_path / "banners").rglob("*.png"):
        with_banner(Image.open(file), "red").save(file)
    pcoc("teach", trained, tmp_path / "banners", "--trim", "bottom=6", "--out", tmp_path / "trimmed")
    shutil.rmtree(tmp_path / "banners")
    for folder in (saved, tmp_path / "trimmed"):
        pcoc("switch", folder, "+turns")
    (plain,), trimmed = Recognizer.load(saved).predict(picture(101, 60)), Recognizer.load(tmp_path / "trimmed")
    assert trimmed.predict(with_banner(picture(101, 60), "blue"))[0].p_novel == pytest.approx(plain.p_novel, abs=1e-4)
    with pytest.raises(PcocError, match="keeps the trim"):
        pcoc("teach", tmp_path / "trimmed", "--trim", "top=2")


def test_pages_of_a_tiff_can_be_channels_and_are_otherwise_warned_of(trained, saved, tmp_path, capsys):
    red, *others = (image := picture(101, 60)).split()
    red.save(file := tmp_path / "cell.tif", save_all=True, append_images=others)
    pcoc("predict", saved, file)
    assert "--channels" in capsys.readouterr().err
    pcoc("teach", trained, tmp_path / "photos", "--out", tmp_path / "plain")
    by_pages, plain = Recognizer.load(trained / "model", channels=[1, 2, 3]), Recognizer.load(trained / "model")
    by_pages.teach(file, "x")
    plain.teach(image, "x")
    assert by_pages.examples()[0].features == pytest.approx(plain.examples()[0].features, abs=1e-5)


def test_folders_that_are_no_class_are_left_out_with_a_note(trained, tmp_path, capsys):
    names = ["wren", "tit", "#recycle", "no_label", "blurred 2"]
    write_classes(tmp_path / "nas", {name: 100 + k for k, name in enumerate(names)}, 2)
    pcoc("teach", trained, tmp_path / "nas", "--exclude", "Blurred*", "--out", tmp_path / "r")
    said = capsys.readouterr().err
    assert sizes(tmp_path / "r") == {"tit": 2, "wren": 2} and "#recycle" in said and "no_label" in said


@pytest.mark.parametrize("row", ["{n}.png,{site},{label}", "D:\\survey\\{site}\\{n}.png,,{label}"])
def test_a_list_finds_its_files_by_their_folder_and_from_another_machine(trained, tmp_path, row):
    write_classes(tmp_path / "all", {"north": 100, "south": 101}, 2)
    rows = [row.format(n=n, site=site, label=f"of {site}") for site in ("north", "south") for n in range(2)]
    (tmp_path / "list.csv").write_text("\n".join(["File,RelativePath,Label", *rows]))
    pcoc("teach", trained, tmp_path / "list.csv", "--images", tmp_path / "all", "--out", tmp_path / "r")
    found = [(e.label, e.source.split(os.sep)[-2]) for e in Recognizer.load(tmp_path / "r").examples()]
    assert found == [("of north", "north")] * 2 + [("of south", "south")] * 2


@pytest.mark.parametrize("row", ["D:/survey/{site}/{name},", "{name},{site}", "{site}/{name},spring"])
def test_a_list_finds_its_files_although_its_first_cameras_were_not_copied(tmp_path, row):
    write_classes(tmp_path / "all", {"south": 101}, 60)
    here = sorted((tmp_path / "all" / "south").iterdir())
    rows = [row.format(site="north", name=f"{n}.png") for n in range(2500)]
    rows += [row.format(site="south", name=file.name) for file in here]
    (tmp_path / "list.csv").write_text("\n".join(["File,Folder", *rows]))
    listing = list_images([str(tmp_path / "list.csv")], FindingSettings(images=str(tmp_path / "all")))
    assert [entry.path for entry in listing.entries if entry.path.exists()] == here


def test_a_list_finds_its_files_in_class_folders_although_its_column_folder_means_something_else(tmp_path):
    write_classes(tmp_path, {"fox": 101}, 2)
    here = sorted((tmp_path / "fox").iterdir())
    (tmp_path / "list.csv").write_text("\n".join(["File,Folder,Label", *(f"{file.name},spring,fox" for file in here)]))
    assert [entry.path for entry in list_images([str(tmp_path / "list.csv")], FindingSettings()).entries] == here


def test_white_lines_on_a_transparent_ground_are_seen(blank):
    drawings = [Image.new("RGBA", (16, 16), (255, 255, 255, 0)) for _ in range(2)]
    for n, drawing in enumerate(drawings):
        ImageDraw.Draw(drawing).line((0, 15 * n, 15, 8), "white")
    assert blank.teach(drawings, ["x", "x"]) == 2


def test_odd_file_names_and_respelled_classes_come_back_through_our_own_csv(saved, tmp_path, capsys):
    pcoc("rename", saved, "a", "007")
    (tmp_path / "inbox").mkdir()
    for n, name in enumerate([b"caf\xe9.png", b"back\\slash.png"]):
        picture(100, 40 + n, noise=10).save(tmp_path / "inbox" / os.fsdecode(name))
    capsys.readouterr()
    pcoc("predict", saved, tmp_path / "inbox", "--format", "csv")
    (tmp_path / "edited.csv").write_text(capsys.readouterr().out.replace(",007,", ",7,"))
    pcoc("teach", saved, tmp_path / "edited.csv")
    assert sizes(saved) == {"007": 8, "b": 6, "c": 6, "d": 6} and "Read '7' as '007'" in capsys.readouterr().err


def test_min_confidence_chooses_boxes_and_is_warned_of_on_a_folder(saved, scenes, tmp_path, capsys):
    for least, boxes in ((0.85, 4), (0.001, 12)):
        rows = printed(capsys, "predict", saved, scenes / "detector.json", "--format", "csv", "--min-confidence", least)
        assert len(rows) == boxes and "no effect" not in printed.said
    for command, *flags in (
        ["predict"],
        ["discover"],
        ["count"],
        ["predict-bulk", "--no-ray", "--out", tmp_path / "bulk"],
    ):
        printed(capsys, command, saved, tmp_path / "photos", "--min-confidence", 0.5, *flags)
        assert "Warning: --min-confidence has no effect" in printed.said
    printed(capsys, "predict", saved, scenes / "cam0", scenes / "detector.json", "--min-confidence", 0.5)
    assert "no effect" not in printed.said
