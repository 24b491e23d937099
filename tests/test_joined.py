"""Joined backbones, on tiny ones."""

import base64
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from samples import QUICK, encoded, examples, p_novel, pcoc, picture, printed, write_classes

from pipeline import PcocError, Recognizer, console
from pipeline.heads.balance import balance
from pipeline.images.framing import frame
from pipeline.model import embedder, settings
from pipeline.model.embedder import Embedder
from pipeline.model.files import load_model, open_model
from pipeline.model.runner import Runner
from pipeline.model.settings import ComputeSettings
from pipeline.schema import Framing

CLASSES = {name: 100 + k for k, name in enumerate("abcd")}
QUERIES = [picture(kind, 50, 40, noise=15) for kind in (100, 101, 102, 200)]


def features(name, pictures, cache=False):
    found = Embedder.serving(open_model(name), ComputeSettings(precision="float32"), cache).pictures(pictures)
    return np.stack([one.features for one in found])


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path / "photos", CLASSES, 6, noise=15)


@pytest.fixture
def both(joined, photos, tmp_path):
    pcoc("teach", joined, photos, "--out", tmp_path / "r")
    return tmp_path / "r"


@pytest.fixture
def computed(monkeypatch):
    """The side of each image that a backbone runs on."""
    sides, pixels = [], Runner.pixels

    def counted(self, batches):
        sides.extend(len(image) for batch in batches for image in batch)
        return pixels(self, batches)

    monkeypatch.setattr(Runner, "pixels", counted)
    return sides


def test_each_part_sees_an_image_as_it_does_alone_and_the_image_is_decoded_once(joined, monkeypatch):
    files = [encoded(image.resize((40, 25))) for image in QUERIES]
    alone = [features(name, files) for name in joined.split(",")]
    decoded, decode = [], embedder.decode
    monkeypatch.setattr(embedder, "decode", lambda *given: decoded.append(1) or decode(*given))
    together = np.split(features(joined, files), [48], 1)
    assert len(decoded) == len(files)
    for part, own in zip(together, alone, strict=True):
        assert part == pytest.approx(own / np.sqrt(np.square(own).mean(1, keepdims=True)), abs=1e-5)


def test_going_from_one_part_to_the_join_and_back_embeds_only_what_is_new(
    joined, photos, tmp_path, computed, monkeypatch
):
    monkeypatch.setenv("PCOC_HOME", str(tmp_path / "home"))
    pcoc("teach", joined.split(",")[1], photos, "--out", tmp_path / "r")
    assert computed == [16] * 24
    pcoc("switch", tmp_path / "r", joined)
    assert computed == [16] * 24 + [24] * 24
    pcoc("switch", tmp_path / "r", joined.split(",")[0])
    pcoc("switch", tmp_path / "r", "--back")
    assert len(computed) == 48
    assert [one.label for one in Recognizer.load(tmp_path / "r").predict(QUERIES[:3])] == ["a", "b", "c"]


def test_the_parts_are_weighed_to_vary_alike_and_few_images_give_nearly_the_weights_of_many():
    torch.manual_seed(0)
    z = torch.randn(500, 600) * torch.tensor([0.5] * 400 + [1.0] * 200) + 3
    many = balance(z, [400, 200])
    assert [part.var(0).mean() for part in (z * many).split([400, 200], 1)] == pytest.approx([0.33, 0.33], abs=0.01)
    assert balance(z[:5], [400, 200]) == pytest.approx(many, rel=0.1)
    for same in (z[:0], z[:1], z[:1].expand(9, -1)):
        assert balance(same, [400, 200]) == pytest.approx(torch.ones(600), abs=1e-4)


def test_a_recogniser_takes_its_weights_from_its_images_and_keeps_what_unlabelled_ones_showed(joined):
    recognizer = Recognizer.load(joined)
    recognizer.teach(*examples({"a": 1, "b": 1}))
    unlabelled = examples(dict.fromkeys("abcdef", 8), start=20)[0]
    recognizer.teach_unlabelled(unlabelled)
    before = recognizer.knowledge.as_tensors
    recognizer.teach(*examples(dict.fromkeys("abcdef", 8)))
    after = recognizer.knowledge.as_tensors
    first, second = (part.var(0).mean() for part in after.support.z.split([48, 32], 1))
    assert first == pytest.approx(second, rel=0.25) and not torch.allclose(before.balance, after.balance, atol=0.02)
    means = [taught.support.unlabelled.mean / taught.balance for taught in (before, after)]
    torch.testing.assert_close(*means)


def test_it_is_saved_whole_and_opens_without_its_sources(joined, tmp_path):
    copies = [shutil.copytree(name[3:], tmp_path / f"hub{n}") for n, name in enumerate(joined.split(","))]
    recognizer = Recognizer.load(", ".join(f"hf:{copy}" for copy in copies), framing="whole", trim=["top=2"])
    recognizer.teach(*examples(dict.fromkeys("abc", 8), noise=15))
    recognizer.calibrate()
    recognizer.save(tmp_path / "r")
    for copy in copies:
        shutil.rmtree(copy)
    again = Recognizer.load(tmp_path / "r")
    assert p_novel(again, QUERIES) == pytest.approx(p_novel(recognizer, QUERIES), abs=1e-6)
    parts = again.knowledge.model.parts()
    assert [(part.config.framing.mode, part.config.intake.top) for part in parts] == [("whole", 2)] * 2


