"""The CUDA path, without Ray. `make gpu-check` runs these. PCOC_CPU_AS_GPU=1 rehearses them on the CPU."""

import os

import numpy as np
import pytest
import torch
from generated import World, bare_model
from samples import checkpoint, examples, pcoc
from test_step import backward, episode, make_learner

from pipeline import Recognizer
from pipeline.episodes.inboxes import Inboxes
from pipeline.evaluation.validation.tasks import Labelled
from pipeline.heads.network import ServedHead
from pipeline.locations import Location
from pipeline.model.compute import Compute, cuda_works
from pipeline.model.embedder import stacked
from pipeline.model.files import save_model
from pipeline.model.network import create_model
from pipeline.model.settings import ComputeSettings, EncoderSettings
from pipeline.store.store import ClassRows
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.inbox_loss import served_losses
from pipeline.training.loop import train as run_plan
from pipeline.training.planning import domains_plan
from pipeline.training.settings import LoopSettings, MetaTrainingSettings
from pipeline.training.step import Stepper

DEVICE = "cuda" if cuda_works() else "cpu"
pytestmark = pytest.mark.skipif(DEVICE == "cpu" and not os.environ.get("PCOC_CPU_AS_GPU"), reason="needs a GPU")


def on_device(precision="auto"):
    return Compute.start(ComputeSettings(device=DEVICE, precision=precision))


def gradients(learner):
    learner.zero_grad()
    learner({name: array.to(DEVICE) for name, array in episode(0).items()})["loss"].backward()
    return {name: p.grad.cpu() for name, p in learner.named_parameters() if p.requires_grad}


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_step_never_waits_for_the_host():
    stepper = Stepper(make_learner(16, compute=on_device()), LoopSettings(), 1e-3, 1, workers=1)
    arrays = {name: array.cuda() for name, array in episode(0).items()}
    stepper([arrays], 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = stepper([arrays], 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses["loss"].isfinite()


@pytest.mark.parametrize("chunk_size", [None, 16])
def test_float32_gradients_are_the_cpus(chunk_size):
    found = gradients(make_learner(chunk_size, compute=on_device("float32")))
    torch.testing.assert_close(found, backward(make_learner(chunk_size), 0), atol=2e-3, rtol=2e-2)


def test_replayed_chunks_draw_the_same_dropout():
    learner, drawn = make_learner(16, "networks:Small", on_device("float32")), []
    learner.model.backbone.register_forward_hook(lambda _, inputs, output: drawn.append((output == 0).cpu()))
    gradients(learner)
    chunks = len(drawn) // 2 + 1  # The last one is not replayed.
    assert chunks > 1 and all(map(torch.equal, drawn[: chunks - 1], drawn[chunks:]))


def domain(seed):
    features = stacked(World(seed, noise=1.4, nuisance=0.3).images(range(20), 30)).numpy()
    return Labelled(ClassRows.packed([str(k) for k in range(20)], np.full(20, 30)), features.__getitem__)


@pytest.mark.parametrize("index", range(4))
def test_the_served_heads_losses_are_the_cpus(index):
    images, found = domain(0), []
    arrays = Inboxes(images.classes, images.read, 0, "none", False)(index)
    for device in ("cpu", on_device("float32").device):
        placed = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        losses = served_losses(bare_model().served.to(device), placed["inputs"], placed)
        found.append({name: loss.item() for name, loss in losses.items()})
    assert found[1] == pytest.approx(found[0], abs=0.01)


def test_the_served_head_learns_across_domains(tmp_path):
    config = MetaTrainingSettings(objective="served", device=DEVICE, steps=80, served_lr=0.003, val_tasks=25)
    model, file = bare_model(), Location.of(tmp_path / "checkpoint")
    model.served = ServedHead()
    plan = domains_plan(config, model, {str(n): {"": domain(n)} for n in (1, 2)}, {"3": {"": domain(3)}}, file)
    run_plan(plan, Compute.start(config), lambda *_: None)
    progress = Checkpoint.load(file).progress
    assert progress.history[-1][1]["val_discover_nll"] < 0.8 * progress.start.metrics["discover_nll"]


@pytest.mark.parametrize("job", ["pretrain", "meta-train"])
def test_training_gains_and_its_model_is_evaluated(request, tmp_path, job):
    pytest.importorskip("mlflow")
    out = request.getfixturevalue("train")(tmp_path / "run", "--device", DEVICE, "--steps", 60, job=job)
    history = checkpoint(out).progress.history
    assert history[-1][1]["val_score"] > history[0][1]["val_score"]
    flags = ("--device", DEVICE, "--no-ray", "--protocols", "open_set", "--tasks", 10)
    pcoc("evaluate", "--model", out, "--out", tmp_path / "scores", *flags)
    assert (tmp_path / "scores" / "metrics.json").exists()


def test_the_recogniser_answers_as_on_the_cpu_and_still_does_after_an_export(tmp_path):
    from pipeline.reports.onnx import export_onnx

    torch.manual_seed(0)
    save_model(create_model(EncoderSettings(), 16), tmp_path / "model")
    taught, saved = Recognizer.load(tmp_path / "model", device="cpu"), tmp_path / "r"
    taught.teach(*examples(dict.fromkeys("abcd", 6)))
    taught.calibrate()
    taught.save(saved)
    images = examples(dict.fromkeys("abcdef", 3), start=50)[0]
    recognizer, expected = Recognizer.load(saved, device=DEVICE), Recognizer.load(saved, device="cpu").predict(images)
    export_onnx(recognizer.knowledge.classifier, tmp_path / "r.onnx")
    np.testing.assert_allclose(
        [p.p_novel for p in recognizer.predict(images)], [p.p_novel for p in expected], atol=2e-3
    )
