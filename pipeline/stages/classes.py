"""Lists a recogniser's classes, or their images."""

from collections import Counter

from pipeline.console import say, table
from pipeline.data.names import spelled
from pipeline.recognition import register
from pipeline.recognition.catalogue import check_known
from pipeline.records import print_records
from pipeline.stages.settings import Classes
from pipeline.storage import user_path

_OF_AN_IMAGE = ("label", "id", "group", "source", "box", "sample", "date", "confirmed_by", "confirmed_at")


def _with_the_model(name: str) -> register.Register:
    from pipeline.recognition.promise import promise
    from pipeline.runs.recognizers import open_saved

    known = open_saved(name).knowledge
    said = promise(known) if known.labels else None
    return register.Register(known.classes, known.labels, list(map(vars, known.examples)), said)


def run(config: Classes) -> None:
    folder = user_path(config.recognizer)
    found = register.read(folder) if register.has_register(folder) else _with_the_model(config.recognizer)
    if config.labels or config.images:
        check_known(labels := [spelled(label, found.labels) for label in config.labels], found.labels)
        images = sorted((e for e in found.images if not labels or e["label"] in labels), key=lambda e: e["label"])
        if config.format != "table":
            return print_records(_OF_AN_IMAGE, images, config.format)
        rows = [[e["label"], e["id"][:12], e.get("group") or "", e.get("source") or ""] for e in images]
        return table(["class", "id", "group", "source"], rows)
    counts, names = Counter(image["label"] for image in found.images), sorted(found.labels, key=str.casefold)
    if config.format != "table":
        records = ({"label": name, "images": counts[name], "id": found.classes.ids[name]} for name in names)
        return print_records(["label", "images", "id"], records, config.format)
    table(["class", "images"], [[name, f"{counts[name]:,}"] for name in names])
    if names:
        say(f"\n{found.promise or _with_the_model(config.recognizer).promise}")
