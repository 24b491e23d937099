"""The commands, in the order of `pcoc --help`."""

from typing import NamedTuple

from pipeline.commands.settings import (
    Check,
    CountImages,
    Discover,
    Export,
    Forget,
    Inspect,
    ListClasses,
    Merge,
    Predict,
    Relabel,
    Remove,
    Rename,
    Serve,
    ShowHistory,
    Switch,
    Teach,
    Ui,
    Undo,
)
from pipeline.jobs.settings import Compare, Evaluate, Ingest, MetaTrain, PredictBulk, Pretrain, TuneCrp
from pipeline.schema import Command


class Handler(NamedTuple):
    settings: type[Command]
    module: str
    function: str = "run"


COMMANDS = {
    "teach": Handler(Teach, "commands.teach"),
    "predict": Handler(Predict, "commands.predict"),
    "predict-bulk": Handler(PredictBulk, "jobs.predict_bulk"),
    "discover": Handler(Discover, "commands.discover"),
    "count": Handler(CountImages, "commands.count"),
    "serve": Handler(Serve, "commands.serve"),
    "check": Handler(Check, "commands.check"),
    "compare": Handler(Compare, "jobs.compare"),
    "switch": Handler(Switch, "commands.switch"),
    "classes": Handler(ListClasses, "commands.classes", "classes"),
    "relabel": Handler(Relabel, "commands.corrections", "relabel"),
    "remove": Handler(Remove, "commands.corrections", "remove"),
    "rename": Handler(Rename, "commands.classes", "rename"),
    "merge": Handler(Merge, "commands.corrections", "merge"),
    "forget": Handler(Forget, "commands.corrections", "forget"),
    "history": Handler(ShowHistory, "commands.classes", "history"),
    "undo": Handler(Undo, "commands.corrections", "undo"),
    "export": Handler(Export, "commands.export"),
    "ingest": Handler(Ingest, "jobs.ingest"),
    "inspect": Handler(Inspect, "commands.inspect"),
    "pretrain": Handler(Pretrain, "jobs.pretrain"),
    "meta-train": Handler(MetaTrain, "jobs.meta_train"),
    "tune-crp": Handler(TuneCrp, "jobs.tune_crp"),
    "evaluate": Handler(Evaluate, "jobs.evaluate"),
    "ui": Handler(Ui, "commands.ui"),
}
