"""The same bytes at any thread count, from any folder, in parts, and after an interruption."""

import filecmp
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from building import frames, labels, picture, read, same

import reelstore as rs


def mixed_dataset(root):
    """Each oddity is in one sample only, so that a part which judged by its own samples would differ."""
    shapes = {
        "test/a": (9, 11),
        "test/b": (9, 11),
        "train/c": (3, 4100),
        "train/d": (7, 5),
        "train/e": (9, 11),
        "val/f": (70, 90),
    }
    for name, shape in shapes.items():
        frames(f"{root}/i/{name}/{{}}.png", range(3), shape=(*shape, 3) if name == "val/f" else shape)
        if not name.startswith("test"):
            frames(f"{root}/m/{name}/{{}}.png", [0, 2], labels, shape=shape)
    os.truncate(f"{root}/i/train/d/1.png", 70)
    os.truncate(f"{root}/i/test/b/0.png", 0)
    Path(root, "t.csv").write_text("id,label,score\na,x,1\nb,x,2\nc,y,3\nd,x,\ne,z,4\nf,w,0.5\n")


def mixed_options(root):
    fields = ["--image", f"i={root}/i/{{split}}/{{id}}/*.png", "--mask", f"m={root}/m/{{split}}/{{id}}/*.png"]
    return [*fields, "--table", f"{root}/t.csv", "--ignore", "255", "--on-error", "skip"]


def test_threads_and_the_place_of_the_data_change_no_byte(build):
    mixed_dataset("data")
    shutil.copytree("data", "else/where")
    expected = build.bytes(*mixed_options("data"), "--threads", "1")
    assert "(2 skipped)" in build.said
    assert build.bytes(*mixed_options("./data"), "--threads", "7") == expected
    assert build.bytes(*mixed_options(Path("else/where").resolve())) == expected


@pytest.mark.parametrize("count", [1, 3, 8])
def test_merged_parts_equal_a_single_build(build, cli, count):
    mixed_dataset("data")
    whole = build.bytes(*mixed_options("data"))
    parts = []
    for part in range(count):
        build(*mixed_options("data"), "--part", f"{part}/{count}")
        parts.append(build.path)
    assert rs.open(parts).keys() == ["a", "c", "e", "f"]
    cli("merge", *parts, "-o", "merged.reel")
    assert Path("merged.reel").read_bytes() == whole


SLOW = ["data", "--each", "image", "--on-error", "skip", "--threads", "1"]


@pytest.fixture(scope="module")
def long_build(tmp_path_factory, cli):
    """A folder with 90 MB of pixels in `data`, and their store."""
    root = tmp_path_factory.mktemp("long")
    frames(f"{root}/{{}}.jpg", range(7), shape=(200, 250, 3))
    (root / "data").mkdir()
    for number in range(600):
        shutil.copy(root / f"{number % 7}.jpg", root / f"data/{number}.jpg")
    os.truncate(root / "data/3.jpg", 2000)
    cli("build", root / "data", *SLOW[1:], "-o", root / "whole.reel")
    yield root
    shutil.rmtree(root)


@pytest.fixture
def data(build, long_build):
    shutil.copytree(long_build / "data", "data")
    yield
    Path("out.reel").unlink(missing_ok=True)


def interrupt(cli, how):
    """Starts the slow build, and ends it soon after its first commit."""
    arguments = [*cli.command, "build", *SLOW, "-o", "out.reel"]
    if how == "full disk":

        def limit():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (40 << 20, 40 << 20))

        done = subprocess.run(arguments, preexec_fn=limit, capture_output=True, text=True)
        assert done.returncode == 1 and "out.reel" in done.stderr
    else:
        # A shell starts its background jobs with SIGINT ignored, and children inherit that.
        with subprocess.Popen(
            arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as process:
            while not Path("out.reel.partial/journal").exists() and process.poll() is None:
                time.sleep(0.001)
            process.send_signal(how)
        assert process.returncode == -how
    assert not Path("out.reel").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, "full disk"])
def test_an_interrupted_build_goes_on_to_the_same_bytes(data, long_build, cli, how):
    interrupt(cli, how)
    assert "resumed" in cli("build", *SLOW[:-1], "3", "-o", "out.reel").stdout
    assert filecmp.cmp("out.reel", long_build / "whole.reel", shallow=False)
    assert not Path("out.reel.partial").exists()


def test_a_changed_input_starts_afresh(data, cli):
    interrupt(cli, "full disk")
    changed = picture("data/0.jpg", (200, 250, 3))
    assert "resumed" not in cli("build", *SLOW, "-o", "out.reel").stdout
    same(rs.open("out.reel")["0"]["image"], changed)


def test_changed_options_start_afresh(data, cli):
    interrupt(cli, "full disk")
    assert "resumed" not in cli("build", *SLOW, "--exif", "ignore", "-o", "out.reel").stdout
    same(rs.open("out.reel")["0"]["image"], read("data/0.jpg"))
