"""Supervised pre-training of the encoder."""

from functools import partial

from pipeline.jobs.settings import Pretrain
from pipeline.jobs.training import Stage, carry_out, open_setup
from pipeline.training.planning import pretraining_plan


def run(config: Pretrain) -> None:
    carry_out("pretrain", config, open_setup(config), [Stage(partial(pretraining_plan, config))])
