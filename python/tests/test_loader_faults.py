"""Bad arguments, damaged files, signals, forks and early exits."""

import multiprocessing
import time

import pytest
from loading import damage, eventually, loader_threads, pairs, pixels, run_python, same_batches, write

import reelstore as rs

SAMPLES = pairs([(100, 100)] * 60)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write(tmp_path_factory.mktemp("faults") / "pairs.reel", SAMPLES)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": -1}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"repeat": 0}, "repeat"),
        ({"cache_bytes": -1}, "cache_bytes"),
        ({"cache_bytes": "8G"}, "cache_bytes"),
        ({"rank": 2, "world_size": 2}, "rank"),
        ({"hflip": 1.5}, "hflip"),
        ({"vflip": float("nan")}, "vflip"),
        ({"weights": [1, 2]}, "2 weights for 60"),
        ({"weights": [0] * 60}, "weights"),
        ({"weights": [-1] + [1] * 59}, "negative"),
        ({"weights": "image"}, "weights"),
        ({"weights": "class"}, "class"),
        ({"fields": ["picture"]}, "picture"),
        ({"fields": ["number"], "crop": rs.RandomCrop(4)}, "crop"),
        ({"fields": ["number"], "hflip": 0.5}, "flip"),
        ({"fields": ["mask"], "dtype": "float16"}, "dtype"),
        ({"clip": rs.Clip(4)}, "clip"),
        ({"clip": 4}, "Clip"),
        ({"clip": rs.Clip(0)}, "frames"),
        ({"clip": rs.Clip(2, mode="middle")}, "middle"),
        ({"clip": rs.Clip(2, hop=1)}, "hop"),
        ({"crop": 224}, "crop"),
        ({"crop": rs.RandomCrop(0)}, "size"),
        ({"crop": rs.RandomCrop((1, 2, 3))}, "size"),
        ({"crop": rs.Resize(-4)}, "size"),
        ({"crop": rs.GridCrop(4, hop=0)}, "hop"),
        ({"crop": rs.RandomResizedCrop(4, scale=(1, 0.5))}, "scale"),
        ({"crop": [rs.CenterCrop(4), rs.Resize(8)]}, "Resize, crop"),
        ({"crop": rs.ForegroundCrop(4, mask="image")}, "mask"),
        ({"crop": rs.ForegroundCrop(4, p=2)}, "probability"),
        ({"axes": "WHC"}, "axes"),
        ({"axes": "CTHW"}, "axes"),
        ({"dtype": "complex64"}, "complex64"),
        ({"dtype": "bfloat16"}, "torch"),
        ({"dtype": {"picture": "float16"}}, "picture"),
        ({"normalize": 0.5}, "mean, std"),
        ({"normalize": (0.5, 0)}, "std"),
        ({"normalize": ([0.5] * 2, [0.5] * 2)}, "channel"),
        ({"normalize": (0.5, 0.5), "dtype": "uint8"}, "float"),
        ({"normalize": {"mask": (0.5, 0.5)}}, "mask"),
        ({"ignore": 300}, "300"),
    ],
    ids=str,
)
def test_bad_arguments_fail_when_the_loader_is_made(store, options, words):
    with pytest.raises((ValueError, TypeError, KeyError), match=words):
        rs.Loader(store, **options)


@pytest.mark.parametrize(
    "crop", [rs.RandomCrop(4), rs.ForegroundCrop(4), rs.GridCrop(4), rs.Resize(4)], ids=str
)
def test_an_image_and_a_mask_of_different_sizes_are_both_named(stored, crop):
    odd = {"image": pixels((8, 9, 3)), "mask": pixels((8, 7), top=1), "key": "odd"}
    for samples in ([odd], [{**pairs([(8, 9)])[0], "key": "even"}, odd]):
        with pytest.raises(ValueError, match=r"odd.*image.*8.*9.*mask.*8.*7"):
            list(rs.Loader(stored(samples), crop=crop))


def test_frames_and_masks_of_different_lengths_cannot_share_a_clip(stored):
    store = stored([{"frames": pixels((5, 4, 4, 3)), "mask": pixels((4, 4, 4))}])
    with pytest.raises(ValueError, match="line up"):
        rs.Loader(store, clip=rs.Clip(2))


@pytest.mark.parametrize("cache_bytes", [None, 0])
def test_a_corrupt_page_is_raised_in_the_loop_at_its_batch(stored, cache_bytes):
    store = stored([{**sample, "key": f"photo{n}"} for n, sample in enumerate(SAMPLES)])
    damage(store.paths[0], SAMPLES[41]["image"])
    loader = rs.Loader(store, 4, threads=3, cache_bytes=cache_bytes)
    for _ in range(2):
        with pytest.raises(rs.CorruptError, match="photo41"):
            list(loader)
        assert loader.state_dict()["position"] == 40
        eventually(lambda: not loader_threads())


