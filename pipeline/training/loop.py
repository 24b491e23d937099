"""The training loop of one worker. It knows of other workers only through `torch.distributed`."""

import math
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist

from pipeline.episodes.tasks import Episode
from pipeline.errors import PcocError
from pipeline.evaluation.compare.cross_validation import HeldOutImages
from pipeline.evaluation.scorecard import Scorecard
from pipeline.evaluation.validation.names import HeldOutNames
from pipeline.evaluation.validation.tasks import HeldOut, embed, known_score_quantiles
from pipeline.model.compute import Compute
from pipeline.model.files import snapshot
from pipeline.training.checkpoint import Best, Checkpoint, History, Progress, Tensors
from pipeline.training.learner import Learner
from pipeline.training.objectives import Arrays
from pipeline.training.plan import Plan
from pipeline.training.prefetch import prefetch
from pipeline.training.start import judged, measure_batch_norm, start_from_data, variants
from pipeline.training.step import DIVERGED, Stepper, choose_parameters, schedule

Report = Callable[[History, int], None]  # From rank 0: metrics, and the number of the last step.
Stream = Callable[[Callable[[int], Episode], range], Iterator[Episode]]


def local_stream(episodes: Callable[[int], Episode], indices: range) -> Iterator[Episode]:
    return map(episodes, indices)


def _validate(learner: Learner, plan: Plan, step: int, first: bool = False) -> tuple[Best, Tensors]:
    """Refits the head and validates. Returns the metrics and the weights."""
    model = learner.model
    compute = learner.compute
    start = plan.start
    validation = plan.validation
    if isinstance(validation, HeldOut | HeldOutNames):
        return Best(step=step, validation_scores=[], **dict(validation.scorecard(model.served))), snapshot(model)
    assert start
    if first and start.batch_norm:
        measure_batch_norm(model, start.sample, compute)
    features = validation.features(model, compute)
    if not features.isfinite().all():
        raise PcocError(f"The backbone's output is not finite at step {step}. {DIVERGED}")
    if first or start.when == "each validation":
        start_from_data(model, start, validation, features, compute)
    if isinstance(validation, HeldOutImages):
        return Best(step=step, validation_scores=[], **dict(validation.scorecard(model, features))), snapshot(model)
    candidates = [model] if first and not start.moving_features else [model, *variants(model, start, compute)]
    verdicts = [(one, *judged(one, start, validation, features)) for one in candidates]
    model, head, batches, scorecard = max(verdicts, key=lambda verdict: verdict[3].metrics["score"])
    if validation.served:
        scorecard = validation.of_served(model.served, embed(model, features))
    best = Best(step=step, validation_scores=known_score_quantiles(head, batches), **dict(scorecard))
    return best, snapshot(model) | {f"head.{name}": value for name, value in snapshot(head).items()}


def _logged(scorecard: Best) -> dict[str, float]:
    return {f"val_{name}": value for name, value in scorecard.metrics.items()}


def _first_checkpoint(learner: Learner, plan: Plan) -> Checkpoint:
    """The starting model competes with the trained ones."""
    best, weights = _validate(learner, plan, 0, first=True)
    weight = learner.model.output.weight
    progress = Progress(
        best=best,
        start=Scorecard(metrics=best.metrics, classes=best.classes),
        output_gain=(weight.square().mean() * weight.shape[1]).sqrt().item(),
        history=[(0, {**_logged(best), **learner.model.head_values(learner.objective.head)})],
    )
    return Checkpoint(progress, snapshot(learner), {}, weights)


def _checkpoint(plan: Plan, compute: Compute, rank: int, workers: int) -> Checkpoint | None:
    """Only rank 0, which writes it, reads it. On NFS another node could see an older one, or none."""
    found = [Checkpoint.load(plan.checkpoint) if rank == 0 and plan.checkpoint.exists() else None]
    if workers > 1:
        dist.broadcast_object_list(found, device=compute.device)
    return found[0]


