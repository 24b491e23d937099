"""OpenVINO in torch's place, and commands that import no more than they need."""

import json
import subprocess
import sys

import pytest
import torch
from samples import pcoc, picture, write_classes

from pipeline import PcocError, Recognizer
from pipeline.model import runtime
from pipeline.model.embedder import Embedder, identity, stacked
from pipeline.model.files import load_model, open_model
from pipeline.model.settings import ComputeSettings

IMAGES = [picture(kind, 0, size=40) for kind in range(9)]


@pytest.fixture
def converted(monkeypatch, tmp_path):
    """Switches OpenVINO on, and gives the folder of its graphs."""
    if not runtime.find_spec("openvino"):
        pytest.skip("needs openvino")
    monkeypatch.delenv("PCOC_OPENVINO")
    monkeypatch.setenv("PCOC_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "cache" / "openvino"


def served(model):
    return stacked(list(Embedder.serving(model, ComputeSettings(device="cpu", precision="float32")).pictures(IMAGES)))


def by_torch(model):
    return stacked(list(Embedder(model, runtime.Compute(torch.device("cpu"))).pictures(IMAGES)))


def imported(*command):
    script = (
        "import sys; from pipeline import cli; cli.run(sys.argv[1:]); print(*(k for k, v in sys.modules.items() if v))"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("name", ["vit", "resnet", "vit+turns+middle"])
def test_openvino_gives_torchs_features_without_running_its_backbone(converted, pretrained, name):
    model = open_model(f"hf:{pretrained}/{name}")
    expected, calls = by_torch(model), []
    served(model)
    model.backbone.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(served(model), expected, atol=1e-4, rtol=1e-3)
    assert not calls


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_openvino_inspects_as_torch_does_without_running_its_backbone(converted, pretrained, monkeypatch, name):
    def inspection():
        recognizer = Recognizer.load(f"hf:{pretrained}/{name}", precision="float32")
        recognizer.teach([picture(100, n, 48, noise=3) for n in range(4)], ["ok"] * 4, good="ok")
        recognizer.predict(IMAGES)
        calls = []
        for module in recognizer.knowledge.model.backbone.modules():
            module.register_forward_hook(lambda *_: calls.append(1))
        return [one.heat_map.mean() for one in recognizer.predict(IMAGES)], calls

    by_openvino, calls = inspection()
    assert not calls
    monkeypatch.setenv("PCOC_OPENVINO", "0")
    expected, calls = inspection()
    assert calls and by_openvino == pytest.approx(expected, rel=0.05)


def test_torch_takes_over_from_a_conversion_that_is_wrong_or_damaged(converted, pretrained, monkeypatch, capsys):
    model = open_model(f"hf:{pretrained}/resnet")
    served(model)
    next(converted.glob("*/*.xml")).write_text("<net")
    assert torch.equal(served(model), by_torch(model)) and not list(converted.iterdir())
    monkeypatch.setattr(runtime._Features, "forward", lambda self, x: x.float().flatten(1)[:, :32])
    for said in (True, False):
        assert torch.equal(served(model), by_torch(model))
        assert ("OpenVINO does not suit" in capsys.readouterr().err) == said


def test_a_passing_error_does_not_decide_for_good_and_a_lasting_one_is_not_met_each_time(
    converted, pretrained, monkeypatch, capsys
):
    def failing(*arguments):
        raise RuntimeError("no memory just now")

    passing, lasting = (open_model(f"hf:{pretrained}/{name}") for name in ("vit", "resnet"))
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "_convert", failing)
        for model in (passing, lasting, lasting, lasting):
            assert torch.equal(served(model), by_torch(model))
    assert capsys.readouterr().err.count("no memory just now") == 3
    served(passing)
    assert len(list(converted.glob("*/*.xml"))) == 1
    monkeypatch.setattr(runtime, "DAY", 0)
    served(lasting)
    assert len(list(converted.glob("*/*.xml"))) == 2


def test_float32_is_tried_where_bf16_falls_short(converted, pretrained, monkeypatch):
    class Rough(runtime.Compiled):
        def __init__(self, graph, precision):
            super().__init__(graph, "f32")
            self.error = 10 if precision == "bf16" else 0

        def in_requests(self, images, sizes):
            return [output + self.error for output in super().in_requests(images, sizes)]

    monkeypatch.setattr(runtime, "Compiled", Rough)
    model = open_model(f"hf:{pretrained}/resnet").requires_grad_(False)
    assert runtime.compiled(model, torch.bfloat16, "signature").error == 0


def test_a_converted_backbone_needs_no_hub_library_and_sends_no_telemetry(converted, pretrained, tmp_path):
    write_classes(tmp_path / "photos", {"a": 1, "b": 2}, 3)
    pcoc("teach", f"hf:{pretrained}/vit", tmp_path / "photos", "--out", tmp_path / "r")
    output, modules = imported("predict", tmp_path / "r", write_classes(tmp_path / "in", {"": 2}, 1, start=9))
    assert "9.png" in output and "openvino" in modules
    assert not modules & {"transformers", "timm", "openvino_telemetry", "sklearn"}


def test_a_deferred_backbone_is_saved_hashed_and_run_as_the_real_one(pretrained, tmp_path):
    recognizer = Recognizer.load(f"hf:{pretrained}/resnet")
    recognizer.teach(IMAGES[:2], ["a", "b"])
    recognizer.save(tmp_path / "r")
    Recognizer.load(tmp_path / "r").save(tmp_path / "copy")
    deferred, real = load_model(tmp_path / "copy", frozen=True), load_model(tmp_path / "r")
    assert identity(deferred) == identity(real) and not list(deferred.backbone.parameters())
    torch.testing.assert_close(by_torch(deferred), by_torch(real))
    assert identity(deferred) == identity(real) and list(deferred.backbone.parameters())


def test_classes_and_rename_need_no_torch_and_agree_with_the_recogniser(saved, capsys):
    watching = Recognizer.load(saved)
    promise = watching.calibrate()
    (_, renaming), (listed, listing) = imported("rename", saved, "a", "z"), imported("classes", saved)
    assert "torch" not in renaming | listing and promise in listed
    assert watching.refresh() and watching.labels == list("zbcd")
    capsys.readouterr()
    pcoc("classes", saved, "z", "--format", "json")
    assert [row["id"] for row in json.loads(capsys.readouterr().out)] == [e.id for e in watching.examples("z")]
    for label, new, refusal in (("z", "b", "merge them"), ("a", "y", "There is no class 'a'")):
        with pytest.raises(PcocError, match=refusal):
            pcoc("rename", saved, label, new)
    promise = watching.calibrate(false_alarms=0.2)
    watching.save(saved)
    pcoc("classes", saved)
    assert promise in capsys.readouterr().out
