"""Compares a model's head with the baselines."""

import json
from pathlib import Path

import torch

from pipeline.console import say, some, table
from pipeline.errors import PcocError
from pipeline.evaluation.benchmark import oddities
from pipeline.evaluation.benchmark.comparison import EmbeddedTasks, calibrated, compare, estimates, fitted_on
from pipeline.evaluation.benchmark.images import Images
from pipeline.evaluation.features import files_embedder
from pipeline.evaluation.metrics import METRICS, OF_VERDICTS, Estimate
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import PROTOCOLS, TaskSet
from pipeline.evaluation.validation.tasks import embed
from pipeline.heads.statistics import Classes, class_means
from pipeline.jobs.embedding import store_features
from pipeline.jobs.inputs import open_data
from pipeline.jobs.settings import Evaluate
from pipeline.locations import Location, user_path
from pipeline.model.files import fingerprints, with_head
from pipeline.model.network import Model, ModelConfig
from pipeline.plugins import source_files
from pipeline.reports import plots
from pipeline.runs.folders import earlier_model, job_run
from pipeline.runs.models import find_model, model_data
from pipeline.runs.settings import storage_root
from pipeline.schema import Framing
from pipeline.store.embeddings import Embeddings, holds_embeddings
from pipeline.store.store import Store
from pipeline.training.setup import held_out_images, settle_on

_PLOTS = ("roc.png", "reliability.png", "accuracy_by_examples.png", "mistakes.png")
FILES = ("metrics.json", "differences.json", "notes.json", *_PLOTS)
_OF_INBOX = ("known_accuracy", "auroc", "found_at_5", *OF_VERDICTS)
_OF_OTHERS = tuple(name for name in METRICS if name not in _OF_INBOX[2:])
Estimates = dict[str, dict[str, dict[str, Estimate]]]  # By protocol, method and metric.
_SHORT = {
    "known_accuracy": "known_acc",
    "support_accuracy": "support_acc",
    "incremental_accuracy": "incr_acc",
}


def _protocols(config: Evaluate, model: Model, hold_out: int) -> list[str]:
    incremental = model.config.setting == "incremental"
    usual = [
        name
        for name, protocol in PROTOCOLS.items()
        if name != "varied" and not name.startswith("inbox_") and (not protocol.base or (incremental and hold_out))
    ]
    names: list[str] = list(dict.fromkeys(config.protocols or usual))
    if not hold_out and any(PROTOCOLS[name].base for name in names):
        raise PcocError("The incremental protocols need a model that was trained on this data with --hold-out.")
    if incremental and not hold_out:
        say("This I-PCOC model held out no images of this data (--hold-out), so the incremental protocols cannot run.")
    return names


def _measured_base(model: Model, store: Store, hold_out: int, config: Evaluate) -> Classes:
    """From as many images of each class as the model's own means have seen."""
    trained = model.config.origin.settings if model.config.origin else {}
    classes = store.classes("train").without_last(hold_out).first(trained.get("frozen_images"))
    z = embed(model, store_features(model, store, [("train", classes)], config).whole()).double()
    count = model.config.pseudo_count
    return Classes(z.new_full((len(classes),), count), count * class_means(z, torch.from_numpy(classes.labels())))


def _show(name: str, tasks: TaskSet, found: dict[str, dict[str, Estimate]]) -> None:
    lead = next(iter(found))
    columns = [
        m for m in (_OF_INBOX if tasks.protocol.inbox else _OF_OTHERS) if any(m in row for row in found.values())
    ]

    def cell(value: Estimate | None, sign: str = "") -> str:
        return "" if value is None else f"{value.mean:{sign}.3f}±{value.summary()['ci95']:.3f}".replace("±0.", "±.")

    rows = [[method, *(cell(values.get(metric)) for metric in columns)] for method, values in found.items()]
    gains = {metric: found[lead][metric] - value for metric, value in found["ncm_cosine"].items() if metric in columns}
    rows.append([f"{lead} - ncm_cosine", *(cell(gains.get(metric), "+") for metric in columns)])
    say(f"\n{name}: {len(tasks)} tasks, with 95% intervals")
    table(["method", *(_SHORT.get(metric, metric) for metric in columns)], rows)


def _draw(images: Images, name: str, tasks: TaskSet, methods: dict[str, Outcomes], out: Path) -> None:
    plots.plot_roc(methods, name, out / "roc.png")
    plots.plot_reliability(calibrated(methods), name, out / "reliability.png")
    plots.plot_learning(calibrated(methods), name, out / "accuracy_by_examples.png")
    if isinstance(images.store, Embeddings):
        return
    lead = next(iter(methods))
    mistakes = images.mistakes(tasks, methods[lead])
    plots.contact_sheet(
        mistakes,
        f"{lead}'s most confident mistakes: {name}{'' if mistakes else ' (none)'}",
        out / "mistakes.png",
    )


def _write(results: Estimates, file: Path) -> None:
    plain = {p: {m: {k: e.summary() for k, e in row.items()} for m, row in rows.items()} for p, rows in results.items()}
    Location.of(file).write(json.dumps(plain, indent=1).encode())


def _differences(found: dict[str, dict[str, Estimate]]) -> dict[str, dict[str, Estimate]]:
    (lead, own), *others = found.items()
    return {f"{lead} - {name}": {k: own[k] - value for k, value in row.items() if k in own} for name, row in others}


