"""Writes a small sample of each domain, so that a slow backbone can embed them all: `benchmarks.samples DATA OUT`.

DATA holds the data sets of docs/results.md. A sample has the first 20 images of up to 20 evenly spaced classes.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

CLASSES = 20
IMAGES = 20


def read(file: Path) -> pa.Table:
    return pq.read_table(file, columns=["image", "label"])


def classes_of(table: pa.Table) -> list[str]:
    return sorted(set(table["label"].to_pylist()))


def spaced(classes: list[str]) -> list[str]:
    taken = min(CLASSES, len(classes))
    return [classes[place * len(classes) // taken] for place in range(taken)]


def first(table: pa.Table, classes: list[str], images: int = IMAGES) -> pa.Table:
    return pa.concat_tables(table.filter(pc.field("label") == name).slice(0, images) for name in classes)


def sample(file: Path) -> pa.Table:
    table = read(file)
    return first(table, spaced(classes_of(table)))


def in_english(table: pa.Table) -> pa.Table:
    """MiniImageNet's labels are WordNet's numbers."""
    from timm.data import ImageNetInfo

    described = ImageNetInfo().label_descriptions(as_dict=True)
    return table.set_column(1, "label", [[described[label] for label in table["label"].to_pylist()]])


def samples(data: Path) -> dict[str, pa.Table]:
    found = {file.stem: sample(file) for file in sorted((data / "domains").glob("*.parquet"))}
    found["steel"] = sample(data / "steel" / "all.parquet")
    found["plankton"] = sample(data / "plankton" / "test.parquet")
    days = [read(data / "grocery" / f"{day}.parquet") for day in ("earlier", "later")]
    for name, start in {"grocery": 1, "grocery-val": 0}.items():
        classes = spaced(classes_of(days[0])[start::2])
        found[name] = pa.concat_tables(first(day, classes, IMAGES // 2) for day in days)
    found["plankton-val"] = sample(data / "plankton" / "val.parquet")
    found["objects"] = in_english(sample(data / "mini-imagenet" / "test.parquet"))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for name, table in samples(given.data).items():
        pq.write_table(table, given.out / f"{name}.parquet")
        print(f"{name}: {len(table)} images of {len(classes_of(table))} classes")


if __name__ == "__main__":
    main()
