"""The shipped head on ResNet-18's features of real images."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import torch
from generated import bare_model

from pipeline.data.store import ClassRows
from pipeline.evaluation.features import files_embedder
from pipeline.evaluation.inbox import sample_inboxes
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.protocols import PROTOCOLS
from pipeline.evaluation.served import Served
from pipeline.heads.metric import Metric, Scatter
from pipeline.model.files import open_model
from pipeline.model.settings import ComputeSettings, EncoderSettings


def scorer(hub, file):
    """Embeds the images once, and gives a function that scores a method on ten inboxes of them."""
    table = pq.read_table(file).to_pandas().groupby("label").head(24).sort_values("label", kind="stable")
    model = open_model(hub("timm/resnet18.a1_in1k"), EncoderSettings(framing="whole", image_size=128))
    embed = files_embedder(model, ComputeSettings(device="cpu", precision="float32"), "An image")
    features = torch.from_numpy(embed(cell["bytes"] for cell in table.image))
    names, counts = np.unique(table.label, return_counts=True)
    tasks, _ = sample_inboxes(replace(PROTOCOLS["inbox"], tasks=10), ClassRows.packed(names, counts), "test", 0, None)

    def of(method, corrected=True):
        bare = bare_model(features.shape[1])
        bare.served = bare.served if corrected else bare.served.uncorrected()
        return measure(getattr(Served(bare, features), method)(tasks.whole(features)), auroc_by_task=True)

    return of


def test_the_head_is_as_good_as_it_was_on_plankton_which_it_has_never_seen(hub, real_data):
    scores = scorer(hub, real_data / "plankton" / "test.parquet")
    alone, together = scores("recognizer"), scores("discover")
    assert alone["known_accuracy"] > 0.68 and alone["auroc"] > 0.75 and alone["false_alarms"] < 0.08
    assert together["auroc"] > 0.84 and together["grouped"] > 0.35 and together["false_alarms"] < 0.08
    assert alone["novel_ece"] < 0.08 and together["novel_ece"] < 0.05
    assert together["auroc"] > scores("discover", corrected=False)["auroc"] + 0.03


def test_the_metric_earns_its_place_on_traffic_signs(hub, real_data, monkeypatch):
    scores = scorer(hub, real_data / "domains" / "signs.parquet")
    whitened = scores("recognizer")["known_accuracy"]
    monkeypatch.setattr(Scatter, "metric", lambda self, centre: Metric(centre))
    assert whitened > scores("recognizer")["known_accuracy"] + 0.03
