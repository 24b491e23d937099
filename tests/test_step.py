from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.functional import cross_entropy, nll_loss

from pipeline.episodes.task_shape import TaskShape
from pipeline.episodes.tasks import Tasks
from pipeline.model.compute import Compute
from pipeline.model.network import create_model
from pipeline.model.settings import EncoderSettings
from pipeline.store.store import ClassRows
from pipeline.training.inbox_loss import InboxLoss
from pipeline.training.learner import Learner
from pipeline.training.muon import Muon
from pipeline.training.objectives import ClosedSet, Lifelong
from pipeline.training.replay import batch_norms
from pipeline.training.settings import LoopSettings
from pipeline.training.step import Stepper, choose_parameters

CPU = Compute(torch.device("cpu"))


def episode(index):
    images = np.random.default_rng(0).integers(256, size=(80, 16, 16, 3), dtype=np.uint8)
    tasks = Tasks(
        ClassRows.packed(list("abcdefgh"), np.full(8, 10)),
        images.__getitem__,
        0,
        "photos",
        False,
        TaskShape(4, 3, 1, 3, 3),
    )
    return {name: torch.from_numpy(array) for name, array in tasks(index).items()}


def make_learner(chunk_size=None, backbone="conv4", compute=CPU):
    torch.manual_seed(0)
    learner = Learner(create_model(EncoderSettings(backbone=backbone), 16), Lifelong(4, 0.1), compute, chunk_size)
    compute.place(learner)
    choose_parameters(learner)
    return learner.train()


def gradients(learner):
    return {name: p.grad.clone() for name, p in learner.named_parameters() if p.requires_grad}


def backward(learner, index):
    learner.zero_grad()
    learner(episode(index))["loss"].backward()
    return gradients(learner)


def test_the_loss_is_the_query_loss_plus_the_adaptation_loss():
    learner, arrays = make_learner(), episode(0)
    z, labels, head = learner.model.project(learner.features(arrays)), arrays["labels"], learner.model.head
    support, query, anchor, follower = (arrays[name] for name in ("support", "query", "anchor", "follower"))
    query_loss = nll_loss(head.log_proba(z[support], labels[support], z[query]), labels[query].clamp(max=4))
    adaptation = cross_entropy(head.log_proba(z[anchor], labels[anchor] - 4, z[follower])[:, :3], labels[follower] - 4)
    assert learner(arrays)["loss"].item() == pytest.approx((query_loss + 0.1 * adaptation).item(), rel=1e-5)