TRUNCATED = """
import os, shutil, sys, reelstore as rs
for cache_bytes, batches_first in [(None, 0), (None, 3), (None, 700), (0, 3), (1e6, 3)]:
    path = shutil.copy(sys.argv[1], f"{sys.argv[2]}/{cache_bytes}{batches_first}.reel")
    loader = rs.Loader(rs.open(path), 4, True, repeat=100, cache_bytes=cache_bytes)
    batches = iter(loader)
    for _ in range(batches_first):
        next(batches)
    # A cut in the very moment of a copy from the map is a SIGBUS, so wait until the threads sleep.
    while any(open(f"/proc/self/task/{task}/stat").read().split()[2] != "S" for _ in range(20)
              for task in os.listdir("/proc/self/task") if int(task) != os.getpid()):
        pass
    os.truncate(path, 8192)
    for attempt in (batches, loader):
        try:
            list(attempt)
        except (rs.Error, OSError) as error:
            print(path in str(error))
"""


def test_a_store_truncated_under_the_loader_is_an_error(store, tmp_path):
    assert run_python("-c", TRUNCATED, store.paths[0], tmp_path).split() == ["True"] * 10


INTERRUPTED = """
import os, signal, sys, threading, reelstore as rs
# One batch of these takes seconds. With batches that come quickly, Python would see the signal by itself.
crop = rs.Resize((1, 1))
loader = rs.Loader(rs.open(sys.argv[1]), 600_000, repeat=10_000, crop=crop, fields=["image"], threads=1)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    for batch in loader:
        pass
except KeyboardInterrupt:
    print(loader.stats()["batches"])
"""


def test_ctrl_c_interrupts_the_wait_for_a_batch(store):
    assert run_python("-c", INTERRUPTED, store.paths[0]) == "0\n"


def test_no_thread_outlives_its_loop(store):
    loader = rs.Loader(store, 2, True, repeat=50, threads=3)
    batches = iter(loader)
    eventually(lambda: not loader_threads())
    next(batches)
    eventually(loader_threads)
    del batches
    for _ in range(20):
        for _ in loader:
            break
    eventually(lambda: not loader_threads())
    counted = iter(rs.Loader(store, 30))
    next(counted), next(counted)
    eventually(lambda: not loader_threads())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("cache_bytes", [None, 0])
def test_parent_and_child_both_go_on_after_a_fork(store, cache_bytes):
    loader, twin = (
        rs.Loader(store, 4, True, crop=rs.RandomCrop(50), cache_bytes=cache_bytes) for _ in range(2)
    )
    expected, batches = [*twin, *twin], iter(loader)
    for done in range(1, 6):
        same_batches([next(batches)], expected[done - 1 : done])
        child = multiprocessing.get_context("fork").Process(
            target=lambda rest: same_batches([*batches, *loader], rest), args=(expected[done:],), daemon=True
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0
    same_batches([*batches, *loader], expected[5:])


LEFT_OPEN = """
import os, sys, threading, reelstore as rs
loader = rs.Loader(rs.open(sys.argv[1]), 4, True, repeat=10**6)
batches = iter(loader)
batch = next(batches)
if os.fork() == 0:
    sys.exit()
threading.Thread(target=lambda: all(loader), daemon=True).start()
print(os.wait()[1])
"""


def test_exiting_with_a_loop_open_neither_hangs_nor_crashes(store):
    assert run_python("-c", LEFT_OPEN, store.paths[0]) == "0\n"


def test_stats_tell_a_loop_that_waits_from_one_that_does_not(store):
    hurried = rs.Loader(store, 20, crop=rs.Resize(300), threads=1)
    assert len(list(hurried)) == 3
    stats = hurried.stats()
    assert (stats["batches"], stats["items"]) == (3, 60)
    assert stats["wait_fraction"] > 0.5 and stats["bottleneck"] in ("cpu", "disk")

    patient = rs.Loader(store, 20, fields=["number"])
    for _ in patient:
        time.sleep(0.05)
    stats = patient.stats()
    assert stats["away_seconds"] >= 0.1
    assert stats["wait_fraction"] == stats["wait_seconds"] / (stats["wait_seconds"] + stats["away_seconds"])
    assert (stats["bottleneck"] == "none") == (stats["wait_fraction"] < 0.05)
