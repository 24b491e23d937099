"""Meta-training a hub transformer's top blocks on cached tokens, on tiny models with random weights."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from samples import (
    checkpoint,
    finish,
    interrupted_after,
    keys,
    launch,
    pcoc,
    picture,
    query,
    run_id,
    same_weights,
    write_classes,
)

from pipeline import PcocError
from pipeline.episodes.task_shape import TaskShape
from pipeline.episodes.tasks import Tasks
from pipeline.knowledge.results import Group
from pipeline.locations import Location
from pipeline.model.compute import Compute
from pipeline.model.files import load_model, open_model
from pipeline.model.output import fit_output
from pipeline.model.tokens import lower_tokens, token_shape, top_features
from pipeline.store.store import ClassRows
from pipeline.store.tokens import TokenFiles
from pipeline.training import start as start_module
from pipeline.training import top_blocks
from pipeline.training.encoder_loss import EncoderLoss, contrast, distillation
from pipeline.training.learner import Learner
from pipeline.training.step import choose_parameters
from pipeline.training.teacher import guesses

CPU = Compute(torch.device("cpu"))
QUICK = (keys(val_tasks=10, fit_images=100, log_every=2), "--threads", 1, "--precision", "float32")


@pytest.fixture(scope="module")
def job(store, pretrained):
    return ("meta-train", "--data", store, "--backbone", f"hf:{pretrained / 'vit'}", *QUICK)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A transformer whose own input is 128 px."""
    import transformers as hf

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("wide")
    config = hf.Dinov2Config(hidden_size=32, num_hidden_layers=3, num_attention_heads=2, image_size=128, patch_size=8)
    hf.AutoModel.from_config(config).save_pretrained(folder)
    view = {"size": 128, "crop_size": 128, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(view))
    return f"hf:{folder}"


def params(out):
    return dict(query("select key, value from params where run_uuid = ?", run_id(out)))


def moved(out, start):
    learned = checkpoint(out).learner
    return {k for k, v in start.backbone.state_dict().items() if not torch.equal(v, learned[f"model.backbone.{k}"])}


