"""Whatever lies in a source and could be labels, boxes or images is read, or is named in a refusal or a note."""

import json
import zipfile

import pytest
from PIL import Image, ImageDraw
from samples import encoded, picture, write_classes
from surveys import detection, write_json, write_list

from pipeline import PcocError
from pipeline.knowledge.catalogue import Catalogue
from pipeline.sources import annotations, tables
from pipeline.sources.dates import Dates
from pipeline.sources.folders import Naming
from pipeline.sources.listing import list_images, list_labelled
from pipeline.sources.parents import listed_parents
from pipeline.sources.sample_lists import listed_samples
from pipeline.sources.samples import sample_of, without_images
from pipeline.sources.settings import FindingSettings, ReadingSettings

NAMES = ["deer", "fox"]
BOX = (10, 8, 30, 24)  # Of a picture of 40 x 32.


def scene(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(0, 0).resize((40, 32)).save(path)


def taught(source, known=(), **settings):
    listing = list_labelled(str(source), ReadingSettings(**settings), Naming(1, known=known))
    return [(item.label, item.box) for item in listing]


def judged(source, **settings):
    return [item.box for item in list_images([str(source)], FindingSettings(**settings))]


def coco(annotations, **image):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", **image}],
        "categories": [{"id": k, "name": name} for k, name in enumerate(NAMES)],
        "annotations": [{"image_id": 1, "category_id": 1, **one} for one in annotations],
    }


def as_coco(folder):
    for split in ("train", "valid"):
        scene(folder / split / "a.jpg")
        write_json(folder / split / "_annotations.coco.json", coco([{"bbox": [10, 8, 20, 16]}]))


def as_coco_itself(folder):
    for split in ("train2017", "val2017"):
        scene(folder / split / "a.jpg")
        write_json(folder / "annotations" / f"instances_{split}.json", coco([{"bbox": [10, 8, 20, 16]}]))


def as_yolo(folder, line="1 0.5 0.5 0.5 0.5", names="names: [deer, fox]"):
    for split in ("train", "valid"):
        scene(folder / split / "images" / "a.jpg")
        write_list(folder / split / "labels" / "a.txt", line)
    write_list(folder / "data.yaml", names)


def as_yolo_outlines(folder):
    as_yolo(folder, "1 0.25 0.25 0.75 0.25 0.5 0.75", "names:\n  0: deer\n  1: fox")


def as_darknet(folder):
    for name in "ab":
        scene(folder / "day" / f"{name}.jpg")
        write_list(folder / "day" / f"{name}.txt", "1 0.5 0.5 0.5 0.5 7")
    write_list(folder / "classes.txt", *NAMES)


def as_metadata(folder):
    for split in ("train", "test"):
        scene(folder / split / "a.jpg")
        objects = {"bbox": [[10, 8, 20, 16]], "category": ["fox"]}
        write_json(folder / split / "metadata.jsonl", {"file_name": "a.jpg", "objects": objects})


def as_label_studio(folder):
    value = {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0, "rectanglelabels": ["fox"]}
    work = [{"result": [{"from_name": "label", "value": value}]}]
    for name in "ab":
        scene(folder / "images" / f"{name}.jpg")
    write_json(
        folder / "all.json", [{"data": {"image": f"s3://lab/upload/1/{n}.jpg"}, "annotations": work} for n in "ab"]
    )


@pytest.mark.parametrize(
    "write", [as_coco, as_coco_itself, as_yolo, as_yolo_outlines, as_darknet, as_metadata, as_label_studio]
)
def test_the_top_folder_of_an_export_gives_its_labels(tmp_path, write):
    write(tmp_path)
    assert taught(tmp_path) == [("fox", BOX)] * 2


def test_folders_that_name_no_class_are_refused_unless_asked_for(tmp_path):
    for split in ("train", "valid"):
        scene(tmp_path / split / "a.jpg")
    write_list(tmp_path / "labels.txt", "train/a.jpg fox")
    with pytest.raises(PcocError, match=r"name no classes, only train, valid\. Its labels may be in .*labels.txt"):
        taught(tmp_path)
    assert taught(tmp_path, source_format="folders") == [("train", None), ("valid", None)]


