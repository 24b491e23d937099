"""What requests may hold, and what the documented routes answer."""

import unicodedata
from typing import Annotated, Any

from fastapi import UploadFile
from pydantic import AfterValidator, BaseModel, Field, StringConstraints

from pipeline.knowledge.settings import Share
from pipeline.service.safety import MAX_IMAGES
from pipeline.sources.name_lists import MAX_NAMES
from pipeline.sources.names import MAX_NAME

MAX_IDS = 100_000
Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME),
    AfterValidator(lambda name: unicodedata.normalize("NFC", name)),
]
Id = Annotated[str, StringConstraints(pattern="^[0-9a-f]{32}$")]
Window = Annotated[str, StringConstraints(max_length=100)]
Person = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] | None
Ids = Annotated[list[Id], Field(min_length=1, max_length=MAX_IDS)]


class Request(BaseModel, extra="forbid"):
    pass


class Upload(Request):
    images: list[UploadFile] = Field(min_length=1, max_length=MAX_IMAGES)


class LabelledUpload(Upload):
    label: Name
    by: Person = None
    exact_names: bool = False


class Chosen(Request):
    ids: Ids


class Relabelling(Chosen):
    label: Name
    exact_names: bool = False


class Watching(Request):
    window: Window = ""
    by: Person = None
    card: Window | None = None
    """The one that is open there, for other reviewers to see. Default: the first that is free."""
    told: int = 0
    """The last change of which this window was told that it overruled it."""
    doubtful_first: bool = False


class Action(Request):
    window: Window = ""
    """Whose history of undo it joins."""
    by: Person = None
    seen: dict[str, Any] | None = None
    """Any record of what was shown, such as the card and the revision. Undo gives it back."""


class Undoing(Action):
    number: int | None = None
    """Of a change in the history. Default: this window's last."""


class ImagesAction(Action, Chosen):
    was: dict[Id, str] = {}
    """The class ids of those images that were seen as confirmed, or as checked. Any other such image is stale."""


class NamingAction(Action):
    label: Name
    class_id: str | None = None
    """The class that was seen under that name, if there was one."""
    exact: bool = False
    """Take Wren for a class of its own, although there is wren. For a check, a kind that was not taught."""


class Decision(ImagesAction, NamingAction):
    dropped: list[Id] = Field(default=[], max_length=MAX_IDS)
    """Those that were clicked out, as not of that class."""


class ClassRenaming(NamingAction):
    of: str
    old: str
    """That class's id, and its name as it was seen."""


class AcceptedSet(Action):
    target: Share
    token: str
    """Of the set that was shown. If another is acceptable now, the action is stale."""


class NameLines(Action):
    lines: list[str] = Field(max_length=2 * MAX_NAMES)
    """Each is a name, or `name: description`."""


class Outcome(BaseModel):
    note: str | None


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
    taxon: str | None = None
    p_defect: float | None = None
    defect_box: tuple[int, int, int, int] | None = None
    heat_map: list[list[float]] | None = None
    time: str | None = None
    frame: int | None = None


class Accepted(BaseModel):
    path: str
    id: str


class Dropped(Accepted):
    duplicate: bool


class Refused(BaseModel):
    path: str
    error: str


class LessonAnswer(BaseModel):
    taught: int
    images: list[Accepted | Refused]
    notes: list[str]


class Class(BaseModel):
    label: str
    images: int


class TaughtImage(BaseModel):
    id: str
    label: str
    name: str
