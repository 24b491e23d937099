"""What users choose about protocols."""

from typing import Literal

ProtocolName = Literal[
    "open_set",
    "lifelong",
    "long_tail",
    "five_way_1shot",
    "five_way_5shot",
    "incremental",
    "incremental_frozen",
]