def test_labels_in_a_form_that_is_not_read_stop_the_folders_from_being_classes(tmp_path):
    write_classes(tmp_path, {"day1": 0, "day2": 1}, 1)
    write_list(tmp_path / "day1" / "0.xml", "<annotation><object><bndbox></bndbox></object></annotation>")
    with pytest.raises(PcocError, match="0.xml holds labels in a form"):
        taught(tmp_path)


def test_yolo_without_names_and_with_a_faulty_line_says_so(tmp_path):
    as_yolo(tmp_path, "2 0.5 0.5 0.5 0.5")
    with pytest.raises(PcocError, match="a.txt, line 1: the class 2 has no name"):
        taught(tmp_path)
    (tmp_path / "data.yaml").unlink()
    with pytest.raises(PcocError, match="no data.yaml or classes.txt"):
        taught(tmp_path)


def test_what_a_source_does_not_use_is_named(tmp_path, capsys):
    as_coco(tmp_path)
    scene(tmp_path / "train" / "unlisted.jpg")
    write_list(tmp_path / "labels.xlsx", "")
    taught(tmp_path)
    said = capsys.readouterr().err
    assert "unlisted.jpg" in said and "labels.xlsx" in said
    assert judged(tmp_path) == [None] * 3 and "_annotations.coco.json" in capsys.readouterr().err


@pytest.mark.parametrize("mask", ["ground_truth/crack/0_mask.png", "masks/0.png", "crack/0_mask.png"])
def test_masks_are_left_out_with_a_note(tmp_path, mask, capsys):
    write_classes(tmp_path, {"good": 0, "crack": 1}, 1)
    (tmp_path / mask).parent.mkdir(parents=True, exist_ok=True)
    ImageDraw.Draw(image := Image.new("L", (16, 16))).ellipse((3, 3, 9, 9), 255)
    image.save(tmp_path / mask)
    assert taught(tmp_path) == [("crack", None), ("good", None)] and len(judged(tmp_path)) == 2
    assert "Left out 1 masks" in capsys.readouterr().err


def test_photos_of_masks_are_a_class(tmp_path):
    write_classes(tmp_path, {"gloves": 0, "masks": 1}, 1)
    assert taught(tmp_path) == [("gloves", None), ("masks", None)]


@pytest.mark.parametrize(
    ("columns", "numbers"),
    [
        ("xmin;ymin;xmax;ymax", "10;8;30;24"),
        ("X1;Y1;X2;Y2", "0,25;0,25;0,75;0,75"),
        ("bbox_x;bbox_y;bbox_width;bbox_height", "10;8;20;16"),
        ("x_center;y_center;width;height", "0.5;0.5;0.5;0.5"),
        ("x;y;w;h", "10;8;20;16"),
        ("box", "10 8 30 24"),
    ],
)
def test_boxes_in_a_lists_columns(tmp_path, columns, numbers):
    scene(tmp_path / "a.jpg")
    file = write_list(tmp_path / "list.csv", f"image_path;label;{columns}", f"a.jpg;fox;{numbers}")
    assert taught(file) == [("fox", BOX)] and judged(file) == [BOX]


def test_a_box_that_could_be_either_form_is_refused(tmp_path):
    scene(tmp_path / "a.jpg")
    with pytest.raises(PcocError, match="column 'bbox'.*xmin"):
        taught(write_list(tmp_path / "list.csv", "path,label,bbox", 'a.jpg,fox,"[10, 8, 20, 16]"'))


@pytest.mark.parametrize(
    ("annotation", "box"),
    [
        ({"bbox_relative": [0.25, 0.25, 0.5, 0.5]}, BOX),
        ({"segmentation": [[10, 8, 30, 8, 20, 12], [12, 20, 14, 24, 16, 20]], "bbox": []}, BOX),
        ({"bbox": [10, 8, 20, 16], "iscrowd": None, "segmentation": []}, BOX),
        ({"bbox": [10, 8, 20, 16], "iscrowd": 1, "segmentation": {"counts": [1, 2], "size": [32, 40]}}, BOX),
        ({"bbox": []}, None),
        ({"bbox": [0, 0, 0, 0]}, None),
    ],
)
def test_the_forms_of_a_coco_annotation(tmp_path, annotation, box):
    scene(tmp_path / "a.jpg")
    assert taught(write_json(tmp_path / "c.json", coco([annotation], seq_id=float("nan")))) == [("fox", box)]


