"""Training the head that users are served: its episodes, its loss, and the job across domains."""

import json

import numpy as np
import pytest
import torch
from generated import World
from samples import (
    checkpoint,
    examples,
    finish,
    interrupted_after,
    keys,
    launch,
    p_novel,
    pcoc,
    picture,
    query,
    run_id,
    status,
    write_classes,
)

from pipeline import PcocError, PosteriorHead, Recognizer
from pipeline.episodes.inboxes import Inboxes
from pipeline.evaluation.scorecard import Scorecard, margin
from pipeline.heads.constants import DIMENSIONS
from pipeline.heads.cues import Alone
from pipeline.heads.network import default_head
from pipeline.heads.statistics import Classes
from pipeline.heads.support import Support
from pipeline.model.embedder import stacked
from pipeline.model.files import load_model
from pipeline.store.store import ClassRows


def test_episodes_have_the_shapes_that_users_bring():
    classes = ClassRows.packed([""] * 300, np.full(300, 400))
    rows = []
    for episode in map(Inboxes(classes, lambda rows: rows[:, None], 0, "none", False), range(1500)):
        shots, asked = np.bincount(episode["labels"][episode["support"]]), episode["labels"][episode["query"]]
        assert shots.all() and len(np.unique(episode["inputs"])) == len(episode["inputs"])
        rows.append([len(shots), shots.max(), len(asked), np.mean(asked >= len(shots))])
    least, most = np.min(rows, 0), np.max(rows, 0)
    assert least.tolist() == [1, 1, 1, 0] and most[:2].tolist() == [200, 50] and most[2] > 2000 and most[3] > 0.9


