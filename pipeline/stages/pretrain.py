"""Supervised pre-training of the encoder."""

from functools import partial

from pipeline.runs.training import Stage, carry_out, open_setup
from pipeline.stages.pipeline_settings import Pretrain
from pipeline.training.planning import pretraining_plan


def run(config: Pretrain) -> None:
    carry_out("pretrain", config, open_setup(config), [Stage(partial(pretraining_plan, config))], {})
