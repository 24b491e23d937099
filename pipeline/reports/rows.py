"""Results as a table, CSV, JSON, JSON Lines, or a TSV for EcoTaxa."""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from pipeline.console import say, table, warn
from pipeline.images.decoding import Box
from pipeline.knowledge.examples import Example
from pipeline.knowledge.results import Discovered, Discovery, Prediction, Similar, Sorting
from pipeline.reports.records import cell, csv_line
from pipeline.sources.items import Facts, box_text


@dataclass(frozen=True)
class ResultRow:
    path: str
    found: Prediction
    top: int = 0
    similar: list[Similar] = field(default_factory=list)
    box: Box | None = None
    boxed: bool = False  # Whether any row has a box, since all have the same columns.
    facts: Facts = Facts()
    taught: Example | None = None
    overlay: str | None = None  # Its file, or "" if only others have one.
    names: tuple[str, ...] | None = None  # That are suggested for its group, if there is a vocabulary.

    def fields(self) -> dict[str, Any]:
        found = self.found
        fields = {
            "path": self.path,
            **{name: getattr(found, name) for name in ("label", "p_novel", "nearest", "p_nearest")},
        }
        if isinstance(found, Discovered):
            fields["group"] = found.group
        if self.top:
            fields["top"] = found.ranking(self.top)
        if self.similar:
            fields["similar"] = [
                {"label": s.example.label, "source": s.example.name, "similarity": s.similarity} for s in self.similar
            ]
        if self.boxed:
            fields["box"] = box_text(self.box) or None
        if found.parents is not None:
            fields["taxon"] = found.taxon
        if found.p_defect is not None:
            fields |= {"p_defect": found.p_defect, "defect_box": box_text(found.defect_box)}
        if self.overlay is not None:
            fields["overlay"] = self.overlay or None
        if self.names is not None:
            fields["suggested_names"] = "; ".join(self.names) or None
        return fields

    def for_ecotaxa(self) -> dict[str, Any]:
        """EcoTaxa matches a row by `object_id`. A new image has no category, and so stays unclassified there."""
        label = self.taught.label if self.taught else self.found.label
        name = PurePath(self.path)
        day, _, time = ((self.taught and self.taught.confirmed_at) or "").partition("T")
        return {
            "img_file_name": name.name,
            "object_id": self.facts.object_id or "_".join([name.stem, *map(str, self.box or ())]),
            "object_annotation_category": label,
            "object_annotation_status": label and ("validated" if self.taught else "predicted"),
            "object_annotation_person_name": self.taught and self.taught.confirmed_by,
            "object_annotation_date": day.replace("-", ""),
            "object_annotation_time": time[:8].replace(":", ""),
        }


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """A list becomes columns such as top1_label."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, list):
            flat |= {f"{name}{n}_{key}": part for n, entry in enumerate(value, 1) for key, part in entry.items()}
        else:
            flat[name] = value
    return flat


def print_rows(rows: Iterable[ResultRow], format: str) -> None:
    """All but a table and JSON are written as the rows come, so an interruption keeps those so far."""
    if format == "json":
        return print(json.dumps([row.fields() for row in rows], indent=1))
    if format == "table":
        lines = [
            {"path": row.path, "result": "NEW" if row.found.label is None else "known", **_flat(row.fields())}
            for row in rows
        ]
        return table(list(lines[0]), [[cell(value, 3) for value in line.values()] for line in lines])
    for number, row in enumerate(rows):
        if format == "jsonl":
            sys.stdout.write(json.dumps(row.fields()) + "\n")
        else:
            fields = row.for_ecotaxa() if format == "ecotaxa" else _flat(row.fields())
            delimiter = "\t" if format == "ecotaxa" else ","
            if number == 0:
                sys.stdout.write(csv_line(fields, delimiter))
            if number == 0 and format == "ecotaxa":
                sys.stdout.write(csv_line(["[t]"] * len(fields), delimiter))
            sys.stdout.write(csv_line(fields.values(), delimiter))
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
    warn(
        f"{total - new:,} images are of known classes, {grouped:,} are in {len(found.groups):,} new groups, "
        f"and {new - grouped:,} are new and stand alone."
    )
