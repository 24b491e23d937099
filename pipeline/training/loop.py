"""The training loop of one worker. It knows of other workers only through `torch.distributed`."""

import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy

import torch
import torch.distributed as dist

from pipeline.data.episodes import Episode, Episodes
from pipeline.errors import PcocError
from pipeline.evaluation.validation import known_score_quantiles
from pipeline.model.compute import Compute
from pipeline.model.files import snapshot
from pipeline.training.checkpoint import Best, Checkpoint, History, Progress
from pipeline.training.learner import Learner
from pipeline.training.objectives import Arrays
from pipeline.training.plan import Plan
from pipeline.training.prefetch import prefetch
from pipeline.training.start import cpu_head, measure_batch_norm, start_from_data
from pipeline.training.step import Stepper, choose_parameters, schedule

Report = Callable[[History, int], None]  # From rank 0: metrics, and the number of the last step.
Stream = Callable[[Episodes, range], Iterator[Episode]]


def local_stream(episodes: Episodes, indices: range) -> Iterator[Episode]:
    return map(episodes, indices)


def _validate(learner: Learner, plan: Plan, step: int, first: bool = False) -> tuple[Best, dict[str, float]]:
    """The model's standing, and the metrics to log for it."""
    model, compute = learner.model, learner.compute
    if first and plan.start.batch_norm:
        measure_batch_norm(model, plan.start.sample, compute)
    features = plan.validation.features(model, compute)
    if not features.isfinite().all():
        raise PcocError(f"The backbone's output is not finite at step {step}. Lower --lr, or try --precision float32.")
    if first or plan.start.when == "each validation":
        start_from_data(model, plan.start, plan.validation, features, compute)
    head, batch = cpu_head(model), plan.validation.batch(model, features)
    metrics = plan.validation.score(head, batch)
    best = Best(step=step, metrics=metrics, validation_scores=known_score_quantiles(head, batch))
    return best, {f"val_{name}": value for name, value in metrics.items()}


def _first_checkpoint(learner: Learner, plan: Plan) -> Checkpoint:
    """The starting model competes with the trained ones."""
    best, metrics = _validate(learner, plan, 0, first=True)
    weight = learner.model.output.weight
    progress = Progress(
        best=best,
        output_gain=(weight.square().mean() * weight.shape[1]).sqrt().item(),
        history=[(0, {**metrics, **learner.model.head.values()})],
    )
    return Checkpoint(progress, snapshot(learner), {}, snapshot(learner.model))


class _Window:
    """Losses and timings since the last log. Closing it is where the host waits for the device."""

    def __init__(self) -> None:
        self.losses: list[Arrays] = []
        self.images, self.waited, self.began = 0, 0.0, time.perf_counter()

    def close(self, learner: Learner, step: int, workers: int) -> dict[str, float]:
        names = list(self.losses[0])
        table = torch.stack([torch.stack(list(losses.values())) for losses in self.losses])
        broken = ~torch.stack([p.isfinite().all() for p in learner.parameters()]).all()
        totals = torch.cat([table.flatten(), table.new_tensor([self.images, self.waited]), broken[None]])
        if workers > 1:
            dist.all_reduce(totals)  # Every worker then reaches the same verdict.
        *_, images, waited, broken_weights = totals.tolist()
        table = totals[:-3].view_as(table).cpu() / workers
        bad = (~table.isfinite().all(1)).nonzero()
        if len(bad) or broken_weights:
            at = step - len(table) + 1 + int(bad[0]) if len(bad) else step
            raise PcocError(
                f"The {'loss' if len(bad) else 'gradient'} is not finite at step {at}, so training stopped. "
                "Lower --lr, or try --precision float32."
            )
        seconds = time.perf_counter() - self.began
        return {
            **dict(zip(names, table.mean(0).tolist(), strict=True)),
            "images_per_second": images / seconds,
            "data_wait_share": waited / workers / seconds,
        }


def train(plan: Plan, compute: Compute, report: Report, stream: Stream = local_stream) -> None:
    """Trains from the plan's checkpoint, or from the start if there is none, until the budget is spent."""
    rank, workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    settings = plan.settings
    learner = Learner(plan.model(), deepcopy(plan.objective), compute, settings.chunk_size, plan.train_size)
    compute.place(learner)
    if rank == 0 and not plan.checkpoint.exists():
        torch.manual_seed(settings.seed)
        _first_checkpoint(learner, plan).save(plan.checkpoint)
    if workers > 1:
        dist.barrier()
    saved = Checkpoint.load(plan.checkpoint)
    progress, best, best_weights = saved.progress, saved.progress.best, saved.best
    learner.load_state_dict(saved.learner)
    choose_parameters(learner, learn_temperature="temperature" not in plan.start.given)
    stepper = Stepper(learner, settings, plan.lr, progress.output_gain, workers)
    stepper.load_state(saved.optimizer)
    if progress.scaler:
        stepper.scaler.load_state_dict(progress.scaler)

    cursor, history = progress.cursor, list(progress.history)
    per_step = settings.tasks_per_step or workers
    last = (
        settings.steps
        if settings.steps is not None
        else progress.step + math.ceil((settings.tasks - cursor) / per_step)
    )
    validate_every = settings.validate_every or max(20, last // 10)
    if rank == 0:
        report(list(history), last)
    if last <= progress.step:
        return
    indices = range(cursor + rank, cursor + (last - progress.step) * per_step, workers)
    episodes = prefetch(stream(plan.episodes, indices), compute.device)
    window, saved_at = _Window(), time.monotonic()

    for step in range(progress.step + 1, last + 1):
        asked = time.perf_counter()
        mine = [next(episodes) for _ in range(per_step // workers)]
        window.waited += time.perf_counter() - asked
        window.images += sum(len(episode["inputs"]) for episode in mine)
        _seed(compute.device, settings.seed << 32 | cursor + rank)
        window.losses.append(stepper(mine, (step - 0.5) / last))
        cursor += per_step
        validating = step % validate_every == 0 or step == last
        if not (validating or step % settings.log_every == 0 or step == 1):
            continue
        metrics = window.close(learner, step, workers)
        if rank == 0:
            metrics |= {"lr": plan.lr * schedule((step - 0.5) / last), **learner.model.head.values()}
            if validating:
                standing, scores = _validate(learner, plan, step)
                metrics |= scores
                if standing.metrics["score"] >= best.metrics["score"]:
                    best, best_weights = standing, snapshot(learner.model)
            history.append((step, metrics))
            if validating or time.monotonic() - saved_at >= settings.checkpoint_seconds:
                now = {"step": step, "cursor": cursor, "best": best, "history": history}
                progress = progress.model_copy(update={**now, "scaler": stepper.scaler.state_dict()})
                Checkpoint(progress, snapshot(learner), stepper.state(), best_weights).save(plan.checkpoint)
                saved_at = time.monotonic()
            report([(step, metrics)], last)
        window = _Window()


def _seed(device: torch.device, seed: int) -> None:
    """Dropout, too, depends on the episode alone, so a resumed run repeats an undisturbed one."""
    torch.default_generator.manual_seed(hash((seed, 0)) % 2**32)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
