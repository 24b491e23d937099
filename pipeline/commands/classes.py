"""The commands that need no model, and so answer at once."""

from collections import Counter
from dataclasses import asdict
from datetime import datetime

from pipeline.commands.settings import ListClasses, Rename, ShowHistory
from pipeline.console import say, table
from pipeline.knowledge.catalogue import check_known
from pipeline.recognizer.index import Index, history_of, read_index, rename_class, saved_folder
from pipeline.reports.records import print_records
from pipeline.sources.names import spelled

_OF_AN_IMAGE = ("label", "id", "group", "source", "box", "sample", "date", "confirmed_by", "confirmed_at")


def _list_images(config: ListClasses, index: Index) -> None:
    labels = [spelled(label, index.labels) for label in config.labels]
    check_known(labels, index.labels)
    images = sorted((e for e in index.images if not labels or e["label"] in labels), key=lambda e: e["label"])
    if config.format != "table":
        return print_records(_OF_AN_IMAGE, images, config.format)
    rows = [[e["label"], e["id"][:12], e.get("group") or "", e.get("source") or ""] for e in images]
    table(["class", "id", "group", "source"], rows)


def _promise_by_the_model(config: ListClasses) -> str:
    from pipeline.commands.opening import open_saved

    return open_saved(config.recognizer, config).predictor().promise()


def classes(config: ListClasses) -> None:
    index = read_index(saved_folder(config.recognizer))
    if config.labels or config.images:
        return _list_images(config, index)
    counts = Counter(image["label"] for image in index.images)
    names = sorted(index.labels, key=str.casefold)
    words = {name: "; ".join(own) for name, own in index.classes.words.items()}
    further = ["words"] if words else []
    rows = [{"label": n, "images": counts[n], "id": index.classes.ids[n], "words": words.get(n)} for n in names]
    if config.format != "table":
        return print_records(["label", "images", "id", *further], rows, config.format)
    table(["class", "images", *further], [[n, f"{counts[n]:,}", *(words.get(n, "") for _ in further)] for n in names])
    if names:
        say(f"\n{index.promise or _promise_by_the_model(config)}")
    if index.missing:
        say(f"{index.missing:,} more images have labels, but were not found for this model. Teach them again.")


def rename(config: Rename) -> None:
    rename_class(saved_folder(config.recognizer), config.label, config.name, config.by)
    say(f"Renamed {config.label!r} to {config.name!r}.")


def history(config: ShowHistory) -> None:
    changes = history_of(saved_folder(config.recognizer))
    if config.format != "table":
        return print_records(["number", "when", "by", "what"], map(asdict, changes), config.format)
    if not changes:
        return say(f"{config.recognizer} has no changes on record yet.")
    times = [datetime.fromisoformat(change.when).astimezone().strftime("%Y-%m-%d %H:%M") for change in changes]
    table(
        ["", "when", "by", "what"],
        [[str(c.number), when, c.by, c.what] for c, when in zip(changes, times, strict=True)],
    )