def test_where_classes_are_large_a_known_or_a_new_one_is_often_most_of_an_inbox():
    classes, largest = ClassRows.packed([""] * 40, np.maximum(1000 // np.arange(1, 41), 15)), []
    for episode in map(Inboxes(classes, lambda rows: rows[:, None], 0, "none", False), range(300)):
        sizes = np.bincount(episode["labels"][episode["query"]])
        if sizes.max() > max(100, 0.6 * sizes.sum()):
            largest.append(sizes.argmax() <= episode["labels"][episode["support"]].max())
    assert largest.count(True) > 25 and largest.count(False) > 10


def test_without_its_correction_the_head_is_the_papers_in_the_whitened_space():
    world, head = World(), default_head().uncorrected()
    support = Support.of(stacked(world.images(range(4), 3)), torch.arange(4).repeat_interleave(3))
    alone, z = Alone.of(support), stacked(world.images(range(6), 2))
    # Taught images and queries lie in a space of 16 dimensions, where Eq. 8 can be applied to the vectors themselves.
    sums, x = alone.views[0].sums.double(), torch.nn.functional.normalize(alone.metrics[0](z)).double()
    basis = torch.linalg.qr(torch.cat([sums, x]).T).Q * DIMENSIONS**0.5
    paper = PosteriorHead(**head.posterior.values())
    known, novel = paper.log_likelihood(Classes(support.counts.double(), sums @ basis).frozen(x @ basis))
    found = head.each(alone, z)
    torch.testing.assert_close(found.known, known.log_softmax(1).float(), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        found.score, (novel[:, 0] - known.logsumexp(1) + np.log(4)).float(), atol=1e-3, rtol=1e-3
    )
    assert (default_head().each(alone, z).score - found.score).abs().max() > 0.5


def test_a_gain_has_a_paired_interval_over_classes():
    def scorecard(*scores):
        return Scorecard(metrics={}, classes={"own": list(scores)})

    assert margin(scorecard(0.9, 0.6, 0.8), scorecard(0.8, 0.6, 0.6)) == pytest.approx(4.303 * 0.1 / 3**0.5, rel=1e-3)


def test_on_one_data_set_the_gradient_reaches_the_head_the_output_layer_and_the_encoder(train, trained, tmp_path):
    flags = ("--init", trained, "--objective", "served", "--steps", 6, keys(weight_decay=0))
    learned, before = checkpoint(train(tmp_path, *flags)).learner, load_model(trained).state_dict()
    first_layer = next(name for name in before if name.startswith("backbone.") and before[name].ndim == 4)
    for name in (first_layer, "output.weight", "served.pairs.weight", "served.posterior.log_noise_var"):
        assert not torch.equal(learned[f"model.{name}"], before[name]), name


@pytest.fixture(scope="module")
def job(train, trained, tmp_path_factory):
    """Three domains, seen by two backbones."""
    root = tmp_path_factory.mktemp("domains")
    sources = [
        write_classes(root / name, {str(k): 500 + 20 * n + k for k in range(12)}, 14, noise=50 + 10 * n)
        for n, name in enumerate(("moths", "tiles", "seeds"))
    ]
    flags = ("--tasks", 120, "--validate-every", 30, keys(val_tasks=15), keys(log_every=10), "--checkpoint-seconds", 0)
    backbones = (trained, train(root / "untrained", "--steps", 0))
    return (
        "meta-train",
        "--preset",
        "domains",
        "--threads",
        1,
        *flags,
        "--head",
        "untrained",
        "--backbones",
        *backbones,
        "--domains",
        *sources,
    )


@pytest.fixture(scope="module")
def head(job, tmp_path_factory):
    pcoc(*job, "--no-ray", "--out", out := tmp_path_factory.mktemp("head"))
    return out


def test_the_domains_job_learns_and_validates_on_a_whole_domain(head):
    progress = checkpoint(head).progress
    assert progress.history[-1][1]["val_discover_nll"] < 0.8 * progress.start.metrics["discover_nll"]
    logged = {key for (key,) in query("select key from metrics where run_uuid = ?", run_id(head))}
    assert {"val_seeds/auroc", "val_seeds/discover_auroc", "val_seeds/ncm_cosine_auroc"} <= logged
    assert not any("moths" in key or "tiles" in key for key in logged) and status(head) == "FINISHED"


def test_the_domains_job_starts_from_the_shipped_head_and_keeps_it_if_training_harms(job, tmp_path):
    usual = [flag for flag in job if flag not in ("--head", "untrained")]
    pcoc(*usual, "--no-ray", "--out", tmp_path, "--steps", 4, "--served-lr", 0.5)
    assert not torch.equal(checkpoint(tmp_path).learner["model.served.pairs.weight"], default_head().pairs.weight)
    torch.testing.assert_close(load_model(tmp_path).served.state_dict(), default_head().state_dict())


def test_the_domains_job_resumes_to_the_same_weights_and_embeds_nothing_again(job, head, tmp_path, capsys):
    with interrupted_after(0.6):
        pcoc(*job, "--no-ray", "--out", tmp_path)
    pcoc(*job, "--no-ray", "--out", tmp_path)
    torch.testing.assert_close(checkpoint(tmp_path).learner, checkpoint(head).learner, atol=0, rtol=0)
    assert "Embedding" not in capsys.readouterr().out


@pytest.mark.processes
def test_two_workers_on_ray_train_the_same_head_as_one_without(cluster, job, tmp_path):
    short = ("--steps", 5, "--served-lr", 0.0003)
    assert "2 CPU workers" in finish(launch(*job, *short, "--workers", 2, "--out", tmp_path / "two", env=cluster[1]))
    pcoc(*job, *short, "--no-ray", "--out", tmp_path / "one")
    torch.testing.assert_close(*(checkpoint(tmp_path / name).learner for name in ("one", "two")), atol=1e-4, rtol=1e-3)


def test_a_recogniser_keeps_the_head_that_it_was_given(head, trained, tmp_path):
    write_classes(tmp_path / "photos", {name: 100 + k for k, name in enumerate("abcd")}, 6)
    pcoc("teach", trained, tmp_path / "photos", "--head", head, "--out", tmp_path / "r")
    own, usual, images = Recognizer.load(tmp_path / "r"), Recognizer.load(trained), [picture(100, 50), picture(200, 0)]
    torch.testing.assert_close(own.knowledge.model.served.state_dict(), load_model(head).served.state_dict())
    usual.teach(*examples(dict.fromkeys("abcd", 6)))
    assert p_novel(own, images) != pytest.approx(p_novel(usual, images), abs=1e-3)
    assert str(trained) not in json.dumps(load_model(head).config.origin.settings)
    with pytest.raises(PcocError, match="keeps its head"):
        Recognizer.load(tmp_path / "r", head=head)


def test_too_few_domains_and_one_named_twice_are_refused(job, tmp_path):
    with pytest.raises(PcocError, match="at least two"):
        pcoc(*job[:-2], "--no-ray", "--out", tmp_path)
    with pytest.raises(PcocError, match="Name each domain once"):
        pcoc(*job, job[-1], "--no-ray", "--out", tmp_path)


def test_val_domains_names_the_domains_that_validate(job, tmp_path):
    *command, moths, tiles, seeds = job
    pcoc(*command, tiles, seeds, "--val-domains", moths, "--no-ray", "--out", tmp_path, "--steps", 1)
    logged = {key for (key,) in query("select key from metrics where run_uuid = ?", run_id(tmp_path))}
    assert {key.partition("/")[0] for key in logged if "/" in key} == {"val_moths", "best_val_moths"}
