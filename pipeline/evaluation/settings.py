"""What users choose about protocols."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.schema import Settings, known_or_own

ProtocolName = Literal[
    "open_set",
    "lifelong",
    "long_tail",
    "five_way_1shot",
    "five_way_5shot",
    "incremental",
    "incremental_frozen",
    "inbox",
    "inbox_nothing_new",
    "inbox_all",
    "inbox_varied",
    "inbox_mixed",
    "inbox_strays",
    "inbox_lone",
    "inbox_small",
    "inbox_dominant",
    "inbox_lopsided",
    "inbox_lopsided_new",
    "inbox_long_tail",
    "inbox_mostly_new",
    "inbox_twins",
    "inbox_shifted",
]
METHODS = (
    *("recognizer", "recognizer_unlabelled", "discover", "lpcoc", "lpcoc_no_crp", "pcoc", "protonet", "ncm_euclidean"),
    *("ncm_cosine", "nearest_neighbour", "logistic_regression", "cosine_hdbscan", "cosine_average_linkage"),
    *("recognizer_plain", "taught_cosine"),
)
MethodName = Annotated[str, known_or_own(*METHODS)]


class ValidationImageSettings(Settings):
    val_images: int = Field(default=100, ge=2)
    """Most images of a validation class that are embedded."""
