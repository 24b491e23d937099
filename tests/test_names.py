"""Classes that are taught by their names, with a tiny text tower that knows eight words."""

import shutil
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests
import torch
from captions import KINDS, WORDS
from safetensors.torch import load_file
from samples import examples, keys, p_novel, pcoc, picture, printed, serving, settled, wait_for, write_classes

from pipeline import PcocError, Recognizer
from pipeline.counting.answers import Choices, settled_answers
from pipeline.heads.network import default_head
from pipeline.images.decoding import content_hash
from pipeline.images.framing import frame
from pipeline.model import hub, text
from pipeline.sources.name_lists import MAX_NAMES, as_described

FOUR = WORDS[:4]
QUERIES = [picture(kind, 50, noise=15) for kind in (100, 101, 102, 103, 305)]


@pytest.fixture
def names(tmp_path):
    (tmp_path / "names.txt").write_text("wren\nrobin\nfinch\nit: crow\n")
    return tmp_path / "names.txt"


@pytest.fixture
def named(joined, names, tmp_path):
    pcoc("teach", joined, "--names", names, "--out", tmp_path / "r")
    return tmp_path / "r"


@pytest.fixture
def heap(tmp_path):
    """Of the named classes, of two whose words are not in the list, and of one for which there is no word."""
    return write_classes(tmp_path / "heap", {word: KINDS[word] for word in WORDS[:6]} | {"other": 305}, 10, noise=15)


@pytest.fixture
def offline(monkeypatch):
    def refuse(name):
        raise AssertionError("The text tower was loaded.")

    def cut():
        text._tower.cache_clear()
        monkeypatch.setattr(hub, "text_tower", refuse)

    return cut


def labels(recognizer, images=QUERIES):
    return [one.label for one in recognizer.predict(images)]


def test_a_vector_gives_the_logit_of_the_models_authors(captioned):
    import transformers as hf

    recognizer = Recognizer.load(captioned, precision="float32")
    recognizer.teach([picture(100, 0, 24)], ["a"])
    ours = recognizer.vocabulary(["Wren", "017.it: robin"]).logits([recognizer.examples()[0].features])
    tokens = hf.AutoTokenizer.from_pretrained(captioned[3:])(
        ["wren", "it, robin"], padding="max_length", max_length=4, return_tensors="pt"
    )
    pixels = hf.AutoImageProcessor.from_pretrained(captioned[3:])(picture(100, 0, 24), return_tensors="pt")
    theirs = hf.AutoModel.from_pretrained(captioned[3:])(input_ids=tokens["input_ids"], **pixels).logits_per_image
    torch.testing.assert_close(ours, theirs.detach(), atol=1e-3, rtol=0)


def test_names_alone_sort_images_promise_nothing_and_confirm_nothing(joined, names, heap, tmp_path, capsys, offline):
    pcoc("teach", joined, "--names", names, "--out", tmp_path / "r")
    said = capsys.readouterr().out
    assert "nothing to calibrate on, so no rate" in said and "5%" not in said
    offline()
    assert labels(Recognizer.load(tmp_path / "r")) == ["wren", "robin", "finch", "it", None]
    rows = printed(capsys, "discover", tmp_path / "r", heap, "--format", "csv")
    assert "Each label is a guess" in printed.said and "taught ones" not in printed.said
    truth = {"wren": "wren", "robin": "robin", "finch": "finch", "crow": "it"}
    assert np.mean([row["label"] == truth.get(row["path"].split("/")[-2], "") for row in rows]) > 0.9
    assert not Recognizer.load(tmp_path / "r").examples()
    with pytest.raises(PcocError, match="no rate"):
        pcoc("predict", tmp_path / "r", heap, "--false-alarms", 0.05)
    listed = printed(capsys, "classes", tmp_path / "r", "--format", "csv")
    assert [(row["label"], row["images"], row["words"]) for row in listed][:2] == [
        ("finch", "0", "finch"),
        ("it", "0", "it: crow"),
    ]


def test_images_take_over_from_names_that_mislead(joined):
    recognizer = Recognizer.load(joined)
    recognizer.teach_names(FOUR)
    assert labels(recognizer)[:4] == FOUR
    recognizer.teach(*examples(dict.fromkeys(FOUR[::-1], 5), noise=15))
    assert "Calibrated on 20 left-out images" in recognizer.calibrate()
    assert labels(recognizer)[:4] == FOUR[::-1]
    assert [one.label for one in recognizer.discover(examples(dict.fromkeys("ab", 6), 30, noise=15)[0])] == (
        ["crow"] * 6 + ["finch"] * 6
    )