@pytest.mark.parametrize("chunk_size", [None, 5])
def test_tokens_give_the_gradient_that_images_give(pretrained, chunk_size):
    model = open_model(f"hf:{pretrained / 'vit'}")
    model.backbone.network.embeddings.requires_grad_(False)
    model.backbone.network.encoder.layer[0].requires_grad_(False)
    learner = Learner(model, EncoderLoss(0), CPU, chunk_size, top=2)
    choose_parameters(learner)
    images = np.stack([picture(row // 6, row) for row in range(36)])
    classes = ClassRows.packed(list("abcdef"), np.full(6, 6))
    drawn = Tasks(classes, images.__getitem__, 0, "none", False, TaskShape(4, 2, 1, 3, 2))(0)
    episode = {name: torch.from_numpy(array) for name, array in drawn.items()}
    gradients = []
    for inputs in (episode["inputs"], lower_tokens(model, episode["inputs"], 2, CPU)):
        learner.zero_grad()
        learner({**episode, "inputs": inputs})["loss"].backward()
        gradients.append({name: p.grad for name, p in learner.named_parameters() if p.requires_grad})
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    assert gradients[1]["model.backbone.network.encoder.layer.1.mlp.fc1.weight"].abs().max() > 0


def test_a_backbone_is_whole_again_after_an_error_and_a_resnet_is_not_cut(pretrained):
    model = open_model(f"hf:{pretrained / 'vit'}")
    with pytest.raises(RuntimeError):
        top_features(model, torch.zeros(2, 17, 5), 1, CPU)
    assert len(model.backbone.network.encoder.layer) == 3 and token_shape(model, 1) == (17, 32)
    assert token_shape(open_model(f"hf:{pretrained / 'resnet'}"), 1) is None


def test_the_contrast_and_the_distillation_are_least_where_they_should_be():
    torch.manual_seed(0)
    labels = torch.arange(4).repeat(3)
    apart, mixed, ones = torch.eye(4)[labels], torch.randn(12, 4), torch.ones(12)
    assert contrast(apart, labels, ones) == pytest.approx(np.log(2), abs=1e-3)
    assert contrast(mixed, labels, ones) > 2 and contrast(mixed, labels, 0 * ones) == 0
    wider = mixed @ torch.linalg.qr(torch.randn(9, 4)).Q.T
    assert distillation(mixed, wider) == pytest.approx(0, abs=1e-5) and distillation(mixed, apart) > 1


def test_views_are_read_from_their_pieces_and_a_short_one_is_made_again(tmp_path):
    files = TokenFiles(Location.of(tmp_path), 1, (2, 3), np.array([1, 300, 2]))
    assert files.missing() == [0, 1]
    for piece in (0, 1):
        files.piece(piece).write(np.repeat(files.numbers(piece), 6).astype(np.float16).tobytes())
    assert files(np.array([2, 0, 1]))[:, 1, 2].tolist() == [301, 0, 1] and not files.missing()
    assert set(files.any_view(np.full(50, 2), np.random.default_rng(0))[:, 0, 0]) == {301, 302}
    files.piece(1).write(b"short")
    with pytest.raises(PcocError, match="makes it again"):
        files(np.array([2]))
    assert files.missing() == [1]


def test_by_default_the_top_third_and_the_served_head_learn(job, train, pretrained, tmp_path, capsys):
    """A random backbone's lower blocks pass on next to nothing, so it is half trained first."""
    flags = ("--backbone", f"hf:{pretrained / 'vit'}", "--lr", 0.002, "--steps", 60, "--precision", "float32")
    start = load_model(train(tmp_path / "start", *flags, job="pretrain"))
    capsys.readouterr()
    flags = ("--init", tmp_path / "start", "--no-ray", "--steps", 120, "--lr", 0.001, "--augment", "glyphs")
    pcoc(*job, *flags, "--out", tmp_path := tmp_path / "out")
    said = capsys.readouterr().out
    assert said.index("MiB, and are read from") < said.index("step ")
    changed = moved(tmp_path, start)
    assert changed and all(name.startswith(("network.encoder.layer.2.", "network.layernorm")) for name in changed)
    learned = checkpoint(tmp_path).learner
    head = {k for k, v in start.served.state_dict().items() if not v.allclose(learned[f"model.served.{k}"])}
    assert {name.partition(".")[0] for name in head} == {"pairs", "images", "deep", "classes", "novelty"}
    history = checkpoint(tmp_path).progress.history
    losses = [metrics["contrast_loss"] for _, metrics in history[1:]]
    assert np.mean(losses[-10:]) < 0.95 * np.mean(losses[:5])
    assert params(tmp_path).items() >= {"train_blocks": "1", "frozen": "False", "objective": "served"}.items()

    rows = {line[:30].strip(): re.findall(r"[+-]?\d\.\d{3}", line) for line in said.splitlines()}
    own, first = (list(map(float, rows[name])) for name in ("this model", "the starting model"))
    assert own[4] == pytest.approx(np.mean(own[:4]), abs=6e-4) and first[5] == pytest.approx(own[4] - first[4])


@pytest.mark.parametrize(("name", "flags"), [("vit", ["--frozen"]), ("resnet", [])])
def test_frozen_and_a_backbone_that_is_no_transformer_train_no_block(job, pretrained, tmp_path, name, flags):
    pcoc(*job, "--backbone", f"hf:{pretrained / name}", *flags, "--no-ray", "--steps", 1, "--out", tmp_path)
    start = open_model(f"hf:{pretrained / name}").backbone
    torch.testing.assert_close(load_model(tmp_path).backbone.state_dict(), start.state_dict())
    assert params(tmp_path).items() >= {"train_blocks": "0", "frozen": "True", "objective": "lpcoc"}.items()


def test_a_run_resumes_and_repeats_exactly_even_if_its_tokens_are_lost(job, home, tmp_path, capsys):
    flags = (*job, "--no-ray", "--steps", 8, "--checkpoint-seconds", 0)
    pcoc(*flags, "--out", tmp_path / "a")
    with interrupted_after(0.6):
        pcoc(*flags, "--out", tmp_path / "b")
    assert "They are there already" in capsys.readouterr().out
    for piece in home.glob("cache/tokens-*/000000.f16"):
        piece.unlink()
    pcoc(*flags, "--out", tmp_path / "b")
    pcoc("meta-train", "--config", tmp_path / "a" / "config.yaml", "--out", tmp_path / "c")
    for other in "bc":
        torch.testing.assert_close(*(checkpoint(tmp_path / name).learner for name in ("a", other)), atol=0, rtol=0)
        assert same_weights(tmp_path / "a", tmp_path / other)


def test_the_start_is_kept_if_training_harms(job, pretrained, tmp_path):
    pcoc(*job, "--no-ray", "--steps", 4, "--lr", 0.5, "--served-lr", 0.1, "--out", tmp_path)
    start = open_model(f"hf:{pretrained / 'vit'}")
    assert moved(tmp_path, start)
    torch.testing.assert_close(load_model(tmp_path).backbone.state_dict(), start.backbone.state_dict())


def test_whitening_competes_at_the_start_if_nothing_is_refitted_later(job, tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(start_module, "fit_output", lambda *args: tried.append(args[-1]) or fit_output(*args))
    pcoc(*job, "--no-ray", "--steps", 0, "--out", tmp_path / "later")
    assert tried == [False]
    pcoc(*job, "--no-ray", "--steps", 0, "--no-validation-head", "--out", tmp_path / "never")
    assert tried[1:] == [False, True]


def test_a_run_that_diverges_says_so_and_keeps_its_start(job, tmp_path):
    with pytest.raises(PcocError, match=r"not finite.*Lower --lr.*\nThe best model so far, from step 0"):
        pcoc(*job, "--no-ray", "--steps", 4, "--lr", 1e30, "--out", tmp_path)


@pytest.mark.processes
def test_two_workers_on_ray_train_as_one_does_without(cluster, job, tmp_path):
    flags = (*job, "--steps", 4, "--tasks-per-step", 2, "--storage")
    said = finish(launch(*flags, tmp_path / "s2", "--workers", 2, "--out", tmp_path / "two", env=cluster[1]))
    assert "2 CPU workers" in said
    pcoc(*flags, tmp_path / "s1", "--no-ray", "--out", tmp_path / "one")
    torch.testing.assert_close(*(checkpoint(tmp_path / name).learner for name in ("one", "two")), atol=2e-4, rtol=1e-3)


@pytest.mark.processes
def test_tokens_can_lie_in_a_bucket(bucket, job, tmp_path):
    pcoc(*job, "--no-ray", "--steps", 2, "--storage", f"{bucket}/tokens", "--out", tmp_path / "far")
    pcoc(*job, "--no-ray", "--steps", 2, "--out", tmp_path / "near")
    assert same_weights(tmp_path / "far", tmp_path / "near")


def test_tokens_that_do_not_fit_the_disk_are_refused_before_any_is_made(job, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(PcocError, match="Choose another --storage"):
        pcoc(*job, "--no-ray", "--storage", tmp_path / "small", "--out", tmp_path / "out")
    assert not list(tmp_path.glob("small/cache/tokens-*"))


@pytest.mark.parametrize(("scores", "size"), [({40: 0.6, 48: 0.7, 56: 0.8}, 56), ({40: 0.7, 48: 0.799, 56: 0.8}, 48)])
def test_small_images_get_the_smallest_input_that_validates_as_well(job, wide, tmp_path, monkeypatch, scores, size):
    monkeypatch.setattr(top_blocks._Trial, "score", lambda self, size: scores.pop(size))
    for _ in range(2):  # The second time, nothing is measured.
        pcoc(*job, "--backbone", wide, "--no-ray", "--steps", 0, "--out", tmp_path)
    assert not scores and load_model(tmp_path).config.framing.size == size == int(params(tmp_path)["image_size"])


@pytest.mark.parametrize(("upright", "side", "augment"), [(True, 128, "photos"), (False, 16, "rotations")])
def test_large_images_keep_the_backbones_input_and_an_upright_is_kept(wide, tmp_path, capsys, upright, side, augment):
    for kind in range(24):
        (tmp_path / "images" / str(kind)).mkdir(parents=True)
        for nth in range(12):
            pixels = np.array(picture(kind, nth, size=side))
            pixels[: side // 3] = 255
            turned = np.rot90(pixels, 0 if upright else nth)
            Image.fromarray(turned).save(tmp_path / "images" / str(kind) / f"{nth}.png")
    flags = ("--backbone", wide, *QUICK, "--no-ray", "--steps", 0, "--out", tmp_path / "out")
    pcoc("meta-train", "--data", tmp_path / "images", *flags)
    found = params(tmp_path / "out")
    assert found["augment"] == augment and (found["image_size"] == "128") == upright
    assert "probably too few to gain" in capsys.readouterr().err


def test_a_student_is_trained_by_the_same_code_with_a_teacher_of_another_width(trained, wide, tmp_path, capsys):
    write_classes(tmp_path / "photos", {str(k): 100 + k for k in range(3)}, 15, noise=20)
    write_classes(tmp_path / "inbox", {str(k): 100 + k for k in range(5)}, 25, start=20, noise=20)
    pcoc("teach", trained, tmp_path / "photos", "--out", tmp_path / "r")
    job = ("meta-train", "--data", tmp_path / "r", "--unlabelled", tmp_path / "inbox", "--backbone", wide, *QUICK)
    pcoc(*job, "--no-ray", "--steps", 60, "--lr", 0.001, "--augment", "none", "--out", tmp_path / "student")
    said = capsys.readouterr()
    assert "149 images are too few to gain" in said.err and "discover is sure" in said.out
    assert "views of 158 images" in said.out  # With the nine that validate.
    student = load_model(tmp_path / "student")
    assert student.config.framing.size <= 64 and student.config.width != load_model(trained).config.width
    assert (len(student.config.origin.labelled), len(student.config.origin.unlabelled)) == (36, 113)
    history = [metrics for _, metrics in checkpoint(tmp_path / "student").progress.history[1:]]
    for name in ("distillation_loss", "contrast_loss"):
        assert np.mean([one[name] for one in history[-5:]]) < 0.9 * np.mean([one[name] for one in history[:3]])
    pcoc(*job, "--no-ray", "--steps", 1, "--guess-weight", 0, "--out", tmp_path / "no guesses")
    assert "discover is sure" not in capsys.readouterr().out


def test_a_group_that_may_be_false_alarms_does_not_train_as_a_new_class():
    class Found(list):
        groups = (Group(1, list(range(10)), "a", 0.4), Group(2, list(range(10, 20)), "a", 0.9))

    sure, unsure, new = (SimpleNamespace(label=k, p_nearest=p) for k, p in (("b", 0.9), ("b", 0.6), (None, 0.9)))
    labels = guesses(Found([*[new] * 20, sure, unsure]), {"a": 0, "b": 1})
    assert labels.tolist() == [*[-1] * 10, *[2] * 8, -1, -1, 1, -1]
