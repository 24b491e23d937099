"""Camtrap DP: a package of deployments, media and observations. Media on the web are never fetched."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.sources.annotations import Annotation, JsonPart, Remarks, as_entries, label_file, parsed_json, validating
from pipeline.sources.dates import DAY
from pipeline.sources.files import is_media, start_of
from pipeline.sources.items import PERSON, VEHICLE, Entry, Facts, Region, Sample, sequence_burst
from pipeline.sources.sample_lists import listed_samples
from pipeline.sources.settings import FindingSettings
from pipeline.sources.tables import Sheet, as_number, unguarded

PACKAGE = "datapackage.json"
TABLES = ("deployments", "media", "observations")
EMPTY = "empty"  # The class of a blank observation.
_TYPES = ("animal", "human", "vehicle", "blank", "unknown", "unclassified")
_KINDS = {"human": PERSON, "vehicle": VEHICLE}
_BOX = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
_OVERLAPPING = 20  # Events. A medium is looked for in so many of the last that have begun.
_NOT_HERE = "it is on the web, or is no picture"


class _Resource(JsonPart):
    name: str
    path: str | list[str] | None = None


class _Package(JsonPart):
    resources: list[_Resource]


class _Observation(NamedTuple):
    label: str | None
    region: Region | None
    guessed: float | None
    detected: str | None
    event: str
    by: str | None


class _Event(NamedTuple):
    start: float
    end: float
    observations: list[_Observation]


def is_package(file: Path) -> bool:
    return file.name.lower() == PACKAGE and (b"camtrap" in start_of(file) or b'"deployments' in start_of(file))


def package_of(file: Path) -> dict[str, Any]:
    fields = parsed_json(label_file(file), file)
    with validating(file):
        _Package.model_validate(fields)
    return fields


def _tables(file: Path) -> list[Path]:
    paths = {resource.name: resource.path for resource in _Package.model_validate(package_of(file)).resources}
    for name in TABLES:
        if not isinstance(paths.get(name), str) or "://" in str(paths[name]):
            raise PcocError(f"{file} must have the resource `{name}` as one CSV file beside it.")
    return [file.parent / str(paths[name]) for name in TABLES]


def _rows(file: Path, encoding: str | None, needed: list[str], others: list[str]) -> Iterator[tuple[str, Any]]:
    """With their times in ISO form."""
    sheet = Sheet.of(file, {name: [name] for name in needed}, f"`{','.join(needed)}`, as Camtrap DP has.", encoding)
    times = [name for name in (*needed, *others) if name in ("timestamp", "eventStart", "eventEnd")]
    dates = {name: sheet.dates([name]) for name in times}
    for where, cells in sheet.records({name: [name] for name in (*needed, *others)}):
        cells.update({name: unguarded(cell) for name, cell in cells.items()})
        cells.update({name: dates[name].read(cells[name], where) or "" for name in times})
        yield where, cells


def _instant(time: str) -> float:
    """A time that lacks its zone is compared as it stands."""
    moment = datetime.fromisoformat(time)
    return moment.timestamp() if moment.tzinfo else (moment - datetime(1970, 1, 1)).total_seconds()


def _observation(where: str, cells: dict[str, str]) -> _Observation:
    kind = cells["observationType"].lower()
    method = cells["classificationMethod"].lower()
    if kind not in _TYPES:
        raise PcocError(f"{where}: the observationType {kind!r} is none of {', '.join(_TYPES)}.")
    if method not in ("human", "machine", ""):
        raise PcocError(f"{where}: the classificationMethod {method!r} is neither human nor machine.")
    label = {"animal": cells["scientificName"], "blank": EMPTY, **_KINDS}.get(kind) or None
    box = [as_number(cells[name], where) for name in _BOX if cells[name]]
    region = Region._make([*box, True, None]) if len(box) == len(_BOX) else None
    probability = as_number(cells["classificationProbability"] or "1", where)
    guessed = None if method == "human" else probability
    return _Observation(label, region, guessed, _KINDS.get(kind), cells["eventID"], cells["classifiedBy"] or None)


def _observations(file: Path, encoding: str | None) -> tuple[dict[str, list[_Observation]], dict[str, list[_Event]]]:
    """By medium, and by deployment those of whole events, in order of time."""
    others = ["mediaID", "eventID", "eventStart", "eventEnd", "scientificName", *_BOX]
    others += ["classificationMethod", "classifiedBy", "classificationProbability"]
    of_media = defaultdict[str, list[_Observation]](list)
    of_events = defaultdict[tuple[str, float, float], list[_Observation]](list)
    for where, cells in _rows(file, encoding, ["deploymentID", "observationType"], others):
        found = _observation(where, cells)
        if cells["mediaID"]:
            of_media[cells["mediaID"]].append(found)
        elif cells["eventStart"] and cells["eventEnd"]:
            found = found._replace(event=found.event or cells["eventStart"], region=None)
            of_events[cells["deploymentID"], _instant(cells["eventStart"]), _instant(cells["eventEnd"])].append(found)
        else:
            raise PcocError(f"{where}: an observation needs a mediaID, or an eventStart and an eventEnd.")
    events = defaultdict[str, list[_Event]](list)
    for deployment, start, end in sorted(of_events):
        events[deployment].append(_Event(start, end, of_events[deployment, start, end]))
    return of_media, events


def _during(events: list[_Event], time: str) -> list[_Observation]:
    at = _instant(time)
    begun = bisect_right(events, at, key=lambda event: event.start)
    latest = events[max(0, begun - _OVERLAPPING) : begun]
    return [one for event in latest if at <= event.end for one in event.observations]


def _annotations(whole: Annotation, own: list[_Observation], of_event: list[_Observation]) -> Iterator[Annotation]:
    """A person's word counts before a model's, and a medium's own observations before its event's."""
    by_people = [[one for one in level if one.guessed is None and one.label] for level in (own, of_event)]
    chosen = by_people[0] or by_people[1] or own or of_event
    inherited = bool(chosen) and chosen[0] not in own
    event = next((one.event for one in (*own, *of_event) if one.event), None)
    facts = whole.facts._replace(burst=sequence_burst(whole.facts.sample, event), inherited=inherited)
    if not chosen:
        yield whole._replace(facts=facts)
    for one in chosen:
        reviewed = one.guessed is None and bool(one.label)
        told = facts._replace(detected=one.detected, reviewed=reviewed, confirmed_by=one.by if reviewed else None)
        yield whole._replace(label=one.label, region=one.region, facts=told, guessed=one.guessed)


def _media(file: Path, top: Path, encoding: str | None, samples: dict[str, Sample]) -> Iterator[Annotation]:
    """One that is on the web is looked for under its `fileName`, as after a download, unless two share that."""
    rows = list(_rows(file, encoding, ["mediaID", "deploymentID", "timestamp", "filePath"], ["fileName"]))
    names = Counter(cells["fileName"] for _, cells in rows)
    for where, cells in rows:
        sample = samples.get(cells["deploymentID"])
        if not sample:
            raise PcocError(f"{where}: the deployment {cells['deploymentID']!r} is not listed.")
        if not cells["filePath"]:
            raise PcocError(f"{where}: a medium without a filePath.")
        name = cells["filePath"].replace("\\", "/")
        if remote := "://" in name:
            places = (f"{folder}{cells['fileName']}" for folder in ("", "media/") if names[cells["fileName"]] == 1)
            downloaded = next((place for place in places if (top / place).is_file()), None)
            name = downloaded or f"media/{cells['mediaID']}"
            remote = not downloaded
        time = cells["timestamp"] if len(cells["timestamp"]) > DAY else None
        facts = Facts(sample=sample.name, date=sample.date, time=time, media_id=cells["mediaID"])
        yield Annotation(name, facts=facts, problem=_NOT_HERE if remote or not is_media(Path(name)) else None)


def camtrap_entries(
    file: Path, settings: FindingSettings, labelled: bool
) -> tuple[list[Entry], list[Path], list[str], list[Sample]]:
    """With the files that were read for them, notes, and the deployments."""
    deployments, media, observations = tables = _tables(file)
    top = settings.images_folder(file.parent)
    samples = listed_samples(deployments, encoding=settings.encoding)[0]
    of_media, events = _observations(observations, settings.encoding)
    found: list[Annotation] = []
    absent = Counter[str]()
    for whole in _media(media, top, settings.encoding, samples):
        facts = whole.facts
        if whole.problem:
            absent[str(facts.sample)] += 1
            found.append(whole)
        else:
            of_event = _during(events[str(facts.sample)], facts.time) if facts.time else []
            found += _annotations(whole, of_media.get(str(facts.media_id), []), of_event)
    remarks = Remarks(file)
    if absent:
        remarks.said.append(
            f"Left out {absent.total():,} media of {some(list(absent))} that are on the web, or are no pictures. "
            "Nothing is fetched. Download them under their `fileName`, and name the folder with --images."
        )
    entries = as_entries(found, remarks, settings, labelled, top.joinpath)
    return entries, [file, *tables], remarks.notes, list(samples.values())
