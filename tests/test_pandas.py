"""The Python API, as a user of pandas meets it."""

import numpy as np
import pandas as pd
import pytest
from samples import pcoc, write_classes

from pipeline import PcocError, Recognizer


@pytest.fixture
def frame(tmp_path):
    write_classes(tmp_path / "more", {"7": 200, "8": 201}, 3, noise=15)
    files = sorted((tmp_path / "more").rglob("*.png"))
    columns = {"Path": list(map(str, files)), "label": [int(file.parent.name) for file in files]}
    return pd.DataFrame(columns, index=range(10, 16))


def test_a_table_goes_in_and_one_comes_out(saved, frame):
    recognizer = Recognizer.load(saved)
    dates = pd.to_datetime(["2024-05-01", None] * 3)
    assert recognizer.teach(frame, frame.label, groups=[1.0, np.nan] * 3, dates=dates) == 6
    assert [(e.group, e.date) for e in recognizer.examples(7)[:2]] == [("1", "2024-05-01"), (None, None)]
    assert recognizer.teach(frame.Path, frame.label.astype(float)) == 0
    for found in (recognizer.predict(frame), recognizer.discover(frame)):
        table = pd.DataFrame(found)
        assert table.path.tolist() == frame.Path.tolist() and table.nearest.tolist() == list("777888")
        assert (table.p_nearest > 0.5).all()


def test_a_row_that_lacks_something_is_named_and_nothing_is_learned(saved, frame):
    recognizer = Recognizer.load(saved)
    for labels in (frame.label.where(frame.index != 13), frame.label.astype("Int64").where(frame.index != 13)):
        with pytest.raises(PcocError, match="Row 13: It has no label"):
            recognizer.teach(frame.Path, labels)
    with pytest.raises(PcocError, match="Row 11: An image must be"):
        recognizer.predict(frame.Path.where(frame.index != 11))
    with pytest.raises(PcocError, match="no column `path` or `image`, only label"):
        recognizer.predict(frame[["label"]])
    assert recognizer.labels == list("abcd")


def test_an_exported_table_can_be_predicted_on_in_python_and_by_the_command(saved, tmp_path, capsys):
    pcoc("export", saved, "--out", tmp_path / "set.parquet")
    table = pd.read_parquet(tmp_path / "set.parquet")
    assert [found.nearest for found in Recognizer.load(saved).predict(table)] == table.label.tolist()
    capsys.readouterr()
    pcoc("predict", saved, tmp_path / "set.parquet", "--format", "csv")
    assert [line.split(",")[3] for line in capsys.readouterr().out.splitlines()[1:]] == table.label.tolist()
