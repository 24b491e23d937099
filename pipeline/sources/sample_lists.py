"""The list in which people describe their samples or cameras."""

from collections.abc import Collection
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.sources.dates import DAY
from pipeline.sources.items import Sample
from pipeline.sources.names import respellings
from pipeline.sources.tables import Columns, Sheet, as_amount, as_number, unguarded

SAMPLE_COLUMNS: Columns = {
    "sample": ("sample", "sampleid", "samplename", "deploymentid", "station", "camera", "cameraid"),
    "date": ("date", "objectdate", "sampledate", "datetime"),
    "volume": ("volume", "effort", "cameradays", "trapnights"),
}
_OF_A_CAMERA: Columns = {
    "volume": (*SAMPLE_COLUMNS["volume"], "days"),
    "start": ("start", "deploymentstart", "setupdate", "startdate"),
    "end": ("end", "deploymentend", "retrievaldate", "enddate"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "long", "lng"),
}


def _degrees(cell: str, where: str, most: int) -> float | None:
    if not cell:
        return None
    degrees = as_number(unguarded(cell), where)
    if abs(degrees) > most:
        raise PcocError(f"{where}: {cell!r} is not in decimal degrees, from -{most} to {most}.")
    return degrees


def listed_samples(
    file: Path, known: Collection[str] = (), encoding: str | None = None
) -> tuple[dict[str, Sample], list[str]]:
    """By name, as the `known` samples spell it, and notes."""
    remedy = "`sample,date,volume` or `camera,start,end`. Add one."
    sheet = Sheet.of(file, {"sample": SAMPLE_COLUMNS["sample"]}, remedy, encoding)
    columns = {**SAMPLE_COLUMNS, **_OF_A_CAMERA}
    dates = sheet.dates(columns["date"], columns["start"], columns["end"])
    found: dict[str, Sample] = {}
    for where, cells in sheet.records(columns, known):
        given = unguarded(cells["sample"])
        name = given if given in known else respellings([given], known).get(given, given)
        day, start, end = (dates.read(cells[column], where) for column in ("date", "start", "end"))
        sample = Sample(
            name=name,
            date=(day or start or "")[:DAY] or None,
            volume=as_amount(cells["volume"], where, sheet.delimiter),
            start=start,
            end=end,
            latitude=_degrees(cells["latitude"], where, 90),
            longitude=_degrees(cells["longitude"], where, 180),
        )
        if not name:
            raise PcocError(f"{where}: a row without the name of its sample.")
        if start and end and sample.days_out < 0:
            raise PcocError(f"{where}: {name!r} ends before it starts.")
        if found.setdefault(name, sample) != sample:
            raise PcocError(f"{where}: the sample {name!r} is listed twice, with different values.")
    return found, sheet.notes