def test_the_first_images_choose_the_framing_of_every_part(joined):
    recognizer = Recognizer.load(joined)
    recognizer.teach([picture(100, n).resize((90, 20)) for n in range(2)], ["a", "a"])
    assert [part.config.framing.mode for part in recognizer.knowledge.model.parts()] == ["whole", "whole"]


def test_onnx_takes_an_input_for_each_part_and_answers_alike(both, tmp_path):
    import onnxruntime

    pcoc("export", both, "--out", tmp_path / "r.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "r.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    framings = {ending: Framing(**json.loads(metadata[f"framing{ending}"])) for ending in ("", "_2")}
    inputs = {f"images{end}": np.stack([frame(image, own) for image in QUERIES]) for end, own in framings.items()}
    assert [pixels.shape[1] for pixels in inputs.values()] == [24, 16]
    expected = p_novel(Recognizer.load(both, precision="float32"), QUERIES)
    assert session.run(["p_novel"], inputs)[0] == pytest.approx(expected, abs=1e-3)


def test_the_mlflow_export_answers_alike(both, tmp_path):
    import mlflow
    import pandas as pd

    pcoc("export", both, "--out", tmp_path / "served")
    table = pd.DataFrame({"image": [base64.b64encode(encoded(image)).decode() for image in QUERIES]})
    found = mlflow.pyfunc.load_model(str(tmp_path / "served")).predict(table)
    assert list(found["p_novel"]) == pytest.approx(p_novel(Recognizer.load(both), QUERIES), abs=1e-4)


def test_bulk_prediction_answers_alike_and_its_embeddings_can_be_discovered(both, inbox, tmp_path):
    pcoc("predict-bulk", both, inbox, "--out", tmp_path / "bulk", "--no-ray", "--embeddings")
    rows = pq.read_table(tmp_path / "bulk").to_pylist()
    recognizer = Recognizer.load(both)
    paths = [row["path"] for row in rows]
    assert [row["p_novel"] for row in rows] == pytest.approx(p_novel(recognizer, paths), abs=1e-3)
    assert [one.label for one in recognizer.discover_bulk(tmp_path / "bulk")] == [
        one.label for one in recognizer.discover(paths)
    ]


def test_best_and_fast_name_models_everywhere_unless_a_folder_has_the_name(
    joined, photos, trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(settings.SHORT_NAMES, "best", joined)
    monkeypatch.setitem(settings.SHORT_NAMES, "fast", joined.split(",")[1])
    monkeypatch.chdir(tmp_path)
    pcoc("teach", "fast", photos, "--out", "r")
    rows = printed(capsys, "compare", "r", "--format", "csv")
    assert {"present", "best"} <= {row["model"] for row in rows} and "fast" not in {row["model"] for row in rows}
    pcoc("switch", "r", "best+turns")
    config = Recognizer.load("r").knowledge.model.config
    assert (config.backbone, config.average_turns, config.width) == (joined, True, 80)
    shutil.copytree(trained / "model", "best")
    assert Recognizer.load("best").knowledge.model.config.backbone == "conv4"


def test_it_teaches_a_student_and_stays_frozen_itself(both, joined, inbox, store, tmp_path):
    flags = ("--no-ray", *QUICK, "--steps", 2)
    pcoc(
        "meta-train",
        "--data",
        both,
        "--unlabelled",
        inbox,
        "--backbone",
        joined.split(",")[1],
        *flags,
        "--out",
        tmp_path / "s",
    )
    pcoc("switch", both, tmp_path / "s")
    assert Recognizer.load(both).knowledge.model.config.width == 32
    pcoc("meta-train", "--data", store, "--backbone", joined, *flags, "--out", tmp_path / "frozen")
    model = load_model(tmp_path / "frozen" / "model")
    torch.testing.assert_close(model.backbone.state_dict(), open_model(joined).backbone.state_dict())
    with pytest.raises(PcocError, match="Joined backbones stay frozen"):
        pcoc("meta-train", "--data", store, "--backbone", joined, *flags, "--train-blocks", 1, "--out", tmp_path / "t")


def test_inspection_takes_its_patches_from_the_part_that_has_no_captions(joined):
    found = []
    for name in (joined, joined.split(",")[1]):
        recognizer = Recognizer.load(name)
        recognizer.teach(*examples({"good": 5}, noise=5), good="good")
        found.append([one.p_defect for one in recognizer.predict(QUERIES)])
    assert found[0] == pytest.approx(found[1], abs=1e-4) and max(found[0]) > min(found[0])


def test_the_first_estimate_of_a_long_run_is_right_although_images_come_in_batches(monkeypatch, capsys):
    clock = [0.0]

    def slowly():
        clock[0] += 40  # The model loads.
        for _ in range(100):
            clock[0] += 10
            yield from range(32)

    monkeypatch.setattr(console.time, "monotonic", lambda: clock[0])
    assert len(list(console.progress(slowly(), 3200, "Embedded"))) == 3200
    assert capsys.readouterr().err.splitlines()[0] == "Embedded 33 of 3,200, ETA 0:16:30"
