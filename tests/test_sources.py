import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import encoded, picture, write_classes

from pipeline import PcocError
from pipeline.images.decoding import decode
from pipeline.locations import Location
from pipeline.sources import glyphs
from pipeline.sources.dispatch import open_source
from pipeline.sources.folders import Naming
from pipeline.sources.listing import list_labelled
from pipeline.sources.settings import SPLITS, ReadingSettings, SourceSettings
from pipeline.store.ingest import ingest

KINDS = {"train": {"ant": 0, "bée": 1}, "val": {"cat": 2}, "test": {"dog": 3}}
EXPECTED = {s: {name: {picture(k, n).tobytes() for n in range(3)} for name, k in KINDS[s].items()} for s in SPLITS}


def rows(split):
    return [(name, picture(kind, n)) for n in range(3) for name, kind in KINDS[split].items()]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def stored(source, target=None, **settings):
    settings = SourceSettings(**settings)
    return ingest(
        open_source(str(source), settings, Naming()), Location.of(target or source.parent / "store"), settings
    )


def contents(store):
    found = {}
    for split in SPLITS:
        classes = store.classes(split)
        found[split] = {name: set() for name in classes.names}
        for row, image in store.read(split, classes.rows()):
            found[split][classes.names[classes.labels()[row]]].add(decode(image).tobytes())
    return found


def test_split_folders_in_any_case_with_clutter(source):
    for folder, split in {"Train": "train", "VALID": "val", "test": "test"}.items():
        write_classes(source / "unzipped" / folder, KINDS[split], 3)
    inside = source / "unzipped" / "Train"
    (inside / "ant" / "0.png").rename(inside / "ant" / "0.JPG")
    (inside / "bée").rename(inside / "be\u0301e")
    (inside / "ant" / "loop").symlink_to(inside)
    write_classes(inside, {"__MACOSX": 8, ".ipynb_checkpoints": 9}, 1)
    for name in (".DS_Store", "._1.png", "Thumbs.db"):
        (inside / "ant" / name).write_bytes(b"clutter")
    store = stored(source)
    assert contents(store) == EXPECTED
    assert store.manifest.notes == []


def test_a_class_of_trains_is_not_a_split(source):
    write_classes(source, {"train": 0, "bus": 1, "test": 2}, 2)
    assert stored(source).classes("train").names == ["bus", "test", "train"]


def test_omniglot_by_name_reads_torchvisions_layout(tmp_path, monkeypatch):
    monkeypatch.setenv("PCOC_HOME", str(tmp_path))
    root = tmp_path / "downloads" / "omniglot-py"
    write_classes(root / "images_background", {f"{a}/character{c:02}": c for a in "AB" for c in range(5)}, 2)
    write_classes(root / "images_evaluation", {"C/character00": 20, "C/character01": 21}, 2)
    store = stored("omniglot", tmp_path / "store")
    assert store.classes("test").names == ["C/character00", "C/character01"]
    assert (len(store.classes("train")), len(store.classes("val"))) == (7, 3)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("filename,label\n", "{file},{label}\n"),
        ("class_name,image_name\n", "{label},{file}\n"),
        ("\ufeffMy images, 2026\r\n\r\nFile Name;LABEL;note\r\n", '"{file}"; {label} ;"a;b"\r\n;;\r\n'),
        ("filename\tlabel\r", "{file}\t{label}\r"),
    ],
)
def test_csv_lists(source, header, line):
    (source / "images").mkdir()
    for split in SPLITS:
        lines = []
        for i, (label, image) in enumerate(rows(split)):
            image.save(source / "images" / f"{split}{i}.png")
            lines.append(line.format(file=f"{split}{i}.png", label=label))
        (source / f"{split}.csv").write_bytes((header + "".join(lines)).encode())
    assert contents(stored(source)) == EXPECTED


def test_labels_that_differ_by_a_slip_are_named(source):
    write_classes(source, {"images": 0}, 3)
    (source / "list.csv").write_text("filename,label\n0.png,ant\n1.png,Ant.\n2.png,bee\n")
    assert "kept apart: 'Ant.' and 'ant'." in stored(source).manifest.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,ant\n", "no header"),
        (b"filename,label\na.png,ant,bee\n", "line 2: more cells"),
        (b'filename,label\na.png,"ant\nb.png,bee\n', "quotation"),
        (b"filename,label\na.png,b\xe9e\n", "not UTF-8"),
        (b"filename,label\na.png,ant\n", "--images"),
    ],
)
def test_faulty_lists_name_the_cause(source, content, message):
    (source / "train.csv").write_bytes(content)
    with pytest.raises(PcocError, match=message):
        stored(source)


@pytest.mark.parametrize(
    ("image", "label", "numbers"), [("image", "label", False), ("img", "fine_label", True), ("a", "b", True)]
)
def test_hugging_face_parquet(source, image, label, numbers):
    names = ["dog", "cat", "bée", "ant"]
    metadata = {"huggingface": json.dumps({"info": {"features": {label: {"names": names, "_type": "ClassLabel"}}}})}
    for split, file in zip(SPLITS, ("train-00000-of-00001", "validation-00000-of-00001", "test"), strict=True):
        listed = [*rows(split), (None, picture(9, 0))]
        labels = [(names.index(name) if name else -1) if numbers else name for name, _ in listed]
        table = pa.table(
            {image: [{"bytes": encoded(i), "path": None} for _, i in listed], label: labels}, metadata=metadata
        )
        pq.write_table(table, source / f"{file}.parquet", row_group_size=2)
    store = stored(source, **({"image_column": "a", "label_column": "b"} if image == "a" else {}))
    assert contents(store) == EXPECTED
    assert store.manifest.notes == ["Left out 3 images that have no label."]


