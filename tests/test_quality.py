"""The shipped head on ResNet-18's features of real images."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from generated import bare_model

from pipeline.evaluation.as_method import RecognizerMethods
from pipeline.evaluation.baselines import taught_cosine
from pipeline.evaluation.features import files_embedder
from pipeline.evaluation.inbox_protocols import sample_inboxes
from pipeline.evaluation.methods import Thresholded
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.protocols import PROTOCOLS
from pipeline.heads.metric import Metric, Scatter
from pipeline.knowledge.examples import Example
from pipeline.knowledge.state import Knowledge
from pipeline.model.files import open_model
from pipeline.model.settings import ComputeSettings, EncoderSettings
from pipeline.store.store import ClassRows


class Domain:
    """The first 24 images of each class, and with `large` so many of the three largest. They are embedded once."""

    def __init__(self, hub, file, large=24):
        table = pq.read_table(file).to_pandas().sort_values("label", kind="stable")
        limits = np.where(table.label.isin(table.label.value_counts().index[:3]), large, 24)
        table = table[table.groupby("label").cumcount() < limits]
        model = open_model(hub("timm/resnet18.a1_in1k"), EncoderSettings(framing="whole", image_size=128))
        embed = files_embedder(model, ComputeSettings(device="cpu", precision="float32"), "An image")
        self.features = torch.from_numpy(embed(cell["bytes"] for cell in table.image))
        self.classes = ClassRows.packed(*np.unique(table.label, return_counts=True))

    def even(self):
        kept = self.classes.first(24)
        return self.features[kept.rows()], kept.compact()

    def scores(self, method, protocol="inbox", corrected=True):
        features, classes = self.even() if protocol == "inbox" else (self.features, self.classes)
        tasks, _ = sample_inboxes(replace(PROTOCOLS[protocol], tasks=10), classes, "test", 0, None)
        bare = bare_model(features.shape[1])
        bare.served = bare.served if corrected else bare.served.uncorrected()
        answer = getattr(RecognizerMethods(bare, features), method) if isinstance(method, str) else method
        return measure(answer(tasks.whole(features)), auroc_by_task=True)


@pytest.fixture(scope="module")
def plankton(hub, real_data):
    return Domain(hub, real_data / "plankton" / "test.parquet", large=300)


@pytest.mark.xdist_group("plankton")
def test_the_head_is_as_good_as_it_was_on_plankton_classes_that_it_has_never_seen(plankton):
    alone, together = plankton.scores("recognizer"), plankton.scores("discover")
    assert alone["known_accuracy"] > 0.68 and alone["auroc"] > 0.75 and alone["false_alarms"] < 0.08
    assert together["auroc"] > 0.84 and together["grouped"] > 0.35 and together["false_alarms"] < 0.08
    assert alone["novel_ece"] < 0.08 and together["novel_ece"] < 0.05
    assert together["auroc"] > plankton.scores("discover", corrected=False)["auroc"] + 0.03
    assert alone["auroc"] > plankton.scores(Thresholded(taught_cosine))["auroc"]


@pytest.mark.xdist_group("plankton")
def test_discover_gains_where_one_class_is_most_of_an_inbox(plankton):
    alone, together = (plankton.scores(method, "inbox_lopsided") for method in ("recognizer", "discover"))
    assert together["auroc"] > alone["auroc"] and together["false_alarms"] < 0.08
    alone, together = (plankton.scores(method, "inbox_lopsided_new") for method in ("recognizer", "discover"))
    assert together["auroc"] > alone["auroc"] + 0.05 and together["false_alarms"] < 0.08


@pytest.mark.xdist_group("plankton")
@pytest.mark.parametrize("large", [10, 200], ids=["even", "lopsided"])
def test_the_promised_rate_holds_on_real_classes(plankton, large):
    rng, features, counts = np.random.default_rng(0), plankton.features, plankton.classes.counts
    rows, alarms = np.split(np.arange(len(features)), counts.cumsum()[:-1]), []
    for _ in range(60):
        chosen = [rng.choice(np.flatnonzero(counts == 300)), *rng.choice(np.flatnonzero(counts == 24), 11, False)]
        parts = [np.split(rng.permutation(rows[k]), [large if k == chosen[0] else 10]) for k in chosen]
        examples = [Example(str(k), str(i), features[i].numpy()) for k, (own, _) in enumerate(parts) for i in own]
        classifier = Knowledge.blank(bare_model(features.shape[1])).taught(examples).calibrated().classifier
        alarms.append([classifier.classify_all(features[asked]).new.float().mean() for _, asked in parts])
    first, others = np.mean(alarms, 0)[0], np.mean(alarms, 0)[1:].mean()
    assert 0.02 < others < 0.056 and (large == 10 or first < 0.056)


def test_the_metric_earns_its_place_on_traffic_signs(hub, real_data, monkeypatch):
    signs = Domain(hub, real_data / "domains" / "signs.parquet")
    whitened = signs.scores("recognizer")["known_accuracy"]
    monkeypatch.setattr(Scatter, "metric", lambda self, centre: Metric(centre))
    assert whitened > signs.scores("recognizer")["known_accuracy"] + 0.03
