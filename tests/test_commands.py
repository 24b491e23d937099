"""teach, predict, check, forget and export, as a user runs them."""

import base64
import csv
import io
import json
import subprocess
import sys
import urllib.request
from html.parser import HTMLParser

import numpy as np
import onnxruntime
import pytest
from samples import encoded, free_port, pcoc, picture, server, write_classes

from pipeline import PcocError, Recognizer
from pipeline.model.embedder import stacked
from pipeline.sources.items import Item

NAMES = {name: 100 + k for k, name in enumerate(["10", "2", "café", "<b>x<\u2215b>", "=1+1", "unknown"])}
LABELS = [*NAMES, "<b>x</b>"]  # No folder can have the last as its name.


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("commands")
    write_classes(root / "photos", NAMES, 5, noise=15)
    (root / "photos" / "10" / "broken.png").write_bytes(b"no")
    pcoc("teach", trained, root / "photos", "--out", root / "r")
    recognizer = Recognizer.load(root / "r")
    recognizer.teach([picture(106, n, noise=15) for n in range(5)], [LABELS[-1]] * 5)
    recognizer.save(root / "r")
    (root / "asked").mkdir()
    for i, kind in enumerate([*range(100, 107), 200]):
        picture(kind, 50, noise=10).save(root / "asked" / f"{i}.png")
    (root / "asked" / "broken.jpg").write_bytes(b"no")
    return root


def test_json_keeps_names_and_one_unreadable_file_stops_nothing(folder, capsys):
    pcoc("predict", folder / "r", folder / "asked", "--format", "json")
    output = capsys.readouterr()
    found = json.loads(output.out)
    assert [row["label"] for row in found] == [*LABELS, None]
    assert list(found[0]) == ["path", "label", "p_novel", "nearest", "p_nearest"]
    assert "broken.jpg" in output.err


def test_csv_cells_are_never_formulas(folder, capsys):
    pcoc("predict", folder / "r", folder / "asked", "--format", "csv")
    found = [row["label"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    assert found == [label.replace("=1", "'=1") for label in LABELS] + [""]


def test_the_page_shows_names_as_text_with_the_new_on_top(folder, tmp_path):
    pcoc("predict", folder / "r", folder / "asked", "--report", tmp_path / "page.html")
    headings, sources = [], []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            sources.extend(value for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            headings.extend([data.strip()] if self.lasttag == "h2" else [])

    Page().feed((tmp_path / "page.html").read_text("utf-8"))
    assert headings == ["Called new", *sorted(LABELS, key=str.casefold)]
    assert len(sources) == 8 and all(source.startswith("data:image/") for source in sources)


def test_teaching_adds_counts_once_and_forgets(trained, tmp_path, capsys):
    first, second = write_classes(tmp_path / "1", {"a": 100, "b": 101}, 3), write_classes(tmp_path / "2", {"c": 102}, 1)
    pcoc("teach", trained, first, "--out", tmp_path / "r")
    assert "Too little to calibrate on" in capsys.readouterr().out
    pcoc("teach", tmp_path / "r", first)
    assert "Taught 0 images; 6 were known" in capsys.readouterr().out
    pcoc("teach", tmp_path / "r", second, "--finetune")
    pcoc("forget", tmp_path / "r", "a")
    assert Recognizer.load(tmp_path / "r").labels == ["b", "c"]
    with pytest.raises(PcocError, match="is a recogniser already"):
        pcoc("teach", trained, second, "--out", tmp_path / "r")
    with pytest.raises(PcocError, match="holds a model"):
        pcoc("teach", trained, second, "--out", trained / "model")


def test_check_counts_untaught_classes_as_new(folder, tmp_path, capsys):
    pcoc("check", folder / "r", write_classes(tmp_path, {"10": 100, "2": 102, "other": 200}, 4, start=50, noise=10))
    figures = {line.split("  ")[0].strip(): line.split()[-7:] for line in capsys.readouterr().out.splitlines()}
    assert figures["accuracy (the right class, or new)"] == ["0.667", "8", "of", "12", "0.391", "to", "0.862"]
    assert figures["new images found"] == ["1.000", "4", "of", "4", "0.510", "to", "1.000"]


def test_the_recogniser_imports_neither_ray_nor_mlflow(trained, folder, tmp_path):
    script = f"""
import sys
from pipeline import PosteriorHead
from pipeline import Prediction
from pipeline import Recognizer
from pipeline import cli
cli.run(["teach", {str(trained)!r}, {str(folder / "photos")!r}, "--out", "r"])
cli.run(["predict", "r", {str(folder / "asked")!r}])
cli.run(["forget", "r", "2"])
assert not {{"ray", "mlflow"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


QUERIES = [picture(kind, 60, noise=45) for kind in (100, 101, 102, 103, 104, 200, 201)]


def test_onnx_agrees_with_the_recogniser(folder, tmp_path):
    pcoc("export", folder / "r", "--out", tmp_path / "r.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "r.onnx", providers=["CPUExecutionProvider"])
    labels = [*json.loads(session.get_modelmeta().custom_metadata_map["labels"]), None]
    for count in (1, 7):
        expected = Recognizer.load(folder / "r").predict(QUERIES[:count])
        label, p_novel, probabilities = session.run(None, {"images": np.stack(QUERIES[:count])})
        assert [labels[k] for k in label] == [one.label for one in expected]
        np.testing.assert_allclose(p_novel, [one.p_novel for one in expected], atol=1e-4)
        np.testing.assert_allclose(probabilities, [list(one.probabilities.values()) for one in expected], atol=1e-4)


@pytest.mark.processes
def test_the_served_mlflow_model_agrees_with_the_recogniser(folder, tmp_path):
    pcoc("export", folder / "r", "--out", tmp_path / "served")
    port = free_port()
    with server(
        ["mlflow", "models", "serve", "-m", tmp_path / "served", "-p", port, "--env-manager", "local"],
        port,
        cwd=tmp_path,
    ):
        for count in (1, 7):
            rows = [{"image": base64.b64encode(encoded(image)).decode()} for image in QUERIES[:count]]
            body = json.dumps({"dataframe_records": rows}).encode()
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
            )
            with urllib.request.urlopen(request, timeout=60) as response:
                found = json.load(response)["predictions"]
            expected = Recognizer.load(folder / "r").predict(QUERIES[:count])
            assert [row["label"] for row in found] == [one.label for one in expected]
            assert [row["p_novel"] for row in found] == pytest.approx([one.p_novel for one in expected], abs=1e-5)


def test_calibrate_on_validation_answers_by_the_papers_head_until_it_is_unset(trained, saved, capsys):
    before = Recognizer.load(saved).predict(QUERIES)
    pcoc("teach", saved, "--calibrate-on", "validation")
    assert "Calibrated on the model's validation tasks" in capsys.readouterr().out
    recognizer = Recognizer.load(saved)
    model = recognizer.knowledge.model
    support, labels = recognizer.knowledge.as_tensors.tensors(recognizer.knowledge.examples)
    query = model.project(stacked([found for _, found in recognizer.embed(Item("", image) for image in QUERIES)]))
    expected = model.head.log_proba(support, labels, query).exp()[:, -1]
    np.testing.assert_allclose([found.p_novel for found in recognizer.predict(QUERIES)], expected, atol=1e-4)
    pcoc("teach", saved, "--calibrate-on", "taught")
    assert Recognizer.load(saved).predict(QUERIES) == before
