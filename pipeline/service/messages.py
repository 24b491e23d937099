"""What requests may hold, and what the documented routes answer."""

import unicodedata
from typing import Annotated

from fastapi import UploadFile
from pydantic import AfterValidator, BaseModel, Field, StringConstraints

from pipeline.recognition.examples import MAX_NAME
from pipeline.service.safety import MAX_IMAGES

MAX_IDS = 100_000
Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME),
    AfterValidator(lambda name: unicodedata.normalize("NFC", name)),
]
Id = Annotated[str, StringConstraints(pattern="^[0-9a-f]{32}$")]
Ids = Annotated[list[Id], Field(min_length=1, max_length=MAX_IDS)]


class Request(BaseModel, extra="forbid"):
    pass


class Upload(Request):
    images: list[UploadFile] = Field(min_length=1, max_length=MAX_IMAGES)


class LabelledUpload(Upload):
    label: Name


class Chosen(Request):
    ids: Ids


class Labelled(Chosen):
    label: Name


class Decision(Labelled):
    dropped: list[Id] = Field(default=[], max_length=MAX_IDS)  # Shown beside them, and not of that class.


class OneClass(Request):
    label: str


class Renaming(OneClass):
    name: Name


class Merging(Request):
    labels: list[str] = Field(min_length=1)
    into: Name


class Answer(BaseModel):
    path: str
    label: str | None
    p_novel: float
    nearest: str | None
    p_nearest: float
    probabilities: dict[str, float]


class Accepted(BaseModel):
    path: str
    id: str


class Refused(BaseModel):
    path: str
    error: str


class Lesson(BaseModel):
    taught: int
    images: list[Accepted | Refused]


class Class(BaseModel):
    label: str
    images: int


class Taught(BaseModel):
    id: str
    label: str
    name: str