def test_names_that_say_nothing_of_the_taught_images_change_no_answer(joined):
    recognizer = Recognizer.load(joined)
    recognizer.teach(*examples(dict.fromkeys("abcd", 1), noise=15))
    before = p_novel(recognizer, QUERIES)
    recognizer.teach_names(list("abcd"))
    assert p_novel(recognizer, QUERIES) == pytest.approx(before)


def test_classes_with_images_names_or_both_stand_side_by_side(joined):
    recognizer = Recognizer.load(joined)
    recognizer.teach_names({"finch": None, "robin": "", "crow": None})
    recognizer.teach(*examples({"no word": 3, "Robin": 1}, noise=15))
    assert recognizer.labels == ["robin", "no word", "finch", "crow"]
    recognizer.calibrate()
    assert labels(recognizer)[:4] == ["no word", "robin", "finch", "crow"]
    assert all(sum(one.probabilities.values()) + one.p_novel == pytest.approx(1) for one in recognizer.predict(QUERIES))


def test_a_line_of_the_list_finds_its_folder_however_that_is_spelt(joined, names, tmp_path, capsys):
    photos = write_classes(tmp_path / "photos", {"007.Wren": 100, "Robin": 101, "no_word": 305}, 3)
    pcoc("teach", joined, photos, "--names", names, "--out", tmp_path / "r")
    said = capsys.readouterr().out
    assert "a name and no image: finch, it." in said and "images alone: no_word." in said
    assert Recognizer.load(tmp_path / "r").knowledge.classes.words["007.Wren"] == ["wren"]


def test_a_name_outlasts_images_renaming_and_merging_and_each_change_is_undone_offline(named, offline):
    offline()
    recognizer = Recognizer.load(named)
    before = p_novel(recognizer, QUERIES)
    recognizer.teach(QUERIES[:1], ["wren"])
    recognizer.remove(QUERIES[0])
    assert "wren" in recognizer.labels
    pcoc("rename", named, "it", "corvid")
    pcoc("merge", named, "wren", "robin", "--into", "small")
    assert labels(Recognizer.load(named))[2:] == ["finch", "corvid", None]
    assert [one.nearest for one in Recognizer.load(named).predict(QUERIES[:2])] == ["small", "small"]
    pcoc("forget", named, "small")
    assert Recognizer.load(named).labels == ["finch", "corvid"]
    for _ in range(3):
        pcoc("undo", named)
    assert p_novel(Recognizer.load(named), QUERIES) == pytest.approx(before)
    assert Recognizer.load(named).history()[0].what == "taught the names wren, robin, finch and 1 more"
    pcoc("undo", named)
    assert Recognizer.load(named).labels == []


def test_named_classes_are_counted_and_checked_and_an_earlier_check_of_new_is_asked_again(named, heap, capsys):
    recognizer = Recognizer.load(named)
    counted = printed(capsys, "count", named, heap, "--format", "csv")
    assert [round(float(row["estimate"])) for row in counted if row["sample"] == row["label"]] == [10, 10, 10]
    pcoc("check", named, heap)
    recognizer.mark("checked", {"0" * 32: "new"})
    assert settled_answers(recognizer.knowledge, Choices.of(recognizer.knowledge))
    time.sleep(0.002)
    recognizer.teach_names(["owl"])
    assert not settled_answers(recognizer.knowledge, Choices.of(recognizer.knowledge))


def test_two_writers_keep_each_others_names(named):
    first, second = Recognizer.load(named), Recognizer.load(named)
    first.teach_names(["owl"])
    second.teach_names(["kite"])
    first.save()
    second.save()
    assert labels(Recognizer.load(named), [picture(KINDS[word], 50) for word in ("owl", "kite")]) == ["owl", "kite"]