@pytest.mark.parametrize(("protocol", "bgr"), [(2, False), (4, True), (5, False)])
def test_mini_imagenet_cache(source, protocol, bgr):
    for split in SPLITS:
        images = np.stack([np.asarray(image)[..., :: -1 if bgr else 1] for _, image in rows(split)])
        classes = {name.encode(): [i for i, row in enumerate(rows(split)) if row[0] == name] for name in KINDS[split]}
        content = pickle.dumps({b"image_data": images, "class_dict": classes}, protocol)
        (source / f"mini-imagenet-cache-{split}.pkl").write_bytes(content)
    assert contents(stored(source, bgr=bgr)) == EXPECTED


@pytest.mark.parametrize("form", ["png", "npz"])
def test_tiered_imagenet_cache(source, form):
    for split in SPLITS:
        names, images = list(KINDS[split]), [image for _, image in rows(split)]
        labels = {"label_specific": np.array([names.index(n) for n, _ in rows(split)]), "label_specific_str": names}
        (source / f"{split}_labels.pkl").write_bytes(pickle.dumps(labels))
        if form == "png":
            buffers = [np.frombuffer(encoded(image), np.uint8)[:, None] for image in images]
            (source / f"{split}_images_png.pkl").write_bytes(pickle.dumps(buffers))
        else:
            np.savez_compressed(source / f"{split}_images.npz", images=np.stack(images))
    assert contents(stored(source)) == EXPECTED


def test_a_pickle_never_runs_code(source):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(source / "made"),)

    (source / "mini-imagenet-cache-train.pkl").write_bytes(pickle.dumps({"image_data": MakesAFolder()}))
    with pytest.raises(PcocError, match="could run code"):
        stored(source)
    assert not (source / "made").exists()


@pytest.mark.parametrize("name", ["train.parquet", "mini-imagenet-cache-train.pkl"])
def test_an_error_page_is_named(source, name):
    (source / name).write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    with pytest.raises(PcocError, match=f"{name}.*HTML page"):
        stored(source)


def test_empty_missing_and_mixed_sources(source):
    with pytest.raises(PcocError, match=re.escape(f"{source} is empty")):
        stored(source)
    with pytest.raises(PcocError, match="no file or folder .*absent"):
        stored(source / "absent")
    write_classes(source, KINDS["train"], 2)
    (source / "notes.parquet").write_bytes(b"")
    with pytest.raises(PcocError, match="--source-format"):
        stored(source)
    assert stored(source, source_format="folders").classes("train").names == ["ant", "bée"]


def test_glyphs_are_several_hundred_without_look_alikes():
    found = glyphs.characters()
    assert len(found) > 400
    for latin, twins in {"A": "\u0391\u0410", "B": "\u0392\u0412", "P": "\u03a1\u0420", "e": "\u0435"}.items():
        assert latin in found
        assert not set(twins) & set(found)


def test_real_omniglot(real_data, tmp_path):
    store = stored(real_data / "omniglot", tmp_path / "store")
    assert [len(store.classes(split)) for split in SPLITS] == [869, 95, 659]
    assert set(store.classes("test").counts) == {20}


def listed(source, **settings):
    return {(Path(i.name).name, i.label) for i in list_labelled(str(source), ReadingSettings(**settings), Naming())}


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ('filename,"size (w,h)",label,camera\n0.png,8x8,wren,c1\n1.png,8x8,robin,c1\n', ("0.png", "1.png")),
        ('"file\nname";"label"\n0.png;wren\n1.png;robin\n', ("0.png", "1.png")),
        ("image,label\n0,wren\n1,robin\n", ("0.png", "1.jpg")),
        ("image,label\nA.PNG,wren\nb.jpg,robin\n", ("a.png", "B.JPG")),
    ],
)
def test_lists_with_quoted_headers_bare_ids_and_other_letter_cases(source, text, files):
    (source / "list.csv").write_text(text)
    for name in files:
        picture(0, 0).save(source / name)
    assert listed(source) == set(zip(files, ("wren", "robin"), strict=True))


def test_a_bare_id_that_fits_two_files_is_refused(source):
    (source / "list.csv").write_text("image,label\na,wren\n")
    for name in ("a.png", "a.jpg"):
        picture(0, 0).save(source / name)
    with pytest.raises(PcocError, match="could be .*a.jpg or .*a.png"):
        listed(source)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("settings", [{}, {"label_column": "species"}])
def test_a_list_that_is_not_utf8_is_not_passed_over(source, encoding, settings):
    write_classes(source, {"day1": 0, "day2": 1}, 1)
    (source / "labels.csv").write_text("filename;species\nday1/0.png;mésange\n", encoding)
    with pytest.raises(PcocError, match="labels.csv is not UTF-8.*Save it as"):
        listed(source, **settings)
    assert listed(source, source_format="folders") == {("0.png", "day1"), ("0.png", "day2")}


def test_tables_that_are_not_used_and_images_that_are_not_listed_are_named(source, capsys):
    write_classes(source, {"wren": 0, "robin": 1}, 1)
    (source / "species.csv").write_text("filename,species\nwren/0.png,x\n")
    (source / "out.csv").write_text("path,label,p_novel\nwren/0.png,robin,0.1\n")
    assert listed(source) == {("0.png", "wren"), ("0.png", "robin")}
    said = capsys.readouterr().err
    assert "species.csv has no header" in said and "out.csv holds predictions" in said
    assert listed(source / "species.csv", label_column="species") == {("0.png", "x")}
    (source / "out.csv").unlink()
    assert listed(source, label_column="species") == {("0.png", "x")}
    assert "Left out 1 images that species.csv does not list" in capsys.readouterr().err
