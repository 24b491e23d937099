"""The search for the served head, on inboxes of one domain or of several."""

import math
from typing import NamedTuple

from torch import Tensor

from pipeline.evaluation.benchmark.images import Images
from pipeline.evaluation.scorecard import Scorecard
from pipeline.evaluation.validation.inboxes import ValidationInboxes, joined
from pipeline.evaluation.validation.tasks import embed
from pipeline.heads.network import ServedHead
from pipeline.jobs.domains import DomainSource
from pipeline.jobs.embedding import store_features
from pipeline.jobs.settings import TuneCrp
from pipeline.jobs.tuning.search import FRESH, Kept, Search, best_trial, confirmed
from pipeline.model.network import Model
from pipeline.runs.folders import Running
from pipeline.store.embeddings import Embeddings
from pipeline.store.store import Store
from pipeline.store.summary import store_name
from pipeline.tuning.inbox_trials import Reanswer, served_space

USUAL_INBOXES = 40


class _Domain(NamedTuple):
    images: Images
    z: Tensor

    def inboxes(self, config: TuneCrp, count: int, seed: int) -> ValidationInboxes:
        tasks, _ = self.images.tasks(config.protocol, count, seed)
        return ValidationInboxes.of(tasks, self.z, self.images.classes)

    def standing(self, head: ServedHead) -> Scorecard:
        """On the very inboxes that training validates on."""
        return ValidationInboxes.drawn("inbox_varied", self.z, self.images.classes, USUAL_INBOXES).scorecard(head)


def embedded_domains(config: TuneCrp, model: Model, store: Store, sources: list[DomainSource]) -> dict[str, _Domain]:
    found = {}
    for source in sources:
        cached = source.embedded(model, config)
        images = Images(source.store, "val", cached.classes, new_share=config.new_share)
        found[source.name] = _Domain(images, embed(model, cached.cached_features()))
    if not sources:
        classes = store.classes("val").first(config.val_images)
        images = Images(
            store, "val", classes, None, config.taught_from, config.new_share, isinstance(store, Embeddings)
        )
        features = store_features(model, store, images.parts(), config).whole()
        found[store_name(store)] = _Domain(images, embed(model, features))
    return found


def tune_served(config: TuneCrp, model: Model, domains: dict[str, _Domain], job: Running) -> Kept:
    count = math.ceil((config.tasks or USUAL_INBOXES) / len(domains))
    trial, check = (
        Reanswer(model.served, [domain.inboxes(config, count, seed) for domain in domains.values()], config.objective)
        for seed in (config.seed + 1, config.seed + FRESH)
    )
    job.tracker.log_params({"tasks": count * len(domains)})
    current = model.served.posterior.values()
    plan = Search("served", served_space(config, current), current, trial.measure(current), 60, lambda: trial, list)
    values = [current, best_trial(config, plan, job).values]
    better = confirmed(config, values, list(map(check.estimate, values)), job)
    if better:
        model.served = check.with_values(values[1])
    standings = {name: [domain.standing(model.served)] for name, domain in domains.items()}
    return Kept(model, joined(standings) if config.domains else next(iter(standings.values()))[0], better)