def test_a_switch_to_a_model_without_a_text_tower_loses_no_name(named, joined, captioned, offline):
    pcoc("switch", named, captioned)
    assert labels(Recognizer.load(named))[:2] == ["wren", "robin"]
    offline()
    with pytest.raises(PcocError, match="nothing was changed"):
        pcoc("switch", named, joined.split(",")[1])
    pcoc("switch", named, joined.split(",")[1], "--leave-out-missing")
    assert Recognizer.load(named).labels == []
    pcoc("switch", named, "--back")
    assert labels(Recognizer.load(named))[:2] == ["wren", "robin"]


def test_models_that_cannot_read_refuse_words_and_say_which_can(joined, trained, names, heap, tmp_path):
    for model in (joined.split(",")[1], trained):
        with pytest.raises(PcocError, match=r"no text tower.*`best`"):
            pcoc("teach", model, heap, "--names", names, "--out", tmp_path / "r")
        with pytest.raises(PcocError, match="no text tower"):
            pcoc("discover", model, heap, "--vocabulary", names)
    with pytest.raises(PcocError, match="inspection judges patches"):
        pcoc("teach", joined, heap, "--names", names, "--good", "wren", "--out", tmp_path / "r")
    assert not (tmp_path / "r").exists()
    recognizer = Recognizer.load(joined)
    recognizer.knowledge.model.output.bias.add_(0.1)
    recognizer.knowledge.model.output.weight.mul_(2)  # As training would.
    with pytest.raises(PcocError, match="no text tower"):
        recognizer.teach_names(FOUR)


def test_a_text_tower_that_has_gone_is_named_and_nothing_changes(captioned, tmp_path):
    recognizer = Recognizer.load(f"hf:{shutil.copytree(captioned[3:], tmp_path / 'hub')}")
    (tmp_path / "hub" / "model.safetensors").unlink()
    with pytest.raises(PcocError, match="Words need the text tower"):
        recognizer.teach_names(FOUR)
    assert recognizer.labels == []


@pytest.mark.parametrize("images", [0, 3])
def test_onnx_carries_the_names(named, tmp_path, images):
    import onnxruntime

    recognizer = Recognizer.load(named, precision="float32")
    recognizer.teach(*examples({"wren": images, "robin": images}))
    recognizer.save()
    pcoc("export", named, "--out", tmp_path / "r.onnx")
    parts = recognizer.knowledge.model.parts()
    inputs = [np.stack([frame(image, part.config.framing) for image in QUERIES]) for part in parts]
    found = onnxruntime.InferenceSession(tmp_path / "r.onnx").run(None, {"images": inputs[0], "images_2": inputs[1]})
    assert found[1] == pytest.approx(p_novel(recognizer, QUERIES), abs=1e-3)
    assert [recognizer.labels[k] if k >= 0 else None for k in found[0]] == labels(recognizer)


def test_new_groups_get_the_names_that_fit_them_and_no_others(named, heap, tmp_path, capsys):
    vocabulary = tmp_path / "words.txt"
    vocabulary.write_text("\n".join(["<b>kite</b>", "heron", "=: swift", "owl"]))
    flags = ("--vocabulary", vocabulary, "--report", tmp_path / "groups.html")
    rows = printed(capsys, "discover", named, heap, *flags, "--format", "csv")
    suggested = {(row["path"].split("/")[-2], row["suggested_names"]) for row in rows if row["group"]}
    assert suggested == {("heron", "heron"), ("swift", "'="), ("other", "")}
    assert "fits 1 of the 3 groups" in printed.said
    assert "Suggested names: heron." in (tmp_path / "groups.html").read_text()
    pcoc("discover", named, heap, "--vocabulary", vocabulary)
    assert "suggested names" in capsys.readouterr().out
    pcoc("predict-bulk", named, heap, "--out", tmp_path / "bulk", "--no-ray", "--embeddings")
    recognizer = Recognizer.load(named)
    for found in (
        recognizer.discover_bulk(tmp_path / "bulk", vocabulary=WORDS),
        recognizer.discover(sorted(heap.glob("*/*.png")), vocabulary=WORDS),
    ):
        assert {group.names for group in found.groups} == {("heron",), ("swift",), ()}


