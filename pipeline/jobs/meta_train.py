"""Meta-training of the served head, L-PCOC, I-PCOC and the closed-set models."""

from functools import partial

from pipeline.errors import PcocError
from pipeline.jobs import train_head, train_student
from pipeline.jobs.embedding import store_features
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.training import Stage, carry_out, open_setup
from pipeline.locations import user_path
from pipeline.plugins import source_files
from pipeline.recognizer.storage.folder import is_recognizer
from pipeline.training.planning import check_task, inner_pretraining_plan, meta_training_plan


def run(config: MetaTrain) -> None:
    if config.domains:
        return train_head.run(config)
    if is_recognizer(user_path(config.data)):
        return train_student.run(config)
    if config.unlabelled:
        raise PcocError("--unlabelled needs a recogniser as --data. `pcoc teach` makes one.")
    own_code = source_files([config.objective])
    setup = open_setup(config)
    fit = check_task(config, setup)
    embed = partial(store_features, setup.model, setup.store, config=config)
    stages = [Stage(partial(meta_training_plan, config, fit, embed))]
    if config.pretrain_tasks:
        stages.insert(0, Stage(partial(inner_pretraining_plan, config), prefix="pretrain_"))
    carry_out("meta-train", config, setup, stages, {"pcoc.task": str(fit.shape)}, own_code)
