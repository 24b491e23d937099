"""Results as a table, CSV, JSON, JSON Lines, or a TSV for EcoTaxa."""

import io
import json
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from pipeline.console import say, table, warn
from pipeline.images.decoding import Box
from pipeline.knowledge.examples import Example
from pipeline.knowledge.results import Discovered, Discovery, Prediction, Similar, Sorting
from pipeline.knowledge.verdicts import BurstVerdict
from pipeline.reports.records import cell, csv_line
from pipeline.sources.items import Facts, box_text

OPTIONAL = ("box", "time", "frame", "detected", "burst")


@dataclass(frozen=True)
class ResultRow:
    path: str
    found: Prediction
    top: int = 0
    similar: list[Similar] = field(default_factory=list)
    box: Box | None = None
    columns: Collection[str] = ()  # Those of `OPTIONAL` that any row has, since all have the same.
    facts: Facts = Facts()
    taught: Example | None = None
    overlay: str | None = None  # Its file, or "" if only others have one.
    names: tuple[str, ...] | None = None  # That are suggested for its group, if there is a vocabulary.
    burst: int | None = None
    burst_label: str | None = None
    decides: bool = True  # It is the frame that speaks for its burst, or is in none.
    apart: bool = False  # Its label is a detector's category, and it was not judged.
    confirmed: str | None = None  # The label that a person gave it in its source.
    status: str | None = None  # Who vouches for its label, if suggestions are accepted.

    def fields(self) -> dict[str, Any]:
        found = self.found
        fields = {
            "path": self.path,
            **{name: getattr(found, name) for name in ("label", "p_novel", "nearest", "p_nearest")},
        }
        if self.apart:
            fields |= {"p_novel": None, "p_nearest": None}
        if isinstance(found, Discovered):
            fields["group"] = found.group
        if self.status:
            fields["status"] = self.status
        if self.top:
            fields["top"] = found.ranking(self.top)
        if self.similar:
            fields["similar"] = [
                {"label": s.example.label, "source": s.example.name, "similarity": s.similarity} for s in self.similar
            ]
        if "box" in self.columns:
            fields["box"] = box_text(self.box) or None
        if found.parents is not None:
            fields["taxon"] = found.taxon
        if found.p_defect is not None:
            fields |= {"p_defect": found.p_defect, "defect_box": box_text(found.defect_box)}
        if self.overlay is not None:
            fields["overlay"] = self.overlay or None
        if self.names is not None:
            fields["suggested_names"] = "; ".join(self.names) or None
        fields |= {name: getattr(self.facts, name) for name in ("time", "frame", "detected") if name in self.columns}
        if "burst" in self.columns:
            fields |= {"burst": self.burst, "burst_label": self.burst_label}
        return fields

    def in_burst(self, verdict: BurstVerdict, place: int) -> "ResultRow":
        return replace(self, burst=verdict.number, burst_label=verdict.label, decides=verdict.decided_by == place)

    @property
    def result(self) -> str:
        return "apart" if self.apart else "NEW" if self.found.label is None else "known"


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """A list becomes columns such as top1_label."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, list):
            flat |= {f"{name}{n}_{key}": part for n, entry in enumerate(value, 1) for key, part in entry.items()}
        else:
            flat[name] = value
    return flat


def _for_ecotaxa(row: ResultRow) -> list[str | None]:
    """EcoTaxa matches a row by `object_id`. A new image has no category, and so stays unclassified there."""
    taught = row.taught
    label = taught.label if taught else row.found.label
    name = PurePath(row.path)
    day, _, time = ((taught and taught.confirmed_at) or "").partition("T")
    return [
        name.name,
        row.facts.object_id or "_".join([name.stem, *map(str, row.box or ())]),
        label,
        label and ("validated" if taught and not taught.guessed else "predicted"),
        taught.confirmed_by if taught else None,
        day.replace("-", ""),
        time[:8].replace(":", ""),
    ]


def _print_for_ecotaxa(rows: Iterable[ResultRow]) -> None:
    """Importing a row replaces what people have decided there, so their objects get none. Without a byte order mark,
    EcoTaxa reads Latin-1."""
    annotation = [f"object_annotation_{name}" for name in ("category", "status", "person_name", "date", "time")]
    header = ["img_file_name", "object_id", *annotation]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write("\ufeff" + csv_line(header, "\t") + csv_line(["[t]"] * len(header), "\t"))
    reviewed = 0
    for row in rows:
        reviewed += row.facts.reviewed
        if not (row.facts.reviewed or row.apart):
            sys.stdout.write(csv_line(_for_ecotaxa(row), "\t"))
            sys.stdout.flush()
    if reviewed:
        warn(f"Left out {reviewed:,} objects that people have validated or marked as dubious, so that those stay.")


def print_rows(rows: Iterable[ResultRow], format: str) -> None:
    """All but a table and JSON are written as the rows come, so an interruption keeps those so far."""
    if format == "json":
        return print(json.dumps([row.fields() for row in rows], indent=1))
    if format == "ecotaxa":
        return _print_for_ecotaxa(rows)
    if format == "table":
        lines = [{"path": row.path, "result": row.result, **_flat(row.fields())} for row in rows]
        names = list(lines[0]) if lines else ["path", "result"]
        return table(names, [[cell(line.get(name), 3) for name in names] for line in lines])
    header: list[str] = []
    for row in rows:
        if format == "jsonl":
            sys.stdout.write(json.dumps(row.fields()) + "\n")
        else:
            fields = _flat(row.fields())
            if not header:
                header = list(fields)
                sys.stdout.write(csv_line(header))
            sys.stdout.write(csv_line(map(fields.get, header)))
        sys.stdout.flush()


def summarise_groups(found: Discovery | Sorting, path: Callable[[int], str], total: int, new: int, format: str) -> None:
    named = any(group.names for group in found.groups)
    groups = [
        [
            f"probably {g.nearest}" if g.number is None else str(g.number),
            f"{g.size:,}",
            f"{g.p_new:.2f}",
            g.nearest or "",
            *(["; ".join(g.names)] if named else []),
            ", ".join(Path(path(i)).name for i in g.typical[:3]),
        ]
        for g in [*found.groups, *found.lookalikes]
    ]
    if groups and format == "table":
        say("")
        table(
            ["group", "images", "p_new", "nearest class", *(["suggested names"] if named else []), "most typical"],
            groups,
        )
    grouped = sum(group.size for group in found.groups)
    new_groups = f"{len(found.groups):,} new group{'s' * (len(found.groups) != 1)}"
    warn(
        f"{total - new:,} images are of known classes, {grouped:,} are in {new_groups}, "
        f"and {new - grouped:,} are new and stand alone."
    )