class _Window:
    """Losses and timings since the last log. Closing it is where the host waits for the device."""

    def __init__(self) -> None:
        self.losses: list[Arrays] = []
        self.images = 0
        self.waited = 0.0
        self.began = time.perf_counter()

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
                f"The {'loss' if len(bad) else 'gradient'} is not finite at step {at}, so training stopped. {DIVERGED}"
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
    per_step = plan.settings.tasks_per_step or workers
    saved = _checkpoint(plan, compute, rank, workers)
    step, cursor = (saved.progress.step, saved.progress.cursor) if saved else (0, 0)
    left = math.ceil((settings.tasks - cursor) / per_step) if settings.steps is None else settings.steps - step
    indices = range(cursor + rank, cursor + left * per_step, workers)
    # The data workers start up while the model does.
    with prefetch(stream(plan.episodes, indices) if indices else iter(()), compute.device) as episodes:
        learner = plan.learner(compute)
        compute.place(learner)
        if plan.keep_statistics and not (plan.frozen or settings.chunk_size):  # Chunks then change no gradient.
            learner.chunk_size = learner.chunk_to_fit()
        if rank == 0 and not saved:
            torch.manual_seed(settings.seed)
            _first_checkpoint(learner, plan).save(plan.checkpoint)
        saved = saved or _checkpoint(plan, compute, rank, workers)
        assert saved
        _Worker(plan, learner, saved, rank, workers).run(episodes, step + max(left, 0), report)


class _Worker:
    def __init__(self, plan: Plan, learner: Learner, saved: Checkpoint, rank: int, workers: int) -> None:
        self.plan = plan
        self.learner = learner
        self.rank = rank
        self.workers = workers
        self.progress = saved.progress
        self.best_weights = saved.best
        self.saved_at = time.monotonic()
        learner.load_state_dict(learner.state_dict() | saved.learner)
        choose_parameters(learner, plan.start.given if plan.start else ())
        self.stepper = Stepper(learner, plan.settings, plan.lr, saved.progress.output_gain, workers)
        self.stepper.load_state(saved.optimizer)
        if saved.progress.scaler:
            self.stepper.scaler.load_state_dict(saved.progress.scaler)

    def run(self, episodes: Iterator[Arrays], last: int, report: Report) -> None:
        settings = self.plan.settings
        cursor = self.progress.cursor
        window = _Window()
        per_step = settings.tasks_per_step or self.workers
        validate_every = settings.validate_every or max(20, last // 10)
        if self.rank == 0:
            report(self.progress.history, last)
        for step in range(self.progress.step + 1, last + 1):
            asked = time.perf_counter()
            mine = [next(episodes) for _ in range(per_step // self.workers)]
            window.waited += time.perf_counter() - asked
            window.images += sum(len(episode["inputs"]) for episode in mine)
            _seed(self.learner.compute.device, settings.seed << 32 | cursor + self.rank)
            # By episodes, so that resuming with another number of workers does not move the learning rate.
            share = (cursor + per_step / 2) / (cursor + (last - step + 1) * per_step)
            if settings.steps is not None:
                share = (step - 0.5) / last
            window.losses.append(self.stepper(mine, share))
            cursor += per_step
            validating = step % validate_every == 0 or step == last
            if validating or step % settings.log_every == 0 or step == 1:
                metrics = window.close(self.learner, step, self.workers)
                if self.rank == 0:
                    metrics["lr"] = self.plan.lr * schedule(share)
                    report([(step, self._record(step, cursor, metrics, validating))], last)
                window = _Window()

    def _record(self, step: int, cursor: int, metrics: dict[str, float], validating: bool) -> dict[str, float]:
        """Validates and checkpoints when they are due, and gives all the metrics of this step."""
        model = self.learner.model
        best = self.progress.best
        if validating:
            scorecard, weights = _validate(self.learner, self.plan, step)
            metrics = metrics | _logged(scorecard)
            if scorecard.metrics["score"] >= best.metrics["score"]:
                best = scorecard
                self.best_weights = weights
        metrics = metrics | model.head_values(self.learner.objective.head)
        history = [*self.progress.history, (step, metrics)]
        scaler = self.stepper.scaler.state_dict()
        now = {"step": step, "cursor": cursor, "best": best, "history": history, "scaler": scaler}
        self.progress = self.progress.model_copy(update=now)
        if validating or time.monotonic() - self.saved_at >= self.plan.settings.checkpoint_seconds:
            state = snapshot(self.learner), self.stepper.state(), self.best_weights
            Checkpoint(self.progress, *state).save(self.plan.checkpoint)
            self.saved_at = time.monotonic()
        return metrics


def _seed(device: torch.device, seed: int) -> None:
    """Dropout, too, depends on the episode alone, so a resumed run repeats an undisturbed one."""
    torch.default_generator.manual_seed(hash((seed, 0)) % 2**32)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
