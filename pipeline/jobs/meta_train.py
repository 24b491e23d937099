"""Meta-training of an encoder and its heads, on a data set's classes or for a recogniser."""

from functools import partial

from pipeline.errors import PcocError
from pipeline.jobs import train_head
from pipeline.jobs.own_task import open_own_task
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.tokens import caches
from pipeline.jobs.training import Stage, carry_out, open_setup
from pipeline.locations import user_path
from pipeline.plugins import source_files
from pipeline.recognizer.storage.folder import is_recognizer
from pipeline.runs.folders import earlier_record
from pipeline.training.planning import check_task, inner_pretraining_plan, meta_training_plan
from pipeline.training.top_blocks import with_defaults


def run(given: MetaTrain) -> None:
    if given.domains:
        return train_head.run(given)
    for_a_recognizer = is_recognizer(user_path(given.data))
    if given.unlabelled and not for_a_recognizer:
        raise PcocError("--unlabelled needs a recogniser as --data. `pcoc teach` makes one.")
    own_code = source_files([given.objective])
    config, setup = open_own_task(given) if for_a_recognizer else (given, open_setup(given))
    earlier = earlier_record(config)
    config, setup = with_defaults(config, setup, earlier.settings if earlier else {})
    check_task(config, setup)
    stages = [Stage(partial(meta_training_plan, config, caches(setup.store, config)))]
    if config.pretrain_tasks:
        stages.insert(0, Stage(partial(inner_pretraining_plan, config), prefix="pretrain_"))
    carry_out("meta-train", config, setup, stages, own_code)
