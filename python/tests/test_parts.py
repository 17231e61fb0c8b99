"""Stores built in parts: read as one, merged, and made by the ranks of torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from PIL import Image

import reelstore as rs

OPTIONS = ["data", "--each", "image"]


@pytest.fixture
def whole(build):
    """A single build of pictures whose parts see other classes, splits and sizes."""
    folders = ["test/cat"] * 2 + ["train/cat"] * 3 + ["train/dog"] * 3 + ["train/emu"] * 2
    for n, folder in enumerate(folders):
        Path("data", folder).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(n).integers(0, 256, (6, 4100 if n == 9 else 8 + n, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"data/{folder}/{n}.png")
    return build(*OPTIONS)


@pytest.mark.parametrize("count", [3, 12])
def test_parts_are_one_store_to_readers_and_merge_to_the_same_bytes(whole, build, command, count):
    paths = [build(*OPTIONS, "--part", f"{part}/{count}").paths[0] for part in range(count)]
    for part in map(rs.open, paths):
        assert part.fields["label"].names == ["cat", "dog", "emu"]
        assert part.fields["image"].tiled
    parts = rs.open(paths)
    assert_equal(list(parts), list(whole))
    assert_equal(parts.split("train")["dog/6"], whole["dog/6"])
    options = {"batch_size": 3, "shuffle": True, "crop": rs.CenterCrop(4)}
    assert_equal(parts.batch([9, 0, 4]), whole.batch([9, 0, 4]))
    assert sorted(key for batch in rs.Loader(parts, **options) for key in batch["key"]) == sorted(
        whole.keys()
    )
    command("merge", *paths, "-o", "merged.reel")
    assert Path("merged.reel").read_bytes() == Path(whole.paths[0]).read_bytes()


def test_merging_appends_written_stores_and_matches_categories_by_name(tmp_path, command):
    samples = [{"key": f"k{n}", "x": np.arange(n), "label": label} for n, label in enumerate("dbdac")]
    for name, chosen in {"old": samples[:3], "new": samples[3:], "all": samples}.items():
        with rs.Writer(tmp_path / name) as writer:
            for sample in chosen:
                writer.add(sample)
    with pytest.raises((ValueError, rs.Error), match="merge"):
        rs.open([tmp_path / "old", tmp_path / "new"])[0]
    command("merge", tmp_path / "old", tmp_path / "new", "-o", tmp_path / "merged")
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "all").read_bytes()


def test_the_torchrun_example_equals_a_single_build(whole, torchrun):
    example = Path(__file__).parents[2] / "examples/build_parts.py"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [sys.executable, *torchrun(2), example, "ranks.reel", *OPTIONS], env=environment, check=True
    )
    assert Path("ranks.reel").read_bytes() == Path(whole.paths[0]).read_bytes()
    assert not list(Path().glob("ranks.reel.*"))
