"""A cache's build: in workers, interrupted, and wanted by several processes at once."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import reelstore as rs

SCRIPT = """
import os, time
import numpy as np
import reelstore as rs

def slow(n):
    with open("calls", "a") as log:
        log.write(f"{n} {os.getpid()}\\n")
    time.sleep(float(os.environ["SECONDS_EACH"]))
    return np.full(3000, n), "odd" if n % 2 else None

cached = rs.cache(range(60), "c.reel", pre_transform=slow, workers=2, names=["x", "label"])
assert [(x[-1], label) for x, label in cached] == [(n, "odd" if n % 2 else None) for n in range(60)]
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text(SCRIPT)


def start(seconds, *launcher):
    environment = os.environ | {"SECONDS_EACH": str(seconds)}
    command = [sys.executable, *launcher, "script.py"]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process):
    said = process.communicate()[1]
    assert process.returncode == 0, said
    return said


def calls():
    return [tuple(map(int, line.split())) for line in Path("calls").read_text().splitlines()]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_goes_on_where_it_stopped(how):
    process = start(0.15)
    while not Path("c.reel.partial/journal").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(how)
    # This returns only when the workers, which share the pipe, have gone too.
    process.communicate()
    assert not Path("c.reel").exists()
    Path("calls").unlink()
    kept = int(finish(start(0)).split("resuming after the ")[1].split()[0])
    assert kept > 0
    assert {n for n, _ in calls()} == {0, kept - 1, *range(kept, 60)}
    resumed = Path("c.reel").read_bytes()
    Path("c.reel").unlink()
    finish(start(0))
    assert Path("c.reel").read_bytes() == resumed
    assert sorted(os.listdir()) == ["c.reel", "calls", "script.py"]


def test_under_torchrun_one_rank_builds_in_two_workers(torchrun):
    said = finish(start(0.03, *torchrun(3)))
    assert said.count("caching 60 samples") == 1
    assert "rebuilding" not in said
    # Every rank computes a few samples to check the recipe and the cache.
    builders = [count for count in Counter(process for _, process in calls()).values() if count > 4]
    assert len(builders) == 2
    assert 60 <= sum(builders) <= 66


def failing(n):
    if n == 25 and os.environ["FAULT"] == "raise":
        raise ZeroDivisionError("bad sample")
    if n == 25 and os.environ["FAULT"] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return n + int(os.environ.get("SHIFT", "0"))


@pytest.mark.parametrize(("fault", "error"), [("raise", ZeroDivisionError), ("die", rs.Error)])
def test_a_failing_sample_is_reported_and_the_work_before_it_kept(monkeypatch, capsys, fault, error):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(error) as raised:
        rs.cache(range(40), "c.reel", pre_transform=failing, workers=2)
    assert "SIGKILL" in str(raised.value) if fault == "die" else "sample 25" in raised.value.__notes__[0]
    monkeypatch.setenv("FAULT", "")
    assert list(rs.cache(range(40), "c.reel", pre_transform=failing, workers=2)) == list(range(40))
    assert "resuming" in capsys.readouterr().err


@pytest.mark.parametrize("change", ["seen", "unseen", "file"])
def test_interrupted_work_is_dropped_if_it_is_stale(monkeypatch, change):
    def step(n):
        return failing(n) + (int(Path("seven").read_text()) if n == 7 else 0)

    Path("seven").write_text("0")
    monkeypatch.setenv("FAULT", "raise")
    with pytest.raises(ZeroDivisionError):
        rs.cache(list(range(40)), "c.reel", pre_transform=step, workers=0)
    monkeypatch.setenv("FAULT", "")
    monkeypatch.setenv("SHIFT", str(int(change == "unseen")))
    if change == "file":
        Path("seven").write_text("100")
    samples = [-1 if n == 3 and change == "seen" else n for n in range(40)]
    assert list(rs.cache(samples, "c.reel", pre_transform=step, workers=0)) == list(map(step, samples))
