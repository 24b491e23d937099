"""Splits the Grocery Store Dataset by class: sorted names at even positions validate, and those at odd ones test."""

import argparse
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="Has earlier.parquet and later.parquet.")
    parser.add_argument("out", type=Path, help="A new folder.")
    options = parser.parse_args()
    tables = {name: pq.read_table(options.source / f"{name}.parquet") for name in ("earlier", "later")}
    names = sorted({label for table in tables.values() for label in table["label"].to_pylist()})
    options.out.mkdir(parents=True)
    for split, classes in {"val": names[::2], "test": names[1::2]}.items():
        for name, table in tables.items():
            pq.write_table(table.filter(pc.field("label").isin(classes)), options.out / f"{split}-{name}.parquet")


if __name__ == "__main__":
    main()
