"""The examples run, and their models learn."""

import runpy
import sys
from pathlib import Path

import pytest
from loading import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs an example in this process, which has imported torch already, and returns what it printed."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def score(output):
    return float(output.split()[-1])


def test_clips_come_with_their_text(run):
    output = run("clips_with_text.py")
    assert output.count("clips (4, 3, 8, 40, 40)") == 2
    assert "videos (2, 31, 48, 48, 3) of lengths [30 31]" in output
    assert output.endswith("video3 (23, 48, 48, 3) a square moves down\n")


def test_segmentation_learns(run):
    assert score(run("segmentation.py")) > 0.95


def test_foreground_crops_learn_and_the_stitched_prediction_fits(run):
    assert score(run("foreground_crops.py")) > 0.8


def test_the_classifier_learns_on_one_rank_and_on_two(run, torchrun, tmp_path):
    arguments = [*torchrun(2), EXAMPLES / "classifier.py", tmp_path / "shared.reel"]
    for output in (run("classifier.py"), run_python(*arguments, GLOO_SOCKET_IFNAME="lo")):
        assert output.count("75 pictures") == 4
        assert score(output) > 0.95
