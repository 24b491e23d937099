"""Writes a survey as Camtrap DP 1.0.2: an observation for each visit, and one for each class in each file."""

import json
import mimetypes
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.console import some
from pipeline.counting.frames import Frames
from pipeline.counting.visits import Visit
from pipeline.errors import PcocError
from pipeline.images.clips import is_video
from pipeline.locations import digest, new_folder
from pipeline.reports.camtrap_project import Project, zone_named
from pipeline.reports.records import csv_line
from pipeline.sources.camtrap import PACKAGE
from pipeline.sources.dates import DAY
from pipeline.sources.files import common_folder
from pipeline.sources.items import NOTHING, Sample

STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
_COLUMNS = {  # The standard wants all of them, in this order.
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty deploymentStart
        deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight cameraDepth cameraTilt cameraHeading
        detectionDistance timestampIssues baitUse featureType habitat deploymentGroups deploymentTags
        deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype exifData
        favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd observationLevel observationType
        cameraSetupType scientificName count lifeStage sex behavior individualID individualPositionRadius
        individualPositionAngle individualSpeed bboxX bboxY bboxWidth bboxHeight classificationMethod classifiedBy
        classificationTimestamp classificationProbability observationTags observationComments""",
}
_TYPES = {**dict.fromkeys(("person", "people", "human"), "human"), **dict.fromkeys(("vehicle", "car"), "vehicle")}
_NOT_ALLOWED = re.compile(r"^[./~]|\.\.")  # In a path.
Record = dict[str, Any]


class _Medium(NamedTuple):
    id: str
    station: str
    path: str
    time: str
    rows: list[int]


@dataclass(frozen=True)
class _Writer:
    frames: Frames
    project: Project

    def zoned(self, time: str, of: str) -> str:
        moment = datetime.fromisoformat(time)
        if moment.tzinfo:
            return time
        if not self.project.timeZone:
            raise PcocError(
                f"Camtrap DP needs each time's zone, and {time} of {of} has none. Say what the cameras' clocks were "
                "set to in the --project file, as in `timeZone: +01:00` or `timeZone: Europe/Brussels`."
            )
        return moment.replace(tzinfo=zone_named(self.project.timeZone)).isoformat()

    @cached_property
    def media(self) -> list[_Medium]:
        """The files that have a time. A clip's is that of the first of its frames that is listed."""
        frames = self.frames
        rows = defaultdict[tuple[int, str], list[int]](list)
        timed = frames.timed[frames.seconds.argsort(kind="stable")]
        files = zip(frames.station[timed].tolist(), frames.paths.take(timed).to_pylist(), strict=True)
        for file, row in zip(files, timed.tolist(), strict=True):
            rows[file].append(row)
        first = frames.table.select(["time", "media_id"]).take([own[0] for own in rows.values()])
        found = []
        for (n, path), own, time, given in zip(rows, rows.values(), *first.to_pydict().values(), strict=True):
            station = frames.survey.samples[n].name
            found.append(_Medium(given or digest(station, path), station, path, self.zoned(time, path), own))
        return sorted(found, key=lambda medium: medium.station)

    @cached_property
    def root(self) -> str:
        """The folder that `filePath` starts from."""
        return common_folder(medium.path for medium in self.media)

    @cached_property
    def stations(self) -> list[Sample]:
        """One of which nothing could be read is left out, since it would pass for one that saw nothing."""
        survey = self.frames.survey
        with_media = {medium.station for medium in self.media}
        with_files = {survey.samples[n].name for n in np.unique(self.frames.station)}
        unknown = (with_files | set(survey.unreadable)) - with_media
        stations = sorted((sample for sample in survey.samples if sample.name not in unknown), key=lambda s: s.name)
        _check_deployments(stations)
        return stations

    def deployments(self) -> Iterator[Record]:
        for station in self.stations:
            by_day = DAY in (len(str(station.start)), len(str(station.end)))
            yield {
                "deploymentID": station.name,
                "latitude": station.latitude,
                "longitude": station.longitude,
                "deploymentStart": self.zoned(str(station.first_moment), station.name),
                "deploymentEnd": self.zoned(str(station.last_moment), station.name),
                "deploymentComments": "The time of day of its start or end is not known." if by_day else None,
            }

    def media_records(self) -> Iterator[Record]:
        for medium in self.media:
            path = Path(os.path.relpath(medium.path, self.root))
            if _NOT_ALLOWED.search(path.as_posix()):
                raise PcocError(f"Camtrap DP allows no `..` in a path, and no `.` or `~` first. Rename {medium.path}.")
            family = "video" if is_video(path) else "image"
            kind = mimetypes.guess_type(path.name)[0] or ""
            yield {
                "mediaID": medium.id,
                "deploymentID": medium.station,
                "timestamp": medium.time,
                "filePath": path.as_posix(),
                "filePublic": "false",
                "fileName": path.name,
                "fileMediatype": kind if kind.startswith(family) else f"{family}/{path.suffix[1:].lower()}",
            }

    @cached_property
    def kinds(self) -> dict[str, Record]:
        """By label, what an observation says of it."""
        found: dict[str, Record] = {}
        for k, label in enumerate(self.frames.labels):
            if k == self.frames.new:
                found[label] = {"observationType": "unknown", "observationComments": "None of the taught classes."}
            elif label.casefold() in _TYPES or self.frames.empty[k]:
                found[label] = {"observationType": _TYPES.get(label.casefold(), "blank")}
            else:
                found[label] = {"observationType": "animal", "scientificName": self.project.species.get(label, label)}
        return found

    @cached_property
    def _model(self) -> str:
        return f"pcoc {version('pcoc')}"

    @cached_property
    def _by_detector(self) -> set[str]:
        """The labels that come from a detector."""
        return {NOTHING, *(self.frames.labels[k] for k in self.frames.detected)}

    def _labelled(self, label: str, by_person: bool) -> Record:
        if by_person:
            return self.kinds[label] | {"classificationMethod": "human"}
        by = None if label in self._by_detector else self._model
        return self.kinds[label] | {"classificationMethod": "machine", "classifiedBy": by}

    def _in(self, medium: _Medium, named: Mapping[int, list[int]]) -> dict[tuple[int, bool], list[int]]:
        """The rows of each label, and whether a person gave it. A file with something in it is not also blank."""
        found = defaultdict[tuple[int, bool], list[int]](list)
        for row in medium.rows:
            for label in named.get(row) or [int(self.frames.guess[row])]:
                found[label, row in named].append(row)
        return {said: rows for said, rows in found.items() if not self.frames.empty[said[0]]} or found

    def observations(self, visits: list[Visit]) -> Iterator[Record]:
        frames = self.frames
        events: dict[tuple[str, str, str], str] = {}
        for visit in visits:
            event = digest(visit.station, visit.species, visit.start)
            events |= {(visit.station, file, visit.species): event for file in visit.files}
            yield self._labelled(visit.species, visit.confirmed) | {
                "observationID": event,
                "deploymentID": visit.station,
                "eventID": event,
                "eventStart": self.zoned(visit.start, visit.files[0]),
                "eventEnd": self.zoned(visit.end, visit.files[-1]),
                "observationLevel": "event",
            }
        named = defaultdict[int, list[int]](list)
        for row, label in frames.named.T.tolist():
            named[row].append(label)
        is_box = (frames.table["box"].is_valid().to_numpy()) & frames.table["frame"].is_null().to_numpy()
        for medium in self.media:
            for (k, by_person), rows in self._in(medium, named).items():
                label = frames.labels[k]
                by_model = not by_person and label not in self._by_detector
                yield self._labelled(label, by_person) | {
                    "observationID": digest(medium.id, label, by_person),
                    "deploymentID": medium.station,
                    "mediaID": medium.id,
                    "eventID": events.get((medium.station, medium.path, label)),
                    "eventStart": medium.time,
                    "eventEnd": medium.time,
                    "observationLevel": "media",
                    "count": len(rows) if is_box[rows[0]] and not frames.empty[k] else None,
                    "classificationProbability": min(float(frames.sure[rows].max()), 1.0) if by_model else None,
                }

    def package(self, species: Iterable[str]) -> Record:
        east = [float(station.longitude or 0) for station in self.stations]
        north = [float(station.latitude or 0) for station in self.stations]
        corners = [[min(east), min(north)], [max(east), min(north)], [max(east), max(north)], [min(east), max(north)]]
        table = {"profile": "tabular-data-resource", "format": "csv", "mediatype": "text/csv", "encoding": "utf-8"}
        about = self.project.model_dump(exclude={"timeZone", "species"}, exclude_none=True)
        return {
            "profile": f"{STANDARD}/camtrap-dp-profile.json",
            "resources": [
                {"name": name, "path": f"{name}.csv", **table, "schema": f"{STANDARD}/{name}-table-schema.json"}
                for name in _COLUMNS
            ],
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "contributors": about.pop("contributors"),
            "project": about | {"observationLevel": ["media", "event"]},
            "spatial": {"type": "Polygon", "coordinates": [[*corners, corners[0]]]},
            "temporal": {
                "start": min(str(station.start) for station in self.stations)[:DAY],
                "end": max(str(station.end) for station in self.stations)[:DAY],
            },
            "taxonomic": [{"scientificName": name} for name in sorted(species)],
        }


def _check_deployments(stations: Iterable[Sample]) -> None:
    needed = ("latitude", "longitude", "start", "end")
    lacking = {s.name: own for s in stations if (own := [name for name in needed if getattr(s, name) is None])}
    if lacking:
        raise PcocError(
            f"Camtrap DP needs the {', '.join(next(iter(lacking.values())))} of {some(list(lacking))}. "
            "Pass --samples with the columns camera, latitude, longitude, start and end."
        )


def _write_table(folder: Path, name: str, records: Iterable[Record]) -> set[str]:
    """Returns the scientific names in it."""
    columns = _COLUMNS[name].split()
    species = set()
    with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(csv_line(columns))
        for record in records:
            file.write(csv_line(map(record.get, columns)))
            species.add(record.get("scientificName", ""))
    return species - {""}


def write_package(frames: Frames, visits: list[Visit], project: Project, folder: Path) -> Iterator[str]:
    """All of it or nothing. It yields what a reader must know."""
    writer = _Writer(frames, project)
    with new_folder(folder) as draft:
        _write_table(draft, "deployments", writer.deployments())
        _write_table(draft, "media", writer.media_records())
        species = _write_table(draft, "observations", writer.observations(visits))
        (draft / PACKAGE).write_text(json.dumps(writer.package(species), indent=1))
    yield f"Wrote {folder}. It holds no pictures: its paths start from {writer.root}."
    if left_out := sorted({sample.name for sample in frames.survey.samples} - {s.name for s in writer.stations}):
        yield f"It leaves out {some(left_out)}, of which no file can be read and has a time."
    if plain := sorted(species - set(project.species.values())):
        yield f"It gives {some(plain)} as scientific names. If they are none, map them under `species` in --project."
