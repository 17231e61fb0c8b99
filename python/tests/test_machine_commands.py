"""`demo`, `warm` and `bench`. What is cached is asked of the kernel."""

import ctypes
import json
import mmap
import os
import re
import time

import numpy as np
import pytest

import reelstore as rs

SIDE = 128
SAMPLE = SIDE * SIDE * 3


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def cached_pages(path):
    whole = np.memmap(path, np.uint8, "r")
    flags = np.zeros(-(-len(whole) // mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mincore(
            ctypes.c_void_p(whole.ctypes.data),
            ctypes.c_size_t(len(whole)),
            ctypes.c_void_p(flags.ctypes.data),
        )
        == 0
    )
    return flags & 1 == 1


def evict(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_pages(path).any():
        pytest.skip("this file system keeps its files in memory")


@pytest.fixture
def path(tmp_path):
    """300 training and 100 validation samples with two fields of equal size."""
    image = pixels(SIDE, SIDE, 3)
    with rs.Writer(tmp_path / "data.reel", roles={"a": "image", "b": "image"}) as writer:
        for number in range(400):
            writer.add({"a": image, "b": image, "split": "train" if number < 300 else "val"})
    return tmp_path / "data.reel"


@pytest.fixture
def cached(cli, path):
    """Says which samples of a field are wholly in the page cache."""
    offsets = {
        field["name"]: field["offset"] for field in json.loads(cli("info", "--json", path).stdout)["fields"]
    }
    evict(path)

    def samples(field):
        pages = cached_pages(path)[offsets[field] // mmap.PAGESIZE :]
        return pages[: 400 * SAMPLE // mmap.PAGESIZE].reshape(400, -1).all(axis=1)

    return samples


def test_the_demo_needs_no_other_program_and_leaves_nothing_behind(cli, tmp_path):
    said = cli("demo", env=os.environ | {"TMPDIR": str(tmp_path), "PATH": ""}).stdout
    assert "40 shuffled, cropped and flipped clips: every pixel is as it was drawn" in said
    assert re.search(r"Loaded +[1-9][\d,]* frames a second", said)
    assert not list(tmp_path.iterdir())


def test_the_demo_names_a_temporary_folder_that_it_cannot_use(cli, tmp_path):
    assert "nowhere" in cli("demo", status=1, env=os.environ | {"TMPDIR": str(tmp_path / "nowhere")}).stderr


def test_warm_loads_every_field(cli, path, cached):
    assert "39.3 MB of 400 samples" in cli("warm", path).stdout
    assert cached("a").all() and cached("b").all()


def test_warm_loads_only_the_split_and_field_asked_for(cli, path, cached):
    cli("warm", path, "--split", "VAL", "--field", "b", "--field", "b")
    assert np.flatnonzero(cached("b")).tolist() == list(range(300, 400))
    assert not cached("a").any()


def test_warm_loads_the_very_part_that_a_loader_keeps_when_not_all_fits(cli, path, cached):
    assert "19.7 MB do not fit" in cli("warm", path, "--field", "a", "--cache-bytes", 8_000_000).stdout
    warmed = cached("a")
    assert 7e6 < warmed.sum() * SAMPLE < 9e6
    evict(path)
    assert len(list(rs.Loader(rs.open(path), 8, shuffle=True, fields=["a"], cache_bytes=8_000_000))) == 50
    assert np.array_equal(cached("a"), warmed)


def test_warm_reports_damage(cli, path):
    with open(path, "r+b") as file:
        file.seek(1_000_000)
        byte = file.read(1)[0]
        file.seek(1_000_000)
        file.write(bytes([byte ^ 1]))
    assert 'field "a" is damaged' in cli("warm", path, status=1).stderr


@pytest.mark.parametrize("command", ["warm", "bench"])
def test_a_wrong_field_or_file_is_named(cli, path, command):
    assert "depth" in cli(command, path, "--field", "depth", status=1).stderr
    assert "not a reelstore file" in cli(command, __file__, status=1).stderr


@pytest.mark.parametrize(
    ("samples", "options", "item", "item_bytes"),
    [
        ([{"x": pixels(40, 50, 3), "label": 1}] * 30, {"roles": {"x": "image"}}, "samples, 6.0 kB", 6000),
        (
            [{"x": pixels(n, 20, 25, 3)} for n in (20, 31)],
            {"roles": {"x": "image"}},
            "16 frames, 24.0 kB",
            24_000,
        ),
        ([{"x": pixels(700, 900)}], {"roles": {"x": "mask"}, "tile": "on"}, "256x256, 65.5 kB", 65_536),
        ([{"x": pixels(1000), "y": 1}, {"y": 2}, {"x": pixels(3000), "y": 3}], {}, "samples, 2.0 kB", 2000),
        ([{"x": "some text"}] * 5, {}, "samples, 9 B", 9),
    ],
)
def test_bench_times_any_kind_of_field_within_its_time(cli, tmp_path, samples, options, item, item_bytes):
    with rs.Writer(tmp_path / "s.reel", **options) as writer:
        for sample in samples:
            writer.add(sample)
    start = time.monotonic()
    said = cli("bench", tmp_path / "s.reel", "--seconds", 0.05).stdout
    assert time.monotonic() - start < 30
    assert said.startswith('field "x"') and item in said and "fit in" in said
    units = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
    for name in ("warm", "cold", "around the cache"):
        size, unit, items = re.search(
            rf"^{name} +([\d.]+) (\w+)/s +([\d,]+) \w+/s +limit: \w", said, re.M
        ).groups()
        assert int(items.replace(",", "")) * item_bytes == pytest.approx(float(size) * units[unit], rel=0.1)
    assert re.search(r"^disk, direct reads +[1-9].*\nmemcpy +[1-9]", said, re.M)


def test_bench_refuses_a_store_without_data_and_a_time_that_is_none(cli, tmp_path, path):
    with rs.Writer(tmp_path / "empty.reel") as writer:
        writer.add({"x": np.zeros(0, np.uint8)})
    assert "no data to read" in cli("bench", tmp_path / "empty.reel", "--field", "x", status=1).stderr
    assert "0.01 to 3600" in cli("bench", path, "--seconds", "nan", status=2).stderr
