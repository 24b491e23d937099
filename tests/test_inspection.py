"""Finding, showing and sorting defects, on generated plates."""

import csv
import io
import json
import re
import runpy
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests
import torch
from PIL import Image, ImageDraw
from samples import ROOT, encoded, pcoc, serving, settled, wait_for

from pipeline import PcocError, Recognizer
from pipeline.inspection.bank import BANK, WORST, Bank, typical
from pipeline.inspection.lines import scales
from pipeline.inspection.threshold import Threshold
from pipeline.inspection.tiling import MAX_TILES, own_tiling

part = runpy.run_path(str(ROOT / "examples" / "make_parts.py"))["part"]


def parts(defect, count, start=0):
    return [part(1000 * len(defect) + start + n, defect)[0] for n in range(count)]


def write(folder, defect, count, start=0):
    (folder / defect).mkdir(parents=True)
    for n, image in enumerate(parts(defect, count, start)):
        image.save(folder / defect / f"{defect}-{n}.png")
    return folder


def peak(found, size):
    row, column = np.unravel_index(found.heat_map.argmax(), found.heat_map.shape)
    return (np.array([column, row]) + 0.5) * size / found.heat_map.shape[::-1]


@pytest.fixture(scope="module")
def goods_only(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("goods")
    pcoc("teach", trained, write(folder / "photos", "good", 20), "--good", "Good", "--out", folder / "r")
    shutil.rmtree(folder / "photos")
    return folder / "r"


@pytest.fixture
def plates(goods_only, tmp_path):
    return shutil.copytree(goods_only, tmp_path / "plates")


def test_good_parts_alone_find_a_defect_and_show_where_it_is(plates):
    recognizer, (image, centre) = Recognizer.load(plates), part(7, "pit")
    bad, good = recognizer.predict([image, parts("good", 1, 50)[0]])
    assert (bad.label, good.label) == (None, "good") and good.p_defect < 0.5 < bad.p_defect
    assert np.abs(peak(bad, image.size) - centre).max() < 14
    left, top, right, bottom = bad.defect_box
    assert left < centre[0] < right < left + 80 and top < centre[1] < bottom < top + 80
    assert all(sum(one.probabilities.values()) + one.p_novel == pytest.approx(1) for one in (bad, good))


def test_types_are_named_a_new_one_is_grouped_and_no_more_defects_pass(plates):
    recognizer, inbox = Recognizer.load(plates), [*parts("pit", 4, 20), *parts("stain", 6, 20), *parts("good", 3, 20)]
    before = [one.p_defect for one in recognizer.predict(inbox)]
    recognizer.teach(parts("pit", 4) + parts("scratch", 4), ["pit"] * 4 + ["scratch"] * 4)
    recognizer.calibrate()
    recognizer.save(plates)
    found = Recognizer.load(plates).discover(inbox)
    assert all(one.p_defect >= earlier - 1e-4 for one, earlier in zip(found, before, strict=True))
    assert [one.label for one in found] == ["pit"] * 4 + [None] * 6 + ["good"] * 3
    assert [sorted(group.members) for group in found.groups] == [list(range(4, 10))]


@pytest.mark.parametrize("goods", [2, 3, 8])
def test_with_few_good_parts_good_ones_pass_and_defects_do_not(blank, goods):
    blank.teach(parts("good", goods), ["good"] * goods, good="good")
    assert [one.label for one in blank.predict(parts("good", 6, 50) + parts("pit", 2))] == ["good"] * 6 + [None] * 2


def test_a_missing_hole_is_found_and_shown_where_it_belongs(plates):
    image = parts("good", 1, 50)[0]
    image.paste(image.crop((130, 245, 190, 305)), (245, 245))
    (found,) = Recognizer.load(plates).predict(image)
    left, top, right, bottom = found.defect_box
    assert found.defective and 220 < left < 275 < right and 220 < top < 275 < bottom


def test_parts_of_another_size_are_judged_at_the_scale_of_the_taught_ones(blank):
    def at(side, images):
        return [image.resize((side, side), Image.Resampling.BICUBIC) for image in images]

    blank.teach(at(640, parts("good", 7)) + at(641, parts("good", 1, 7)), ["good"] * 8, good="good")
    for side in (448, 641, 1280):
        found = blank.predict(at(side, parts("good", 2, 50) + parts("pit", 1)))
        assert [one.label for one in found] == ["good", "good", None]


def test_a_wider_view_in_the_same_pixels_is_judged_at_that_scale_too(blank):
    def cloth(seed, side):
        weave = 128 + 60 * np.sin(np.arange(side) * np.pi / 8)[:, None, None] * np.ones((side, side, 3))
        return Image.fromarray((weave + np.random.default_rng(seed).normal(0, 6, (side, side, 1))).astype(np.uint8))

    blank.teach([cloth(seed, 256) for seed in range(8)], ["good"] * 8, good="good")
    good, torn = cloth(20, 512), cloth(21, 512)
    ImageDraw.Draw(torn).rectangle((400, 100, 412, 112), "red")
    assert [one.label for one in blank.predict([good, torn])] == ["good", None]


@pytest.mark.parametrize("shots", [1, 4])
def test_while_one_type_is_named_other_types_stay_new(plates, shots):
    recognizer, inbox = Recognizer.load(plates), parts("pit", 4, 20) + parts("stain", 6, 20)
    recognizer.teach(parts("pit", shots), ["pit"] * shots)
    together = recognizer.discover(inbox)
    for found in (recognizer.predict(inbox), together):
        assert [one.label for one in found] == ["pit"] * 4 + [None] * 6
    assert together.groups and all(min(group.members) >= 4 and group.nearest == "pit" for group in together.groups)


def is_marked(jpeg, centre):
    """Whether a plate's picture is tinted red there, and not in its corner."""
    pixels = np.asarray(Image.open(jpeg).resize((320, 320)), int)
    red = pixels[..., 0] - pixels[..., 2]
    return red[centre[1], centre[0]] > 40 > red[10, 10]


def test_a_broken_part_that_is_taught_as_good_is_the_first_suspect(plates, tmp_path, capsys):
    assert not Recognizer.load(plates).audit().suspects
    image, centre = part(7, "pit")
    image.save(write(tmp_path / "more", "good", 1, 60) / "good" / "broken.png")
    pcoc("teach", plates, tmp_path / "more")
    assert re.search(r"look defective: \S+broken.png\.", capsys.readouterr().err)
    pcoc("check", plates, "--overlays", tmp_path / "where", "--format", "csv")
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert row["source"].endswith("broken.png") and is_marked(tmp_path / "where" / "broken.jpg", centre)
    with serving(plates, write(tmp_path / "line", "good", 1, 50)) as url:
        wait_for(lambda: "look defective" in str(requests.get(f"{url}/review").json()["warnings"]))
        assert requests.get(f"{url}/audit").json()["suspects"][0]["id"] == row["id"]
        assert requests.get(f"{url}/images/{row['id']}").json()["p_defect"] > 0.5
        assert is_marked(io.BytesIO(requests.get(f"{url}/images/{row['id']}.jpg?size=large").content), centre)


def test_the_good_class_never_becomes_a_defect_and_an_inspection_never_ends_without_a_word(plates, capsys):
    recognizer = Recognizer.load(plates)
    recognizer.teach(parts("pit", 2), ["pit"] * 2)
    for labels, into in ((["good"], "pit"), (["good", "pit"], "pit"), (["pit", "good"], "both")):
        with pytest.raises(PcocError, match="holds the good parts"):
            recognizer.merge(labels, into)
    recognizer.merge(["pit"], "good")
    recognizer.merge(["good"], "fine")
    assert recognizer.predictor().inspects and recognizer.labels == ["fine"] and not capsys.readouterr().err
    for end in (lambda r: r.forget("good"), lambda r: r.relabel(r.examples(), "pit")):
        end(Recognizer.load(plates))
        assert "ends the inspection" in capsys.readouterr().err


def test_the_summary_counts_each_day_and_each_type(plates, tmp_path, capsys):
    pcoc("teach", plates, write(tmp_path / "taught", "pit", 4))
    line = write(write(write(tmp_path / "line", "good", 5, 50), "pit", 2, 20), "stain", 1, 20)
    rows = [f"{file},2026-05-0{1 + file.stem.endswith('-0')}" for file in sorted(line.glob("*/*.png"))]
    (tmp_path / "line.csv").write_text("\n".join(["path,date", *rows]))
    pcoc("predict", plates, tmp_path / "line.csv", "--report", tmp_path / "r.html")
    assert "3 of 8 parts are defective. Of all parts: 25.0% pit, 12.5% of a new type." in capsys.readouterr().err
    table = (tmp_path / "r.html").read_text().split("<table>")[1].split("</table>")[0]
    assert [" ".join(re.sub("<.*?>", " ", row).split()) for row in table.split("<tr>")[1:]] == [
        "day parts passed rejected pit of a new type",
        "2026-05-01 5 4 (80.0%) 1 (20.0%) 1 (20.0%) 0 (0.0%)",
        "2026-05-02 3 1 (33.3%) 2 (66.7%) 1 (33.3%) 1 (33.3%)",
        "all 8 5 (62.5%) 3 (37.5%) 2 (25.0%) 1 (12.5%)",
    ]


def test_whole_images_are_still_embedded_for_those_who_ask(plates, tmp_path, capsys):
    line = write(tmp_path / "line", "good", 1, 50)
    pcoc("predict", plates, line, "--similar", 2, "--format", "json")
    assert len(json.loads(capsys.readouterr().out)[0]["similar"]) == 2
    pcoc("predict-bulk", plates, line, "--out", tmp_path / "bulk", "--no-ray", "--embeddings")
    (embedding,) = pq.read_table(tmp_path / "bulk")["embedding"].to_pylist()
    assert len(embedding) == Recognizer.load(plates).knowledge.model.config.width


def test_a_ten_pixel_defect_shows_at_the_very_end_of_a_long_strip(blank):
    strips = [part(seed, size=(4096, 256))[0] for seed in range(4)]
    ImageDraw.Draw(strips[-1]).rectangle((4084, 120, 4093, 129), "red")
    blank.teach(strips[:-1], ["ok"] * 3, good="ok")
    (found,) = blank.predict(strips[-1])
    assert blank.predict(part(9, size=(4096, 256))[0])[0].label == "ok"
    assert found.p_defect > 0.5 and np.abs(peak(found, (4096, 256)) - (4089, 125)).max() < 14
    assert own_tiling((4096, 256))[2:] == (16, 1) and own_tiling((16_000, 12_000)).tiles <= MAX_TILES


def test_a_trimmed_strip_is_not_inspected_but_the_heat_map_still_covers_it(trained):
    recognizer, (image, centre) = Recognizer.load(trained / "model", trim=["top=40"]), part(3, "pit")
    banners = [Image.new("RGB", (320, 360), (40 * n, 0, 0)) for n in range(6)]
    for banner, plate in zip(banners, [*parts("good", 4), image, *parts("good", 1, 50)], strict=True):
        banner.paste(plate, (0, 40))
    recognizer.teach(banners[:4], ["good"] * 4, good="good")
    found, good = recognizer.predict(banners[4:])
    assert found.defective and not good.defective
    assert np.abs(peak(found, (320, 360)) - centre - (0, 40)).max() < 14 and not found.heat_map[0].any()


def test_the_bank_follows_teaching_removal_relabelling_and_a_switch(plates, capsys):
    recognizer, (first, second) = Recognizer.load(plates), parts("pit", 2)
    alarm = recognizer.predict(second)[0].heat_map.max()
    recognizer.teach([first, second], ["good"] * 2)
    assert recognizer.predict(second)[0].label == "good"
    recognizer.remove(first)
    recognizer.relabel(second, "pit")
    assert recognizer.predict(second)[0].heat_map.max() == pytest.approx(alarm, rel=0.02)
    recognizer.rename("good", "fine")
    recognizer.save(plates)
    pcoc("switch", plates, "+turns")
    assert "20 left-out good parts" in capsys.readouterr().out
    assert [one.label for one in Recognizer.load(plates).predict([second, *parts("good", 1, 50)])] == ["pit", "fine"]


def test_the_commands_write_columns_overlays_a_report_and_a_plot(plates, tmp_path, capsys):
    line = write(write(tmp_path / "line", "good", 2, 50), "pit", 2, 50)
    pcoc("predict", plates, line, "--format", "csv", "--overlays", tmp_path / "where", "--report", tmp_path / "r.html")
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert list(rows[0]) == ["path", "label", "p_novel", "nearest", "p_nearest", "p_defect", "defect_box", "overlay"]
    assert [bool(row["overlay"]) for row in rows] == [False, False, True, True]
    assert Image.open(rows[2]["overlay"]).size == (320, 320) and "Defective" in (tmp_path / "r.html").read_text()
    pcoc("predict-bulk", plates, line, "--out", tmp_path / "bulk", "--no-ray")
    bulk = pq.read_table(tmp_path / "bulk").to_pydict()
    assert bulk["p_defect"] == pytest.approx([float(row["p_defect"]) for row in rows], abs=1e-3)
    pcoc("check", plates, line, "--plot", tmp_path / "trade.png")
    assert "escapes (defective, called good)" in capsys.readouterr().out and (tmp_path / "trade.png").exists()
    for out in ("model.onnx", "mlflow"):
        with pytest.raises(PcocError, match="cannot carry the bank"):
            pcoc("export", plates, "--out", tmp_path / out)


def test_the_service_answers_with_the_defect_and_its_cards_show_it_close(plates, tmp_path):
    with serving(plates, write(tmp_path / "line", "pit", 2, 50)) as url:
        (answer,) = requests.post(f"{url}/predict", files={"images": encoded(parts("pit", 1)[0])}).json()
        assert answer["p_defect"] > 0.5 and np.shape(answer["heat_map"]) == (72, 72) and len(answer["defect_box"]) == 4
        image = settled(url)["cards"][0]["ids"][0]
        small = np.asarray(Image.open(io.BytesIO(requests.get(f"{url}/images/{image}.jpg").content)).convert("L"))
        assert 50 < (small < 80).sum() < 120  # The pit at its own size, and none of the four holes.
        assert requests.post(f"{url}/review/label", json={"ids": [image], "label": "pit"}).ok
        assert requests.get(f"{url}/images/{settled(url)['cards'][0]['ids'][0]}").json()["p_defect"] > 0.5


def test_what_cannot_be_inspected_is_refused_and_changes_nothing(blank, plates, saved):
    with pytest.raises(PcocError, match="needs the pictures"):
        blank.teach(parts("good", 3), ["good"] * 3, good="good", thumbnails=False)
    assert not blank.labels
    with pytest.raises(PcocError, match="no class 'fine'"):
        pcoc("teach", plates, "--good", "fine")
    with pytest.raises(PcocError, match="--good"):
        pcoc("teach", saved, "--escape-rate", 0.1)


@pytest.mark.parametrize("goods", [5, 40])
def test_the_threshold_keeps_both_promises_on_average(goods):
    from scipy.stats import norm

    rng, alarms, escapes = np.random.default_rng(0), [], []
    for _ in range(1000):
        good, bad = rng.normal(size=goods), rng.normal(2, size=49)
        alarms.append(norm.sf(scales({"distance": good}, 0.05)["distance"].line))
        escapes.append(norm.cdf(Threshold(good, bad, None, 0.02).value, 2))
    assert 0.04 < np.mean(alarms) < 0.06 and 0.015 < np.mean(escapes) < 0.023
    too_few = Threshold(good, bad[:48], None, 0.02)
    assert "needs 49 taught defects" in too_few.promise() and too_few.value == Threshold(good, bad, None, None).value


def test_the_bank_is_bounded_and_keeps_the_rare_patch():
    torch.manual_seed(0)
    common, rare = torch.eye(64)[:2, None]
    images = torch.nn.functional.normalize(common + 0.02 * torch.randn(300, 100, 1, 64), dim=-1)
    images[77, 5] = rare
    offers = [typical(image, len(images)) for image in images]
    bank = Bank.of(offers, range(300))
    assert len(offers[0]) < 2 * WORST and len(bank.patches) == BANK
    assert bank.nearest(rare[None])[0] < 0.01 < 0.5 < bank.nearest(rare[None], without=77)[0]


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_a_transformer_and_a_convolutional_backbone_both_work(hub, name):
    recognizer, (image, centre) = Recognizer.load(hub(name)), part(7, "stain")
    recognizer.teach(parts("good", 4), ["good"] * 4, good="good")
    (found,) = recognizer.predict(image)
    assert found.p_defect > 0.5 and np.abs(peak(found, image.size) - centre).max() < 24
    assert [one.label for one in recognizer.predict(parts("good", 4, 50))] == ["good"] * 4
