import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from samples import examples, p_novel, picture

from pipeline import PcocError, Prediction, Recognizer
from pipeline.heads.thresholds import KnownScores
from pipeline.images.decoding import decode
from pipeline.images.framing import frame


def test_before_any_teaching_everything_is_new(blank, tmp_path):
    assert "Too little" in blank.calibrate()
    blank.save(tmp_path / "r")
    assert Recognizer.load(tmp_path / "r").predict([picture(0, 0)]) == [Prediction(None, 1.0, {})]


def test_it_calls_a_class_new_and_then_learns_it_from_one_image(taught):
    """Over many classes, since which few are missed depends on the processor that trained the model."""
    answers = []
    for kind in range(200, 240):
        (before,) = taught.predict([picture(kind, 1)])
        taught.teach([picture(kind, 0)], ["f"])
        (after,) = taught.predict([picture(kind, 1)])
        assert after.p_novel + sum(after.probabilities.values()) == pytest.approx(1)
        taught.forget("f")
        (again,) = taught.predict([picture(kind, 1)])
        assert (again.label, again.p_novel) == (before.label, pytest.approx(before.p_novel, abs=1e-5))
        answers.append((before.label, after.label))
    assert answers.count((None, "f")) >= 32
    with pytest.raises(PcocError, match="no class 'f'"):
        taught.forget("f")


@pytest.mark.parametrize("counts", [{"a": 1, "b": 3, "c": 50}, {"a": 1, "b": 1, "c": 1}, {"a": 4, "b": 4}, {"a": 3}])
def test_uneven_and_tiny_classes(blank, counts):
    blank.teach(*examples(counts, noise=10))
    assert ("Too little" in blank.calibrate()) == (sum(counts.values()) < 20)
    images, labels = examples(dict.fromkeys(counts, 4), start=60, noise=8)
    assert [found.label for found in blank.predict(images)] == labels


def test_saving_keeps_results_and_teaching_twice_counts_once(taught, tmp_path):
    queries = [picture(k, 70, noise=70) for k in range(100, 108)]
    taught.finetune(steps=3)
    assert "at most about 10%" in taught.calibrate(false_alarms=0.1, novel_rate=0.3)
    taught.save(tmp_path / "r")
    again = Recognizer.load(shutil.move(tmp_path / "r", tmp_path / "moved"))
    picture(100, 0).save(tmp_path / "same.png")
    assert again.teach([tmp_path / "same.png", picture(101, 0)], ["a", "b"]) == 0
    assert p_novel(again, queries) == pytest.approx(p_novel(taught, queries), abs=1e-5)
    assert [p.label for p in again.predict(queries)] == [p.label for p in taught.predict(queries)]


def test_a_result_does_not_depend_on_its_batch(taught):
    queries = [picture(k, 70, noise=70) for k in range(100, 108)]
    assert p_novel(taught, queries) == pytest.approx([p_novel(taught, one)[0] for one in queries], abs=1e-5)


def test_an_unreadable_image_teaches_nothing(taught, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"no")
    with pytest.raises(PcocError, match="bad.png"):
        taught.teach([picture(200, 0), tmp_path / "bad.png"], ["f", "f"])
    assert "f" not in taught.labels


def test_novel_rate_sets_the_prior_odds(taught):
    odds = []
    for rate in (0.1, 0.5):
        taught.calibrate(novel_rate=rate)
        (found,) = taught.predict([picture(100, 70, noise=70)])
        odds.append(found.p_novel / sum(found.probabilities.values()))
    assert odds[1] / odds[0] == pytest.approx(9)


def test_the_threshold_is_the_conformal_rank():
    scores = [float(n) for n in range(1, 40)]
    found = [KnownScores(scores=scores[:count]).threshold(0.05) for count in (39, 19, 18)]
    assert found == [38, 19, None]


@pytest.mark.parametrize(
    ("burst", "groups", "low", "high"), [(1, False, 0.04, 0.13), (3, False, 0.02, 0.16), (3, True, 0.02, 0.16)]
)
def test_false_alarms_hold_for_bursts_of_near_copies_whether_or_not_they_are_named(trained, burst, groups, low, high):
    alarms = []
    for draw in range(12):
        kinds, recognizer = range(300 + 6 * draw, 306 + 6 * draw), Recognizer.load(trained)
        shots = [(k, n, copy) for k in kinds for n in range(6) for copy in range(burst)]
        images = [picture(k, n).point(lambda value, copy=copy: value + copy) for k, n, copy in shots]
        recognizer.teach(images, [str(k) for k, _, _ in shots], [str(n) for _, n, _ in shots])
        recognizer.calibrate(false_alarms=0.1, groups=groups)
        alarms += [p.label is None for p in recognizer.predict([picture(k, n) for k in kinds for n in range(10, 18)])]
    assert low <= np.mean(alarms) <= high


