"""Compares a model's head with the baselines."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pipeline.console import say, table
from pipeline.data.store import ClassRows, Store
from pipeline.errors import PcocError
from pipeline.evaluation import plots
from pipeline.evaluation.comparison import Embedded, calibrated, compare, estimates
from pipeline.evaluation.metrics import METRICS, Estimate
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import PROTOCOLS, TaskSet
from pipeline.evaluation.validation import embed, make_tasks
from pipeline.heads.statistics import Classes, class_means
from pipeline.model.files import weights_digest
from pipeline.model.network import Model
from pipeline.runs.embedding import features
from pipeline.runs.folders import earlier_model, job_run
from pipeline.runs.inputs import open_data, storage_root
from pipeline.runs.models import model_data, open_model
from pipeline.stages.settings import Evaluate
from pipeline.storage import Location
from pipeline.training.setup import held_out_images

BASE_IMAGES = 100  # Of each base class, for the baselines' class means.
SHEET = (3, 8)
Results = dict[str, dict[str, dict[str, Estimate]]]  # By protocol, method and metric.
_SHORT = {
    "known_accuracy": "known_acc",
    "support_accuracy": "support_acc",
    "incremental_accuracy": "incr_acc",
}


@dataclass(frozen=True)
class _Images:
    """A split's classes and, for the incremental protocols, the base classes' unseen images after them."""

    split: str
    classes: ClassRows
    held_out: ClassRows | None

    def parts(self) -> list[tuple[str, ClassRows]]:
        return [(self.split, self.classes), *([("train", self.held_out)] if self.held_out else [])]


def _protocols(config: Evaluate, model: Model, hold_out: int) -> list[str]:
    incremental = model.config.setting == "incremental"
    usual = [
        name
        for name, protocol in PROTOCOLS.items()
        if not protocol.varied and (not protocol.base or (incremental and hold_out))
    ]
    names: list[str] = list(dict.fromkeys(config.protocols or usual))
    if not hold_out and any(PROTOCOLS[name].base for name in names):
        raise PcocError("The incremental protocols need a model that was trained on this data with --hold-out.")
    if incremental and not hold_out:
        say("This I-PCOC model held out no images of this data (--hold-out), so the incremental protocols cannot run.")
    return names


def _measured_base(model: Model, store: Store, hold_out: int, config: Evaluate) -> Classes:
    classes = store.classes("train").without_last(hold_out).first(BASE_IMAGES)
    z = embed(model, features(model, store, [("train", classes)], config)).double()
    count = model.config.pseudo_count
    return Classes(z.new_full((len(classes),), count), count * class_means(z, torch.from_numpy(classes.labels())))


def _show(name: str, tasks: TaskSet, found: dict[str, dict[str, Estimate]]) -> None:
    lead = next(iter(found))
    columns = [metric for metric in METRICS if metric in found[lead]]

    def cell(value: Estimate | None, sign: str = "") -> str:
        return "" if value is None else f"{value.mean:{sign}.3f}±{value.summary()['ci95']:.3f}".replace("±0.", "±.")

    rows = [[method, *(cell(values.get(metric)) for metric in columns)] for method, values in found.items()]
    gains = {metric: found[lead][metric] - value for metric, value in found["ncm_cosine"].items() if metric in columns}
    rows.append([f"{lead} - ncm_cosine", *(cell(gains.get(metric), "+") for metric in columns)])
    say(f"\n{name}: {len(tasks)} tasks, with 95% intervals")
    table(["method", *(_SHORT.get(metric, metric) for metric in columns)], rows)


def _mistakes(store: Store, images: _Images, tasks: TaskSet, found: Outcomes) -> list[list[tuple[bytes, str]]]:
    """The images of the most confident mistakes, each once, with the truth and what was said."""
    where = [
        (split, row, c.names[k]) for split, c in images.parts() for row, k in zip(c.rows(), c.labels(), strict=True)
    ]
    rows = torch.cat([tasks.support, tasks.query], 1).numpy()
    labels = torch.cat([tasks.support_labels, tasks.labels], 1).numpy()
    wrong = np.argwhere(found.valid & ~found.hit)
    cells: dict[int, tuple[bytes, str]] = {}
    for task, query in wrong[np.lexsort((-found.nll[tuple(wrong.T)], -found.confidence[tuple(wrong.T)]))]:
        if len(cells) == SHEET[0] * SHEET[1]:
            break
        split, row, name = where[index := int(tasks.query[task, query])]
        said = where[rows[task, (labels[task] == found.best_known[task, query]).argmax()]][2]
        said = "NEW" if found.called_novel[task, query] else said
        truth = "new" if found.novel[task, query] else "is"
        caption = f"{truth}: {name}\nsaid: {said}\np = {found.confidence[task, query]:.3f}"
        cells.setdefault(index, (next(store.read(split, np.array([row])))[1], caption))
    return [list(cells.values())[start : start + SHEET[1]] for start in range(0, len(cells), SHEET[1])]


def _draw(store: Store, images: _Images, name: str, tasks: TaskSet, methods: dict[str, Outcomes], out: Path) -> None:
    plots.plot_roc(methods, name, out / "roc.png")
    plots.plot_reliability(calibrated(methods), name, out / "reliability.png")
    plots.plot_learning(calibrated(methods), name, out / "accuracy_by_examples.png")
    lead = next(iter(methods))
    mistakes = _mistakes(store, images, tasks, methods[lead])
    plots.contact_sheet(
        mistakes,
        f"{lead}'s most confident mistakes: {name}{'' if mistakes else ' (none)'}",
        out / "mistakes.png",
    )


def _write(results: Results, file: Path) -> None:
    plain = {p: {m: {k: e.summary() for k, e in row.items()} for m, row in rows.items()} for p, rows in results.items()}
    Location.of(file).write(json.dumps(plain, indent=1).encode())


def _differences(found: dict[str, dict[str, Estimate]]) -> dict[str, dict[str, Estimate]]:
    (lead, own), *others = found.items()
    return {f"{lead} - {name}": {k: own[k] - value for k, value in row.items() if k in own} for name, row in others}


def run(config: Evaluate) -> None:
    model = open_model(config.model or earlier_model(config)).requires_grad_(False)
    store = open_data(model_data(model, config.data), config, storage_root(config.storage), config.no_ray)
    hold_out = held_out_images(model, store)
    protocols = _protocols(config, model, hold_out)
    with_base = any(PROTOCOLS[name].base for name in protocols)
    images: dict[str, _Images] = {
        split: _Images(
            split,
            store.classes(split).first(config.val_images if split == "val" else None),
            store.classes("train").held_out(hold_out, split) if with_base else None,
        )
        for split in (config.split, "val")
    }

    def tasks_of(name: str, split: str, seed: int) -> tuple[TaskSet, list[str]]:
        protocol = replace(PROTOCOLS[name], tasks=config.tasks or PROTOCOLS[name].tasks)
        return make_tasks(protocol, images[split].classes, images[split].held_out, split, seed)

    tasks = {
        name: (tasks_of(name, config.split, config.seed), tasks_of(name, "val", config.seed + 1)[0])
        for name in protocols
    }
    inputs = {"model_weights": weights_digest(model)}
    with job_run("evaluate", config, store, inputs, "metrics.json", model.config.origin) as job:
        if job is None:
            return
        embedded = {split: features(model, store, found.parts(), config) for split, found in images.items()}
        base = _measured_base(model, store, hold_out, config) if with_base else None
        results: Results = {}
        for name, ((test, notes), validation) in tasks.items():
            methods = compare(
                model,
                Embedded(test, embedded[config.split]),
                Embedded(validation, embedded["val"]),
                base,
                config,
            )
            results[name] = estimates(methods, test.protocol.auroc_by_task)
            _show(name, test, results[name])
            for note in notes:
                say(note)
            if name == protocols[0]:
                _draw(store, images[config.split], name, test, methods, job.out)
            job.tracker.log(0, {f"{name}/{m}/{k}": e.mean for m, row in results[name].items() for k, e in row.items()})
        _write({name: _differences(found) for name, found in results.items()}, job.out / "differences.json")
        _write(results, job.out / "metrics.json")
        job.tracker.log_files([job.out / "metrics.json", job.out / "differences.json", *job.out.glob("*.png")])
        say("")