@pytest.mark.parametrize(("chunk_size", "multiple"), [(7, 1), (16, 8), (None, 32)])
def test_chunks_and_padding_give_the_whole_gradient_when_normalisation_is_frozen(chunk_size, multiple):
    whole, chunked = make_learner().eval(), make_learner(chunk_size).eval()
    chunked.multiple, sizes = multiple, set()
    chunked.model.backbone.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    torch.testing.assert_close(backward(chunked, 0), backward(whole, 0), atol=1e-5, rtol=1e-3)
    assert all(size % multiple == 0 and size <= (chunk_size or 64) for size in sizes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("backbone", ["conv4", "networks:Small"])
def test_the_replay_gives_the_gradient_of_chunks_that_keep_their_graphs(backbone, dtype, monkeypatch):
    compute = Compute(CPU.device, dtype)
    found = backward(make_learner(10, backbone, compute), 0), torch.get_rng_state()
    monkeypatch.setattr("pipeline.training.learner.replayed", lambda chunks, *_: torch.cat([c() for c in chunks]))
    kept = backward(make_learner(10, backbone, compute), 0), torch.get_rng_state()
    torch.testing.assert_close(found, kept, atol=1e-5, rtol=1e-4)


def test_the_replay_sees_the_same_images_and_dropout_and_statistics_update_once():
    learner, inputs, dropped = make_learner(10, "networks:Small"), [], []
    once = deepcopy(learner)
    learner.model.backbone.register_forward_pre_hook(lambda _, given: inputs.append(given[0].clone()))
    learner.model.backbone[3].register_forward_pre_hook(lambda *_: dropped.append(torch.get_rng_state()))
    backward(learner, 0)
    chunks = -(-len(episode(0)["inputs"]) // 10)
    assert len(inputs) == 2 * chunks - 1 > 1  # The last chunk is kept, not replayed.
    for seen in (inputs, dropped):
        assert all(map(torch.equal, seen[: chunks - 1], seen[chunks:]))
    with torch.no_grad():
        once(episode(0))
    torch.testing.assert_close(batch_norms(learner)[0].state_dict(), batch_norms(once)[0].state_dict(), atol=0, rtol=0)
    assert batch_norms(learner)[0].num_batches_tracked == chunks


def test_only_the_last_chunk_keeps_a_graph_until_the_backward_pass():
    """Graphs that outlive their chunk split the heap, and memory then grows with the number of chunks."""
    learner, kept = make_learner(8), []
    learner.model.backbone.register_forward_hook(lambda _, given, output: kept.append(output.grad_fn is not None))
    learner(episode(0))
    assert len(kept) > 2 and kept == [False] * (len(kept) - 1) + [True]


def _worker(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    learner, exchanges = make_learner(8), []
    stepper = Stepper(learner, LoopSettings(), 1e-3, 1, workers=2)
    stepper.parallel.register_comm_hook(
        None, lambda state, bucket: exchanges.append(bucket.index()) or allreduce_hook(state, bucket)
    )
    stepper.backward([episode(rank)])
    single, before = gradients(learner), len(exchanges)
    learner.zero_grad()
    stepper.backward([episode(rank), episode(rank + 2)])
    torch.save((single, gradients(learner), exchanges[before:]), f"{folder}/{rank}.pt")
    dist.destroy_process_group()


def test_two_workers_give_the_mean_gradient_and_synchronise_once_a_step(tmp_path):
    torch.multiprocessing.start_processes(_worker, (tmp_path,), 2)
    alone = [backward(make_learner(8), index) for index in range(4)]
    assert "model.head.log_strength" in alone[0]
    for rank in range(2):
        single, double, buckets = torch.load(tmp_path / f"{rank}.pt")
        for found, count in ((single, 2), (double, 4)):
            mean = {name: sum(one[name] for one in alone[:count]) / count for name in found}
            torch.testing.assert_close(found, mean, atol=1e-5, rtol=1e-4)
        assert buckets and len(buckets) == len(set(buckets))


@pytest.mark.parametrize("chunk_size", [None, 16])
@pytest.mark.parametrize("backbone", ["resnet12", "resnet18", "networks:WithUnusedLayer"])
def test_every_trained_parameter_of_a_backbone_gets_a_gradient(backbone, chunk_size):
    found = backward(make_learner(chunk_size, backbone), 0)
    assert all(gradient.isfinite().all() for gradient in found.values())
    assert any("backbone" in name for name in found) and not any("unused" in name for name in found)


@pytest.mark.parametrize("chunk_size", [None, 16])
@pytest.mark.parametrize("objective", [Lifelong(4, 0.1), ClosedSet(4, True), ClosedSet(4, False)])
def test_a_step_reads_no_value_and_stays_on_its_device(objective, chunk_size):
    """Tensors on torch's meta device have no values, so whatever would make a GPU wait raises."""
    learner = make_learner(chunk_size)
    learner.objective, learner.multiple = objective, 8
    stepper = Stepper(learner.to("meta"), LoopSettings(), 1e-3, 1, workers=1)
    losses = stepper([{name: array.to("meta") for name, array in episode(0).items()}], 0.5)
    assert losses["loss"].is_meta and learner.model.output.weight.grad.is_meta


def test_no_repeats_enter_batch_norms_statistics():
    plain, padding = make_learner(), make_learner()
    padding.multiple = 32
    torch.testing.assert_close(backward(padding, 0), backward(plain, 0))
    torch.testing.assert_close(padding.state_dict(), plain.state_dict())


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (16, 1, 2, 2)])
def test_muon_steps_evenly_in_all_directions_and_keeps_the_norm(shape):
    torch.manual_seed(0)
    kernel = torch.nn.Parameter(torch.randn(shape, dtype=torch.float64))
    before = kernel.detach().clone()
    left, _, right = torch.linalg.svd(torch.randn_like(kernel).flatten(1), full_matrices=False)
    kernel.grad = (left * torch.logspace(0, -2, len(right)) @ right).view(shape)
    Muon([kernel], lr=0.01).step()
    moved = (before - kernel.detach()).flatten(1)
    along = (left.T @ moved @ right.T).diagonal()
    assert along.min() > 0.4 * along.max() > 0
    assert (kernel.norm() / before.norm()).item() == pytest.approx(1)
    assert (moved.norm() / before.norm()).item() == pytest.approx(0.01, rel=0.1)


def test_muon_leaves_a_kernel_whose_gradient_is_zero_and_moves_one_that_starts_at_zero():
    still, empty = (torch.nn.Parameter(torch.full((4, 3, 3, 3), value)) for value in (1.0, 0.0))
    still.grad, empty.grad = torch.zeros_like(still), torch.ones_like(empty)
    Muon([still, empty], lr=0.01).step()
    assert (still == 1).all() and (empty < 0).all()


@pytest.mark.parametrize("overflowing", ["backbone", "served"])
def test_a_float16_overflow_anywhere_makes_every_optimiser_skip_the_step(overflowing):
    torch.manual_seed(0)
    model = create_model(EncoderSettings(), 16)
    learner = Learner(model, InboxLoss(()), Compute(CPU.device, torch.float16))
    choose_parameters(learner)
    stepper = Stepper(learner, LoopSettings(optimizer="muon"), 1e-3, 1, workers=1)
    stepper.scaler = torch.amp.GradScaler("cpu", init_scale=1)
    arrays = episode(0)
    arrays["unlabelled"] = arrays["labels"][:0]
    weight = {"backbone": next(model.backbone.parameters()), "served": model.served.pairs.weight}[overflowing]
    before = deepcopy(dict(learner.named_parameters()))
    with weight.register_hook(lambda gradient: gradient * torch.inf):
        stepper([arrays], 0.5)
    torch.testing.assert_close(dict(learner.named_parameters()), before, atol=0, rtol=0)
    assert len(stepper.optimizers) == 3 and stepper.scaler.get_scale() == 0.5
    stepper([arrays], 0.5)
    assert all(p.isfinite().all() for p in learner.parameters())
    assert not torch.equal(model.served.pairs.weight, before["model.served.pairs.weight"])
