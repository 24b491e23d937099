"""What users choose about sources, and about ingesting them."""

from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path, PurePath
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.locations import user_path
from pipeline.schema import Settings

SPLITS = ("train", "val", "test")
Split = Literal["train", "val", "test"]


class FindingSettings(Settings):
    image_column: str | None = None
    """The Parquet or CSV column that holds the images or their file names."""
    images: str | None = None
    """The folder that the file names in a list, or in a file of boxes, start from. Default: beside it."""
    exclude: list[str] = []
    """Leave out the files and folders that match these patterns, such as 'blurred*' or 'site1/old'."""
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    """Leave out a detector's boxes below this. Default: what its file advises, or what suits its detector."""
    detected: list[str] = []
    """Judge only a detector's boxes of these categories, such as vehicle. Default: all but people and vehicles."""
    encoding: str | None = None
    """The encoding of a source's lists, such as latin-1. Default: UTF-8."""
    bursts: bool = True
    """Take the images that one camera took within seconds for one burst. Clips and sequences are bursts either way."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("use a name such as latin-1, cp1252 or utf-16") from None
        return name

    def images_folder(self, default: Path) -> Path:
        return user_path(self.images).absolute() if self.images else default

    def excludes(self, path: PurePath, root: PurePath) -> bool:
        if not self.exclude:
            return False
        parts = (path.relative_to(root) if path.is_relative_to(root) else path).parts
        names = [name.casefold() for name in (*parts, *accumulate(parts, "{}/{}".format))]
        return any(fnmatchcase(name, pattern.casefold().rstrip("/")) for pattern in self.exclude for name in names)


class ReadingSettings(FindingSettings):
    source_format: Literal["folders", "csv", "json", "yolo", "parquet", "arrays"] | None = None
    """Needed only when a folder holds more than one kind of source."""
    label_column: str | None = None
    """The Parquet or CSV column that holds the labels."""
    class_depth: int | None = Field(default=None, ge=0)
    """How many levels of nested folders name a class; 0 is all. Default: all, but 1 for teach and check."""
    guesses: float | None = Field(default=None, ge=0, le=1)
    """Also take the labels that a model gave in a detector's file or in Camtrap DP, from this probability up."""


class NamesSettings(Settings):
    exact_names: bool = False
    """Take a label such as Wren or 7 for a class of its own, although wren or 007 is known."""


class SourceSettings(ReadingSettings):
    bgr: bool = False
    """Swap red and blue, for arrays that OpenCV decoded."""
    max_side: int = Field(default=512, ge=16, le=4096)
    """Larger images are scaled down to this many pixels, but their shorter side never to under half of it."""
    val_share: float = Field(default=0.16, ge=0, le=1)
    """Share of classes for validation, where the source has no such split."""
    test_share: float = Field(default=0.2, ge=0, le=1)
    """Share of classes for testing, where the source has no such split."""

    @model_validator(mode="after")
    def _shares(self) -> Self:
        if self.val_share + self.test_share > 1:
            raise ValueError("val_share and test_share add up to more than 1")
        return self


class UnlabelledSettings(Settings):
    unlabelled: str | None = None
    """A folder of images with no labels, to learn from too."""
