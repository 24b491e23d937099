"""Images of more than 8 bits share one scale."""

import numpy as np
import pytest
from PIL import Image
from samples import encoded, pcoc

from pipeline import PcocError, Recognizer
from pipeline.images.decoding import decode

SPOT = np.exp(-np.square(np.mgrid[-8:8, -8:8]).sum(0) / 40)


def thermal(rise, nth):
    """In hundredths of a kelvin."""
    noise = np.random.default_rng([rise, nth]).normal(0, rise / 100, SPOT.shape)
    return Image.fromarray((29300 + rise * SPOT + noise).astype(np.uint16))


def test_a_hot_part_stays_hot_through_saving_and_switching(trained, tmp_path, capsys):
    for name, rise, count in (("normal", 1000, 40), ("overheated", 6000, 8)):
        (tmp_path / "parts" / name).mkdir(parents=True)
        for nth in range(count):
            thermal(rise, nth).save(tmp_path / "parts" / name / f"{nth}.png")
    Recognizer.load(trained / "model").save(tmp_path / "r")
    pcoc("teach", tmp_path / "r", tmp_path / "parts")
    assert "Levels: " in capsys.readouterr().out
    pcoc("switch", tmp_path / "r", "+turns")
    recognizer = Recognizer.load(tmp_path / "r")
    black, white = recognizer.knowledge.model.config.intake.levels
    assert black < 29300 and 35000 < white < 38000
    later = [encoded(thermal(rise, 90 + nth)) for rise in (1000, 6000) for nth in range(5)]
    assert [one.nearest for one in recognizer.predict(later)] == ["normal"] * 5 + ["overheated"] * 5
    normal, hot = (np.max(decode(recognizer.thumbnail(recognizer.examples(label)[0]))) for label in recognizer.labels)
    assert normal < 100 < 180 < hot
    recognizer.predict(Image.fromarray((4000 * SPOT).astype(np.uint16)))
    assert "--levels" in capsys.readouterr().err
    with pytest.raises(PcocError, match="keeps the trim, channels and levels"):
        Recognizer.load(tmp_path / "r", levels=[0, 4095])


def test_a_recogniser_opens_with_its_whole_trim_or_its_levels_and_not_with_part_of_its_trim(trained, tmp_path):
    trim = ["bottom=6", "top=2"]
    Recognizer.load(trained, trim=trim, levels=[0, 4095]).save(tmp_path / "r")
    for asked in ({"trim": trim}, {"levels": [0, 4095]}):
        assert Recognizer.load(tmp_path / "r", **asked).knowledge.model.config.intake.top == 2
    with pytest.raises(PcocError, match="keeps the trim"):
        Recognizer.load(tmp_path / "r", trim=["bottom=6"])


@pytest.mark.parametrize(("mark", "tags"), [(-9999, {}), (-3.4e38, {}), (-1, {42113: "-1"})])
def test_an_edge_with_no_data_does_not_set_the_scale(mark, tags):
    heights = (300 + 20 * SPOT).astype(np.float32)
    heights[:, :3] = mark
    shown = np.asarray(decode(encoded(Image.fromarray(heights), "TIFF", tiffinfo=tags)))[..., 0]
    stretched = 255 * (SPOT[:, 3:] - SPOT[:, 3:].min()) / np.ptp(SPOT[:, 3:])
    assert shown[:, :3].max() == 0 and np.abs(shown[:, 3:] - stretched).max() < 10
