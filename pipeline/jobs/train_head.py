"""`meta-train --domains`: trains the served head across data sets and backbones."""

import math
from copy import deepcopy

import torch

from pipeline.console import say, table
from pipeline.errors import PcocError
from pipeline.evaluation.scorecard import Scorecard
from pipeline.evaluation.validation.names import HeldOutNames
from pipeline.jobs.domains import open_domains
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.training import MODEL_FILES, finish, origin_settings, run_plan
from pipeline.locations import digest
from pipeline.model.files import fingerprints, named_head, weights_digest
from pipeline.model.network import Model, Origin
from pipeline.model.text import check_reads_words
from pipeline.runs.folders import Running, job_run
from pipeline.runs.models import find_model
from pipeline.training.checkpoint import CHECKPOINT, Best
from pipeline.training.planning import domains_plan, names_plan

_BY_DOMAIN = {  # Those that a validation has are shown.
    "ncm_cosine_auroc": "cosine class means",
    "plain_auroc": "no correction",
    "auroc": "predict",
    "discover_auroc": "discover",
    "discover_grouped": "share grouped rightly",
}


def _conclude(model: Model, start: Scorecard, best: Best, held_out: list[str], job: Running) -> None:
    columns = {metric: title for metric, title in _BY_DOMAIN.items() if metric in best.metrics}
    say("\nAUROC in the held-out domains:")
    rows = [[name, *(f"{best.metrics[f'{name}/{metric}']:.3f}" for metric in columns)] for name in held_out]
    table(["domain", *columns.values()], rows)
    rivals = {"cosine class means": best.class_means(), "the starting head": start}
    if "the starting head" in finish(model, best, {name: own for name, own in rivals.items() if own.metrics}, job):
        say("Next: keep the head that you started from, or train with more domains or more --tasks.")
    else:
        say(f"Next: pcoc teach best SOURCE --head {job.out} --out RECOGNIZER")


def run(config: MetaTrain) -> None:
    held = len(config.val_domains) or math.ceil(len(config.domains) / 5)
    if len(config.domains) + len(config.val_domains) <= held:
        raise PcocError("Validation holds out whole domains, so name at least two, or add --val-domains.")
    names = [config.backbone] if config.backbone else config.backbones
    backbones = {name: find_model(name, config) for name in names}
    if config.objective == "names":
        check_reads_words(backbones[names[0]])
    sources = open_domains([*config.domains, *config.val_domains], config, config.domain_images, config.no_ray)
    model = backbones[names[0]]
    trained = sources[:-held]
    torch.manual_seed(config.seed)
    model.served = find_model(config.init).served if config.init else named_head(config.head or "default")
    inputs = fingerprints(model, "init") | {"init_weights": digest(*map(weights_digest, backbones.values()))}
    inputs["held_out"] = " ".join(source.name for source in sources[-held:])
    stores = [source.store for source in sources]
    with job_run("meta-train", config, stores, inputs, MODEL_FILES, None) as job:
        if job is None:
            return
        roles = ["train"] * len(trained) + ["validate"] * held
        sizes = [[f"{len(source.classes):,}", f"{source.classes.counts.sum():,}"] for source in sources]
        table(
            ["domain", "classes", "images", ""],
            [[s.name, *n, r] for s, n, r in zip(sources, sizes, roles, strict=True)],
        )
        embedded = [(s.name, {name: s.embedded(one, config) for name, one in backbones.items()}) for s in sources]
        given = deepcopy(model.served)
        planned = names_plan if config.objective == "names" else domains_plan
        plan = planned(config, model, dict(embedded[:-held]), dict(embedded[-held:]), job.folder / CHECKPOINT)
        classes = sorted({name for source in trained for name in source.classes.names})
        own = {"store": stores[-1].location.uri, "fingerprint": "", "classes": classes}
        model.revise(origin=Origin(job="meta-train", run_id=job.tracker.id, settings=origin_settings(config), **own))  # type: ignore[arg-type]
        start, best = run_plan(plan, config, model, stores[0], job)
        if isinstance(plan.validation, HeldOutNames):  # That training starts afresh.
            start = plan.validation.scorecard(given)
        _conclude(model, start, best, [source.name for source in sources[-held:]], job)
