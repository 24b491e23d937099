"""`meta-train --domains`: trains the served head across data sets and backbones."""

import math

import torch

from pipeline.console import say, table
from pipeline.errors import PcocError
from pipeline.jobs.domains import open_domains
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.training import MODEL_FILES, finish, origin_settings, run_plan
from pipeline.locations import digest
from pipeline.model.files import fingerprints, named_head, weights_digest
from pipeline.model.network import Origin
from pipeline.runs.folders import job_run
from pipeline.runs.models import find_model
from pipeline.training.checkpoint import CHECKPOINT
from pipeline.training.planning import domains_plan

_BY_DOMAIN = ("ncm_cosine_auroc", "plain_auroc", "auroc", "discover_auroc", "discover_grouped")


def run(config: MetaTrain) -> None:
    held = len(config.val_domains) or math.ceil(len(config.domains) / 5)
    if len(config.domains) + len(config.val_domains) <= held:
        raise PcocError("Validation holds out whole domains, so name at least two, or add --val-domains.")
    names = [config.backbone] if config.backbone else config.backbones
    backbones = {name: find_model(name, config) for name in names}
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
        plan = domains_plan(config, model, dict(embedded[:-held]), dict(embedded[-held:]), job.folder / CHECKPOINT)
        classes = sorted({name for source in trained for name in source.classes.names})
        own = {"store": stores[-1].location.uri, "fingerprint": "", "classes": classes}
        model.revise(origin=Origin(job="meta-train", run_id=job.tracker.id, settings=origin_settings(config), **own))  # type: ignore[arg-type]
        start, best = run_plan(plan, config, model, stores[0], job)
        say("\nAUROC and the share grouped rightly, in the held-out domains:")
        rows = [[s.name, *(f"{best.metrics[f'{s.name}/{m}']:.3f}" for m in _BY_DOMAIN)] for s in sources[-held:]]
        table(["domain", "cosine class means", "no correction", "predict", "discover", "grouped"], rows)
        rivals = {"cosine class means": best.class_means(), "the starting head": start}
        if "the starting head" in finish(model, best, rivals, job):
            say("Next: keep the head that you started from, or train with more domains or more --tasks.")
        else:
            say(f"Next: pcoc teach hf:NAME SOURCE --head {job.out} --out RECOGNIZER")
