"""Recognisers on generated features, for tests that need many images or a known geometry."""

import numpy as np
import torch

from pipeline.knowledge.examples import Example
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.shift import Shift
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded
from pipeline.model.network import Model, ModelConfig
from pipeline.schema import Framing

DIM = 96


def bare_model(dim=DIM):
    config = ModelConfig(backbone="conv4", framing=Framing(size=16), width=dim, dim=dim)
    return Model(config, torch.nn.Identity()).requires_grad_(False)


def shift_warning(knowledge, images):
    return Shift().add(["inbox"] * len(images), discover(knowledge, images).alone).warning


class World:
    """Classes around a common centre. Their images vary by `noise`, and by `nuisance` in six shared directions."""

    def __init__(self, seed=0, noise=0.8, nuisance=0.0, dim=DIM):
        self.rng, self.seed, self.noise, self.dim = np.random.default_rng(seed), seed, noise, dim
        self.centre, self.directions = 1.5 * self.rng.normal(size=dim), nuisance * self.rng.normal(size=(6, dim))

    def images(self, kinds, count, noise=None):
        found = []
        for kind in kinds:
            mean = self.centre + np.random.default_rng([self.seed, kind]).normal(size=self.dim)
            z = mean + (noise or self.noise) * self.rng.normal(size=(count, self.dim))
            z += self.rng.normal(size=(count, 6)) @ self.directions
            found += [Embedded(self.rng.bytes(16).hex(), row.astype(np.float32)) for row in z]
        return found

    def examples(self, kinds, count, **looks):
        return [Example(str(k), i.hash, i.features) for k in kinds for i in self.images([k], count, **looks)]

    def taught(self, kinds, count):
        return Knowledge.blank(bare_model(self.dim)).taught(self.examples(kinds, count)).calibrated()


def predict(knowledge, images):
    return Predictor(knowledge).predict(images)


def discover(knowledge, images, coarseness=1):
    return Predictor(knowledge).discover(images, coarseness)