def test_a_real_crowd_is_left_out_and_a_refusal_says_why(tmp_path):
    scene(tmp_path / "a.jpg")
    crowd = {"bbox": [0, 0, 9, 9], "iscrowd": 1, "segmentation": {"counts": "x"}}
    boxes = [{"bbox": [n, 8, 20, 16]} for n in range(5)]
    assert len(taught(write_json(tmp_path / "c.json", coco([*boxes, crowd])))) == 5
    with pytest.raises(PcocError, match="no labelled images.*1 boxes of crowds"):
        taught(write_json(tmp_path / "c.json", coco([{"bbox": [0, 0, 9, 9], "iscrowd": 1}])))


def test_coco_with_no_annotations_and_a_frame_with_two_species_are_one_image_each(tmp_path):
    scene(tmp_path / "a.jpg")
    assert judged(write_json(tmp_path / "c.json", {"images": coco([])["images"]})) == [None]
    both = write_json(tmp_path / "c.json", coco([{"category_id": 0}, {"category_id": 1}]))
    assert judged(both) == [None]
    with pytest.raises(PcocError, match="several labels and no boxes: a.jpg"):
        taught(both)


def test_a_classifiers_guesses_are_taught_only_when_asked(tmp_path):
    guesses = [("0", 0.97), ("1", 0.04), ("2", 0.99)]
    images = [{"file": f"{n}.jpg", "detections": [detection(classifications=[guesses[n]])]} for n in range(3)]
    species = dict(zip("012", [*NAMES, "no cv result"], strict=True))
    found = {"images": images, "detection_categories": {"1": "animal"}, "classification_categories": species}
    for n in range(3):
        scene(tmp_path / "north" / f"{n}.jpg")
    file = write_json(tmp_path / "north" / "found.json", found)
    for source in (file, tmp_path):
        with pytest.raises(PcocError, match="2 labels in .*found.json are a model's guesses.*--guesses"):
            taught(source)
    assert taught(file, guesses=0.9) == [("deer", (0, 0, 40, 32))]


@pytest.mark.parametrize(("detector", "boxes"), [("md_v4.1.0.pb", 1), ("md_v5a.0.0.pt", 2)])
def test_each_megadetector_has_its_own_threshold(tmp_path, detector, boxes):
    scene(tmp_path / "a.jpg")
    found = [detection(conf=0.85), {**detection(conf=0.3), "bbox": [0, 0, 0.5, 0.5]}]
    content = {"info": {"detector": detector}, "images": [{"file": "a.jpg", "detections": found}]}
    assert len(judged(write_json(tmp_path / "md.json", content))) == boxes


@pytest.mark.parametrize(
    "entry",
    [
        {"detections": [detection()], "prediction": "id;mammalia;;;;;red fox", "prediction_score": 0.95},
        {"detections": [detection(processed_classification={"class": "id;;;;;;red fox", "score": 0.95})]},
        {"detections": [detection("0", 1, processed_classification={"class": "red fox", "score": 0.95}), detection()]},
    ],
)
def test_speciesnets_results(tmp_path, entry):
    scene(tmp_path / "a.jpg")
    file = write_json(tmp_path / "p.json", {"predictions": [{"filepath": "a.jpg", **entry}]})
    assert judged(file) == [(0, 0, 40, 32)] and taught(file, guesses=0.9) == [("red fox", (0, 0, 40, 32))]


@pytest.mark.parametrize("name", ["ecotaxa_s1.tsv", "ecotaxa_s1.txt"])
def test_an_ecotaxa_export_in_latin_1_is_named_and_then_read(tmp_path, name):
    table = "img_file_name\tobject_annotation_status\tobject_annotation_category\ns1/a.png\tvalidated\tcopépode\n"
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr(name, table.encode("latin-1"))
        archive.writestr("s1/a.png", encoded(picture(0, 0)))
    with pytest.raises(PcocError, match=f"^{tmp_path}/export.zip/{name} is not UTF-8.*--encoding latin-1"):
        taught(tmp_path / "export.zip")
    assert taught(tmp_path / "export.zip", encoding="latin-1") == [("copépode", None)]


