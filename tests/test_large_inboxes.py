"""Inboxes of several parts, and discovery and counts from the embeddings of bulk prediction."""

import numpy as np
import pytest
from generated import World
from samples import pcoc, picture, printed, write_classes
from sklearn.metrics import adjusted_rand_score

from pipeline import PcocError, Recognizer
from pipeline.knowledge.transductive import sort
from pipeline.model.embedder import stacked


@pytest.mark.parametrize("part", [400, 100], ids=["one meeting", "delegates of delegates"])
def test_parts_find_the_groups_of_the_whole_in_any_order(monkeypatch, part):
    monkeypatch.setattr("pipeline.knowledge.transductive.PART", part)
    world, sizes = World(), [150] * 4 + [300, 150, 100, 8]
    knowledge, truth = world.taught(range(4), 8), np.repeat(range(8), sizes)
    features = stacked([image for kind, size in enumerate(sizes) for image in world.images([kind], size)])
    found, order = sort(knowledge, features), world.rng.permutation(len(truth))
    assert (found.label == np.where(truth < 4, truth, -1)).mean() > 0.95
    assert adjusted_rand_score(truth[truth >= 4], found.group[truth >= 4]) > 0.95
    rare = found.groups[np.bincount(found.group[truth == 7]).argmax() - 1]  # Most parts hold one of it, or none.
    assert rare.size >= 6 and set(truth[rare.members]) == {7}
    assert adjusted_rand_score(found.group[order], sort(knowledge, features[order]).group) == 1


@pytest.fixture
def bulk(saved, tmp_path):
    write_classes(tmp_path / "inbox", {"a": 100, "b": 101, "x": 300, "y": 301}, 40, start=5, noise=15)
    (tmp_path / "inbox" / "a" / "broken.jpg").write_bytes(b"")
    pcoc("predict-bulk", saved, tmp_path / "inbox", "--out", tmp_path / "bulk", "--embeddings", "--no-ray")
    return tmp_path / "bulk"


def test_discover_says_of_the_embeddings_what_it_says_of_the_images(saved, bulk, tmp_path, capsys):
    expected = printed(capsys, "discover", saved, tmp_path / "inbox", "--format", "csv")
    flags = ("--format", "csv", "--report", tmp_path / "groups.html", "--sort-into", tmp_path / "sorted")
    rows = printed(capsys, "discover", saved, bulk, *flags)
    assert "Left out 1 files" in printed.said and len({row["group"] for row in rows}) > 2
    for row, other in zip(*(sorted(found, key=lambda row: row["path"]) for found in (rows, expected)), strict=True):
        assert [row[name] for name in ("path", "label", "group")] == [other[n] for n in ("path", "label", "group")]
        assert float(row["p_novel"]) == pytest.approx(float(other["p_novel"]), abs=1e-3)
    assert len(list(tmp_path.glob("sorted/*/*"))) == 160 and "New group 2" in (tmp_path / "groups.html").read_text()
    found = Recognizer.load(saved).discover_bulk(bulk)
    assert found.images["path"].to_pylist() == [row["path"] for row in rows]
    assert found.group.tolist() == [int(row["group"] or 0) for row in rows]


def test_what_was_taught_after_the_bulk_prediction_counts(saved, bulk):
    recognizer = Recognizer.load(saved)
    recognizer.teach([picture(300, 90 + n, noise=15) for n in range(6)], ["x"] * 6)
    recognizer.calibrate()
    assert {row.label: row.estimate for row in recognizer.count(bulk) if row.sample == "x"}["x"] > 35
    assert (recognizer.discover_bulk(bulk).label == recognizer.labels.index("x")).sum() > 35


def test_another_models_embeddings_and_none_at_all_are_refused(saved, bulk, trained, tmp_path):
    pcoc("predict-bulk", saved, tmp_path / "inbox", "--out", tmp_path / "plain", "--no-ray")
    for recognizer, source in ((saved, tmp_path / "plain"), (f"{trained}+turns", bulk)):
        with pytest.raises(PcocError, match="predict-bulk --embeddings"):
            pcoc("discover", recognizer, source)
