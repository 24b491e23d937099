"""The flags that have no effect beside certain others. Those that depend on the data are named where it is read."""

from collections.abc import Iterator
from typing import Any

from pipeline.schema import Command

_FINETUNING = ("finetune_steps", "finetune_lr")


def _rules(c: Any) -> Iterator[tuple[object, str, tuple[str, ...]]]:
    """Whether a rule applies, the reason, and its settings. A setting that the command lacks reads as None."""
    yield not c("finetune"), "without --finetune", _FINETUNING
    yield c("framing") in ("whole", "squash"), f"with --framing {c('framing')}", ("crop_fraction",)
    yield c("setting") == "incremental", "with --setting incremental", ("adaptation_weight",)
    yield c("setting") == "lifelong", "without --setting incremental", ("stream_length", "pseudo_count")
    yield c("pretrain_tasks") == 0, "without --pretrain-tasks", ("pretrain_lr",)
    yield c("log_every") and c("steps") is not None, "beside --steps", ("tasks",)
    yield c("no_ray"), "with --no-ray", ("autoscale", "max_failures", "workers")
    yield c("mode") == "rescore", "without --mode retrain", ("steps",)
    inbox = (c("protocol") or "").startswith("inbox")
    yield c("protocol") and not inbox, "without an inbox protocol", ("taught_from", "new_share")
    yield inbox, f"with --protocol {c('protocol')}", ("mode", "steps")
    yield "inbox_strays" not in (c("protocols") or ()), "without the protocol inbox_strays", ("strays",)
    no_inbox = c("protocols") and not any(name.startswith("inbox") for name in c("protocols"))
    yield no_inbox, "without an inbox protocol", ("taught_from", "new_share")
    yield c("calibrate_on") == "validation", "with --calibrate-on validation", ("unlabelled", "calibrate_with")
    yield c("setting") and not c("unlabelled"), "without --unlabelled", ("guess_weight",)
    yield c("thumbnails") is False, "with --no-thumbnails, which keeps no pictures", ("copies",)
    yield c("back"), "with --back", ("framing", "average_turns")
    yield c("copy_files") and not c("sort_into"), "without --sort-into", ("copy_files",)


def warn_of_idle_flags(config: Command) -> None:
    for applies, reason, names in _rules(lambda name: getattr(config, name, None)):
        if applies:
            config.warn_idle(reason, *names)