def test_a_narrow_domain_is_centred(blank):
    def tinted(kind, nth):
        return Image.blend(picture(999, 0), picture(kind, nth, noise=15), 0.2)

    blank.teach([tinted(k, n) for k in range(100, 108) for n in range(5)], [str(k) for k in range(8) for _ in range(5)])
    new = [tinted(k, 0) for k in range(200, 240)]
    blank.calibrate(false_alarms=0.05)
    assert np.mean([found.label is None for found in blank.predict(new)]) > 0.8


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "head.safetensors", "taught.sqlite", "config.json", "recognizer.json"]
)
def test_a_truncated_or_missing_file_is_named(taught, tmp_path, name):
    taught.save(tmp_path / "r")
    file = tmp_path / "r" / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(PcocError, match=f"{name} is .*damaged"):
        Recognizer.load(tmp_path / "r")
    file.unlink()
    with pytest.raises(PcocError, match=name):
        Recognizer.load(tmp_path / "r")


@pytest.mark.parametrize("name", ["config.json", "recognizer.json"])
def test_a_newer_format_asks_for_an_upgrade(taught, tmp_path, name):
    taught.save(tmp_path / "r")
    file = tmp_path / "r" / name
    file.write_text(json.dumps({**json.loads(file.read_text()), "format_version": 99, "novelty": True}))
    with pytest.raises(PcocError, match="version 99.*Upgrade"):
        Recognizer.load(tmp_path / "r")


@pytest.mark.parametrize(("step", "left"), [("write_bytes", "abcde"), ("replace", "bcde")])
def test_a_failed_save_leaves_a_whole_recogniser_and_the_users_files(taught, tmp_path, monkeypatch, step, left):
    """Of one that replaces all files, as a save over another recogniser does."""
    taught.save(tmp_path / "r")
    (tmp_path / "r" / "notes.txt").write_text("mine")
    taught.forget("a")
    taught.save(tmp_path / "elsewhere")
    original, calls = getattr(Path, step), []

    def second_call_fails(path, argument):
        calls.append(path)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(path, argument)

    with monkeypatch.context() as patch, pytest.raises(PcocError, match="No space"):
        patch.setattr(Path, step, second_call_fails)
        taught.save(tmp_path / "r")
    assert Recognizer.load(tmp_path / "r").labels == list(left)
    taught.save(tmp_path / "r")
    assert Recognizer.load(tmp_path / "r").labels == list("bcde")
    assert len([file for file in (tmp_path / "r").iterdir() if file.name != ".lock"]) == 6
    assert (tmp_path / "r" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_hub_backbones_use_their_own_preprocessing_and_reopen_without_the_hub(hub, name, tmp_path, monkeypatch):
    recognizer, image = (
        Recognizer.load(hub(name), framing="crop"),
        picture(0, 0, 8).resize((320, 256), Image.Resampling.BICUBIC),
    )
    model = recognizer.knowledge.model
    if name.startswith("timm"):
        import timm

        theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(model.backbone))(image)
    else:
        from transformers import AutoImageProcessor

        theirs = AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt").pixel_values[0]
    ours = (torch.tensor(frame(image, model.config.framing)).permute(2, 0, 1) - model.mean.cpu()) / model.std.cpu()
    assert (ours - theirs).abs().mean() < 0.03
    recognizer.teach([picture(1, 0)], ["a"])
    recognizer.save(tmp_path / "r")
    monkeypatch.setattr("pipeline.model.hub.download", None)
    assert p_novel(Recognizer.load(tmp_path / "r"), image) == pytest.approx(p_novel(recognizer, image), rel=1e-3)


def test_untrained_dinov2_on_real_photos(hub, real_data):
    table = pq.read_table(real_data / "mini-imagenet" / "val.parquet").to_pandas().groupby("label").head(6)
    names = sorted(set(table.label))[:6]
    images = {name: [decode(cell["bytes"]) for cell in table.image[table.label == name]] for name in names}
    recognizer = Recognizer.load(hub("facebook/dinov2-small"))
    recognizer.teach(
        [i for name in names[:4] for i in images[name][:3]], [name for name in names[:4] for _ in range(3)]
    )
    recognizer.calibrate()
    found = recognizer.predict([image for name in names for image in images[name][3:]])
    truth = [name if name in names[:4] else None for name in names for _ in range(3)]
    assert np.mean([one.label == label for one, label in zip(found, truth, strict=True)]) >= 0.7
