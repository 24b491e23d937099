"""What Camtrap DP needs and only the user can know."""

import re
from datetime import datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from pipeline.errors import PcocError
from pipeline.sources.annotations import parsed_yaml
from pipeline.sources.archives import unpacked
from pipeline.sources.camtrap import PACKAGE, is_package, package_of

_EXAMPLE = (
    "{title: Oak wood 2024, contributors: [{title: Forest Office, role: contact}], samplingDesign: targeted, "
    "captureMethod: [activityDetection], individualAnimals: false}"
)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?")


@cache
def zone_named(name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups("00")
        zone = datetime.strptime(f"{sign}{int(hours):02}{minutes}", "%z").tzinfo
        assert zone
        return zone
    try:
        return ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError("write an offset such as +01:00, or a zone such as Europe/Brussels") from None


class Contributor(BaseModel, extra="allow"):
    title: str
    role: Literal["contact", "principalInvestigator", "rightsHolder", "publisher", "contributor"] | None = None


class Project(BaseModel):
    """The first five have the standard's own names."""

    model_config = ConfigDict(extra="forbid")

    title: str
    contributors: list[Contributor] = Field(min_length=1)
    samplingDesign: Literal[
        "simpleRandom", "systematicRandom", "clusteredRandom", "experimental", "targeted", "opportunistic"
    ]
    captureMethod: list[Literal["activityDetection", "timeLapse"]] = Field(min_length=1)
    individualAnimals: bool
    timeZone: str | None = None  # Of the times that have none.
    species: dict[str, str] = {}  # By class, its scientific name.

    @field_validator("captureMethod", "contributors", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @field_validator("timeZone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name:
            zone_named(name)
        return name


def _of_package(source: Path) -> dict[str, Any]:
    """What a source that is itself Camtrap DP says."""
    place = unpacked(source)
    files = [*place.glob(PACKAGE), *place.glob(f"*/{PACKAGE}")] if place.is_dir() else [place]
    package = next((package_of(file) for file in files if is_package(file)), {})
    project = package.get("project")
    fields = {**(project if isinstance(project, dict) else {}), "contributors": package.get("contributors")}
    return {name: value for name, value in fields.items() if name in Project.model_fields and value is not None}


def _of_file(file: Path) -> dict[str, Any]:
    fields = parsed_yaml(file)
    if not isinstance(fields, dict):
        raise PcocError(f"{file} must hold names and values, such as {_EXAMPLE}.")
    return fields


def project_of(source: Path, file: Path | None) -> Project:
    try:
        return Project.model_validate(_of_package(source) | (_of_file(file) if file else {}))
    except ValidationError as error:
        missing = [str(one["loc"][0]) for one in error.errors() if one["type"] == "missing" and len(one["loc"]) == 1]
        if missing:
            raise PcocError(
                f"Camtrap DP needs the project's {', '.join(missing)}. Give them in a YAML file as --project, "
                f"such as {_EXAMPLE}."
            ) from None
        first = error.errors()[0]
        raise PcocError(f"{file or source}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