def test_na_is_an_empty_cell_and_a_total_is_no_row(tmp_path, capsys):
    for name in "ab":
        scene(tmp_path / f"{name}.jpg")
    file = write_list(tmp_path / "list.csv", "filename,label,volume", "a.jpg,wren,NA", "b.jpg,NA,2", "Total,,2")
    assert taught(file) == [("wren", None)] and len(list_images([str(file)], strict=True)) == 2
    assert "2 cells with NA were read as empty" in capsys.readouterr().err
    assert taught(file, known={"NA"}) == [("wren", None), ("NA", None)]
    samples, notes = listed_samples(write_list(tmp_path / "s.csv", "sample,volume", "s1,NA", "s2,0.25", "TOTAL,0.25"))
    assert {name: sample.volume for name, sample in samples.items()} == {"s1": None, "s2": 0.25} and len(notes) == 2
    assert listed_parents(write_list(tmp_path / "p.csv", "class,parent", "bird,NA")) == {"bird": None}


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("2024:06:02 15:04:05", "2024-06-02T15:04:05"),
        ("2024/6/2 3:04 PM", "2024-06-02T15:04:00"),
        ("2024-06-02T15:04:05.250+02:00", "2024-06-02T15:04:05+02:00"),
        ("2024-06-02 15:04:05 UTC", "2024-06-02T15:04:05+00:00"),
        ("20240602 90405", "2024-06-02T09:04:05"),
        ("02.06.2024 00:04", "2024-06-02T00:04:00"),
        ("02-Jun-2024 12:04:05 am", "2024-06-02T00:04:05"),
        ("June 2, 2024", "2024-06-02"),
        ("13/06/2024", "2024-06-13"),
    ],
)
def test_the_spellings_of_a_time(cell, meant):
    assert Dates().read(cell, "") == meant


@pytest.mark.parametrize("cell", ["1200.5", "1200,5", "1,200.5", "1.200,5", "1\xa0200,5", "1'200.5"])
def test_the_spellings_of_a_number(cell):
    assert tables.as_number(cell, "") == 1200.5 == -tables.as_number(f"−{cell}", "")


def test_day_and_month_are_told_by_the_rest_of_their_column_and_never_guessed():
    assert Dates(lambda: ["13/06/2024 10:00"]).read("02/06/2024", "") == "2024-06-02"
    assert Dates(lambda: ["06/13/2024"]).read("02/06/2024", "") == "2024-02-06"
    for others in ([], ["13/06/2024", "06/13/2024"]):
        with pytest.raises(PcocError, match="line 2: write the date '02/06/2024' with its year first"):
            Dates(others.copy).read("02/06/2024", "line 2")


def test_folders_by_year_month_and_day_are_a_sample_a_day(tmp_path):
    for day in ("2024/05/01", "2024/05/02"):
        scene(tmp_path / day / "a.jpg")
    (tmp_path / "2024/06/01").mkdir(parents=True)
    for root in (tmp_path, tmp_path / "2024", tmp_path / "2024/05"):
        assert sample_of(str(tmp_path / "2024/05/02/a.jpg"), str(root)) == "2024-05-02"
    assert without_images(str(tmp_path), FindingSettings()) == {"2024-06-01": 0}
    assert sample_of(str(tmp_path / "north/2024/05/02/a.jpg"), str(tmp_path)) == "north"


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    chain = {f"{n + 1}": f"{n}" for n in range(2000)}
    with pytest.raises(PcocError, match="limit of 100 levels"):
        Catalogue().with_parents(chain)
    monkeypatch.setattr(annotations, "MAX_BYTES", 10)
    monkeypatch.setattr(tables, "MAX_LINES", 2)
    with pytest.raises(PcocError, match="over the limit"):
        judged(write_json(tmp_path / "c.json", coco([])))
    with pytest.raises(PcocError, match="limit of 2 lines"):
        judged(write_list(tmp_path / "list.csv", "path", "a.jpg", "b.jpg"))


@pytest.mark.parametrize(
    "content",
    ["[" * 10**5, "{", "[1]", '{"images": 3, "annotations": [1]}', json.dumps(coco([{"bbox": [1]}]))],
    ids=range(5),
)
def test_faulty_json_is_refused_by_name(tmp_path, content):
    with pytest.raises(PcocError, match="c.json"):
        judged(write_list(tmp_path / "c.json", content))
