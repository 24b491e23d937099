"""Searches the head's values on validation classes, and writes the tuned model."""

from collections import Counter
from pathlib import Path

import numpy as np

from pipeline.console import say, warn
from pipeline.errors import PcocError
from pipeline.evaluation.compare.choice import trained_on
from pipeline.evaluation.compare.cross_validation import in_units
from pipeline.jobs import meta_train
from pipeline.jobs.domains import DomainSource, open_domains
from pipeline.jobs.inputs import open_data
from pipeline.jobs.settings import MetaTrain, TuneCrp
from pipeline.jobs.training import MODEL_FILES, keep
from pipeline.jobs.tuning.paper import tune_paper
from pipeline.jobs.tuning.served import embedded_domains, tune_served
from pipeline.locations import user_path
from pipeline.model.files import fingerprints, load_model, with_head
from pipeline.model.network import Model, Origin
from pipeline.options import read_preset, validate
from pipeline.recognizer.api import Recognizer
from pipeline.recognizer.storage.folder import is_recognizer
from pipeline.runs import tracking
from pipeline.runs.folders import earlier_model, job_run
from pipeline.runs.models import find_model, model_data
from pipeline.runs.settings import storage_root
from pipeline.store.embeddings import Embeddings
from pipeline.store.store import Store
from pipeline.training.settings import DOMAIN_IMAGES
from pipeline.training.setup import settle_on

LEAST_CLASSES = 4


def _model(config: TuneCrp) -> Model:
    if config.model is None and tracking.run_with_model(None) is None:
        say("There is no finished model yet, so the default one is trained first.")
        preset = read_preset("glyphs", "meta-train", {}) if config.data in (None, "glyphs") else {}
        meta_train.run(validate(MetaTrain, {**preset, "data": config.data or "glyphs", "storage": config.storage}))
    return with_head(find_model(config.model or earlier_model(config), config), config.head)


def _of_recognizer(config: TuneCrp, folder: Path) -> tuple[Model, Store]:
    """Its model, and the features that it holds. Of near-duplicates and of a group, one image is taken."""
    knowledge = Recognizer.load(folder, device="cpu").knowledge
    if knowledge.inspects or knowledge.base or not config.on_inboxes:
        raise PcocError("A recogniser is tuned on an inbox protocol, and neither an inspection nor I-PCOC can be.")
    examples, units = in_units(knowledge, config.val_images)
    examples = [examples[row] for row in np.unique(units, return_index=True)[1]]
    labels = [example.label for example in examples]
    usable = sum(count > 1 for count in Counter(labels).values())
    if usable < LEAST_CLASSES:
        raise PcocError(
            f"A search hides some classes to stand for new ones, so it needs {LEAST_CLASSES} classes with two "
            f"different images or more. {folder} has {usable}. Teach more, or set its --novel-rate."
        )
    if trained_on(knowledge.model, examples).any():
        warn("Its model was trained on these classes, so the hidden ones are easier to find than really new ones.")
    features = np.stack([example.features for example in examples])
    store = Embeddings.for_validation(folder, labels, features, [example.source or "" for example in examples])
    return with_head(load_model(folder), config.head), store


def _inputs(config: TuneCrp) -> tuple[Model, list[Store], list[DomainSource]]:
    if config.data and not (config.model or config.domains) and is_recognizer(user_path(config.data)):
        model, store = _of_recognizer(config, user_path(config.data))
        return model, [store], []
    model = _model(config)
    if sources := open_domains(config.domains, config, DOMAIN_IMAGES, no_ray=False):
        return model, [source.store for source in sources], sources
    store = open_data(model_data(model, config.data), config, storage_root(config.storage), no_ray=False)
    settle_on(store, model)
    return model, [store], []


def run(config: TuneCrp) -> None:
    model, stores, sources = _inputs(config)
    if model.config.setting == "incremental" and "protocol" not in config.model_fields_set and not config.domains:
        config = config.model_copy(update={"protocol": "varied"})
    store = stores[0]
    origin = model.config.origin
    results = (*MODEL_FILES, "search.json", "search.png")
    with job_run("tune-crp", config, stores, fingerprints(model, "model"), results, origin) as job:
        if job is None:
            return
        if config.on_inboxes:
            kept = tune_served(config, model, embedded_domains(config, model, store, sources), job)
        else:
            kept = tune_paper(config, model, store, job)
        origin = origin or Origin(job="", run_id="", store=store.location.uri, fingerprint="")
        kept.model.revise(origin=origin.model_copy(update={"job": "tune-crp", "run_id": job.tracker.id}))
        job.tracker.log_files([job.out / "search.json", job.out / "search.png"])
        keep(kept.model, kept.standing, 0, job)
        if not kept.changed:
            say("Next: keep your model. If your inboxes have another shape, try --protocol or --new-share.")
        elif isinstance(store, Embeddings):
            say(f"Next: pcoc switch {config.data} {job.out}")
        else:
            say(f"Next: pcoc teach {job.out} SOURCE --out RECOGNIZER")
    if "trials" in job.folder.names():
        (job.folder / "trials").delete()