def _images(config: Evaluate, store: Store, hold_out: int) -> tuple[Images, Images, list[str]]:
    """Those to report on, those to fit the baselines on, and notes on the choice."""
    split = config.split
    notes = []
    if not any(len(store.classes(other)) for other in ("val", "test")):
        split = "train"
        notes.append("The data has no test split, so all of its classes are used.")

    def of(split: str) -> Images:
        held_out = store.classes("train").held_out(hold_out, split) if hold_out else None
        classes = store.classes(split).first(config.val_images if split == "val" else None)
        return Images(store, split, classes, held_out, config.taught_from, config.new_share)

    if len(store.classes("val")) < 2:
        notes.append("There are no validation classes, so the baselines are fitted on other draws of these very ones.")
    return of(split), of("val" if len(store.classes("val")) > 1 else split), notes


def _seen_in_training(model: Model, images: Images) -> list[str]:
    origin = model.config.origin
    if origin is None:
        return []
    return [name for name in images.classes.names if name in set(origin.classes)]


def _inputs(config: Evaluate) -> tuple[Model, Store]:
    if config.data and not config.image_column and holds_embeddings(file := user_path(config.data)):
        config.warn_idle("on ready-made embeddings", "model", "framing", "average_turns")
        given = Embeddings.of(file, config)
        own = ModelConfig(backbone="none", framing=Framing(size=1), width=given.width, dim=given.width)
        return Model(own, torch.nn.Identity()).requires_grad_(False), given
    model = find_model(config.model or earlier_model(config), config).requires_grad_(False)
    store = open_data(model_data(model, config.data), config, storage_root(config.storage), config.no_ray)
    settle_on(store, model)
    return model, store


def run(config: Evaluate) -> None:
    own_code = source_files(config.methods)
    served, store = _inputs(config)
    served = with_head(served, config.head)
    hold_out = held_out_images(served, store)
    protocols = _protocols(config, served, hold_out)
    if isinstance(store, Embeddings) and (
        odd := [n for n in protocols if PROTOCOLS[n].oddity in oddities.NEED_PICTURES]
    ):
        raise PcocError(f"{odd[0]} needs images, and {config.data} has only embeddings.")
    strays = open_data(config.strays, config, storage_root(config.storage), config.no_ray) if config.strays else None
    with_base = any(PROTOCOLS[name].base for name in protocols)
    test, val, remarks = _images(config, store, hold_out if with_base else 0)
    if seen := _seen_in_training(served, test):
        remarks.append(
            f"Warning: the model was trained on {len(seen)} of these {len(test.classes)} classes, "
            f"so the scores are too good: {some(seen)}."
        )
    if own_code and (streams := [name for name in protocols if not PROTOCOLS[name].teaches]):
        remarks.append(f"Your own methods need a fixed support set, so they are left out of {', '.join(streams)}.")
    # Baselines are fitted on tasks like those that they are scored on, but need new classes in them.
    tasks = {
        name: (
            test.tasks(name, config.tasks, config.seed),
            val.tasks("inbox" if PROTOCOLS[name].inbox else name, config.tasks, config.seed + 1)[0],
        )
        for name in protocols
    }
    inputs = fingerprints(served, "model") | ({"strays_fingerprint": strays.manifest.fingerprint} if strays else {})
    with job_run("evaluate", config, [store], inputs, FILES, served.config.origin) as job:
        if job is None:
            return
        embedded = {
            i.split: store_features(served, store, i.parts(), config).whole()
            for i in {i.split: i for i in (test, val)}.values()
        }
        model = served
        results = Estimates()
        if not served.config.validation_scores:
            model = fitted_on(
                served, EmbeddedTasks(val.tasks("open_set", None, config.seed + 1)[0], embedded[val.split])
            )
        base = _measured_base(model, store, hold_out, config) if with_base else None
        for name, ((drawn, notes), fitting) in tasks.items():
            own = embedded[test.split]
            oddity = drawn.protocol.oddity
            if oddity in oddities.NEED_PICTURES:
                further = files_embedder(served, config, "An altered image")(oddities.pictures(oddity, test, strays))
                own = torch.cat([own, torch.from_numpy(further)])
            sides = EmbeddedTasks(drawn, own), EmbeddedTasks(fitting, embedded[val.split])
            methods = compare(served, model, *sides, base, config, config.methods)
            results[name] = estimates(methods, drawn.protocol.auroc_by_task)
            _show(name, drawn, results[name])
            for note in notes:
                say(note)
            if name == protocols[0]:
                _draw(test, name, drawn, methods, job.out)
            job.tracker.log(
                0,
                {
                    f"{name}/{m.replace(':', '.')}/{k}": e.mean
                    for m, row in results[name].items()
                    for k, e in row.items()
                },
            )
        written = {"classes_seen_in_training": seen, "notes": remarks, **{name: t[0][1] for name, t in tasks.items()}}
        Location.of(job.out / "notes.json").write(json.dumps(written, indent=1).encode())
        _write({name: _differences(found) for name, found in results.items()}, job.out / "differences.json")
        _write(results, job.out / "metrics.json")
        job.tracker.log_files([*(job.out / name for name in FILES if (job.out / name).exists()), *own_code])
        if remarks:
            job.tracker.tag("mlflow.note.content", " ".join(remarks))
        say("\n".join(["", *remarks]))
