"""The commands, in the order of `pcoc --help`. Each is run by the module of its name."""

from pipeline.schema import Command
from pipeline.stages import pipeline_settings, settings

COMMANDS: dict[str, type[Command]] = {
    "teach": settings.Teach,
    "predict": settings.Predict,
    "predict-bulk": settings.PredictBulk,
    "discover": settings.Discover,
    "count": settings.Count,
    "serve": settings.Serve,
    "check": settings.Check,
    "compare": settings.Compare,
    "switch": settings.Switch,
    "classes": settings.Classes,
    "relabel": settings.Relabel,
    "remove": settings.Remove,
    "rename": settings.Rename,
    "merge": settings.Merge,
    "forget": settings.Forget,
    "export": settings.Export,
    "ingest": pipeline_settings.Ingest,
    "inspect": pipeline_settings.Inspect,
    "pretrain": pipeline_settings.Pretrain,
    "meta-train": pipeline_settings.MetaTrain,
    "tune-crp": pipeline_settings.TuneCrp,
    "evaluate": pipeline_settings.Evaluate,
    "ui": pipeline_settings.Ui,
}