def test_a_review_starts_from_a_list_suggests_names_and_finds_images_by_words(joined, heap, tmp_path):
    Recognizer.load(joined).save(tmp_path / "r")
    with serving(tmp_path / "r", heap, vocabulary={"heron": "", "owl": ""}) as url:
        wait_for(lambda: ["heron"] in [card["names"] for card in settled(url)["cards"]], 30)
        assert requests.post(f"{url}/actions/names", json={"lines": ["wren", "", "robin"]}).ok
        review = settled(url)
        assert review["only_named"] == ["wren", "robin"] and review["counts"]["confirmed"] == 0
        files = {word: {content_hash(file.read_bytes()) for file in (heap / word).iterdir()} for word in FOUR[:2]}
        assert {card["label"]: set(card["ids"][:10]) for card in review["cards"] if card["kind"] == "known"} == files
        assert "confirmed" not in requests.get(f"{url}/review/export.csv").text.partition("\n")[2]
        found = requests.get(f"{url}/review/search", {"name": "Robin"}).json()
        assert {tile["id"] for tile in found[:10]} == files["robin"]
        assert {tile["name"] for tile in requests.get(f"{url}/review/search", {"name": "3.png"}).json()} == {"3.png"}
        assert "no names" in requests.post(f"{url}/actions/names", json={"lines": [" "]}).json()["detail"]
        assert requests.post(f"{url}/actions/undo").ok and settled(url)["labels"] == []


def test_the_domains_job_learns_the_trust_in_names_and_nothing_else(joined, tmp_path):
    domains = [
        write_classes(tmp_path / name, kinds, 12, start)
        for name, kinds, start in [("a", KINDS, 0), ("numbers", {str(k): k for k in range(8)}, 0), ("b", KINDS, 50)]
    ]
    flags = ("--backbones", joined, "--tasks", 320, "--served-lr", 0.002, keys(val_tasks=20), "--no-ray")
    pcoc("meta-train", "--preset", "names", "--domains", *domains, *flags, "--out", tmp_path / "head")
    weights = load_file(tmp_path / "head" / "model" / "head.safetensors")
    changed = {name for name, value in default_head().state_dict().items() if not torch.allclose(value, weights[name])}
    assert changed == set(default_head().names.state_dict(prefix="names."))
    for head, expected in {"untrained": False, tmp_path / "head": True}.items():
        recognizer = Recognizer.load(joined, head=head)
        recognizer.teach_names(FOUR)
        assert ([one.nearest for one in recognizer.predict(QUERIES[:4])] == FOUR) == expected


def test_best_sorts_real_birds_by_their_names_alone(hub, real_data):
    hub("google/siglip2-base-patch16-224")
    hub("facebook/dinov2-small")
    rows = pq.read_table(real_data / "domains" / "birds.parquet").to_pylist()
    names = sorted({row["label"] for row in rows})[::4]
    images = [[row["image"]["bytes"] for row in rows if row["label"] == name][:4] for name in names]
    recognizer = Recognizer.load("best")
    recognizer.teach_names(names)
    found = recognizer.discover([image for own in images for image in own])
    assert np.mean([one.label for one in found] == np.repeat(names, 4)) >= 0.85


CLEAN = {"wren": "small, brown: it hops", "café 1:72": "", "label": ""}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("names.txt", "wren: small, brown: it hops\ncafé 1:72\nlabel"),
        ("names.txt", "\ufeff# Birds\r\n\r\n wren :small, brown: it hops \r\ncafe\u0301 1:72\r\nwren\r\nlabel:\r\n"),
        ("names.txt", "Name\nwren\tsmall, brown: it hops\ncafé 1:72\t\nlabel\n"),
        (
            "names.csv",
            'Our birds\n\nSpecies;Notes;DESCRIPTION\nwren;x;"small, brown: it hops"\n;;\ncafé 1:72\nlabel;;\n',
        ),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, file, content):
    (tmp_path / file).write_bytes(content.encode())
    assert as_described(tmp_path / file) == CLEAN


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("names.txt", b"\n \n", "no names"),
        ("names.txt", b"wren\n: brown", "line 2: a description without a name"),
        ("names.txt", b"wren: brown\nwren: small", "two descriptions"),
        ("names.txt", "café".encode("utf-16"), "not UTF-8"),
        ("names.txt", b"x" * 2000, "over the limit"),
        ("names.csv", b"wren,brown\n", "no header"),
        pytest.param("names.txt", "\n".join(map(str, range(MAX_NAMES + 1))).encode(), "over the limit", id="long"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, file, content, cause):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(PcocError, match=cause):
        as_described(tmp_path / file)
