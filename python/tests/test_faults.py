"""Real builds that are killed, run out of room or meet each other: the target is the old store or the new."""

import pickle
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from building import same

import reelstore as rs

KILLS = 8


class Job:
    """One build that is long enough to commit, and the bytes that it and an older build give."""

    def __init__(self, root, cli):
        self.cli = cli
        rng = np.random.default_rng(0)
        self.images = rng.integers(0, 256, (120, 200, 240, 3), np.uint8)
        for field in ("image", "mask"):
            (root / field).mkdir()
        for number, image in enumerate(self.images):
            np.save(root / f"image/{number}.npy", image)
            np.save(root / f"mask/{number}.npy", image[..., 0] // 64)
        self.small = ["--mask", f"mask={root}/mask/{{id}}.npy", "--part", "0/30"]
        self.options = ["--image", f"image={root}/image/{{id}}.npy", *self.small[:2], "--force"]
        self.old, self.new = (
            self.made(root / "old.reel", self.small),
            self.made(root / "new.reel", self.options),
        )

    def made(self, target, options):
        self.cli("build", *options, "-o", target)
        return target.read_bytes()

    def start(self, target, **options):
        command = [*self.cli.command, "build", *self.options, "-o", target]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def start_writing(self, target):
        """Starts the build, and waits until it has the lock and has touched its files, or has ended."""
        store = Path(f"{target}.partial/store")

        def touched():
            try:
                return store.stat().st_ctime_ns
            except FileNotFoundError:
                return None

        before, process = touched(), self.start(target)
        while touched() == before and process.poll() is None:
            time.sleep(0.0005)
        return process

    def start_and_pause(self, target):
        """A build that is stopped before it has replaced the target."""
        while True:
            process = self.start_writing(target)
            process.send_signal(signal.SIGSTOP)
            if self.state(target) == "old":
                return process
            process.send_signal(signal.SIGCONT)
            process.communicate()
            target.write_bytes(self.old)

    def state(self, target):
        content = target.read_bytes()
        return "old" if content == self.old else "new" if content == self.new else "neither"


@pytest.fixture(scope="module")
def job(tmp_path_factory, cli):
    root = tmp_path_factory.mktemp("inputs")
    yield Job(root, cli)
    shutil.rmtree(root)


@pytest.fixture
def target(job, tmp_path):
    """A target that holds the old store."""
    (tmp_path / "out.reel").write_bytes(job.old)
    yield tmp_path / "out.reel"
    shutil.rmtree(tmp_path)


def finish(job, target):
    assert job.made(target, job.options) == job.new
    assert list(target.parent.iterdir()) == [target]


def test_builds_killed_at_random_moments_leave_old_or_new_and_go_on_to_the_same_bytes(job, target):
    with job.start_writing(target) as process:
        start = time.monotonic()
    duration, rng, killed = time.monotonic() - start, random.Random(0), 0
    while killed < KILLS:
        target.write_bytes(job.old)
        with job.start_writing(target) as process:
            time.sleep(rng.uniform(0, duration))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        assert job.state(target) in (["old", "new"] if process.returncode else ["new"])
        if process.returncode:
            killed += 1
        else:
            duration *= 0.8
    finish(job, target)


@pytest.mark.parametrize("room", [0, 0.74, -1], ids=["none", "after a commit", "one byte short"])
def test_a_build_that_runs_out_of_room_keeps_the_old_store_and_can_go_on(job, target, room):
    limit = len(job.new) + room if room < 0 else int(len(job.new) * room)

    def restrict():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    process = job.start(target, preexec_fn=restrict)
    _, message = process.communicate()
    assert process.returncode == 1 and "out.reel" in message and "too large" in message
    assert job.state(target) == "old"
    finish(job, target)


def test_a_second_build_of_one_target_is_refused_and_does_not_disturb_the_first(job, target, cli):
    link = target.parent / "link.reel"
    link.symlink_to(target)
    with job.start_and_pause(target) as first:
        try:
            for name in (target, link):
                refused = cli("build", *job.small, "--force", "-o", name, status=1)
                assert "being written by another build" in refused.stderr
            assert job.state(target) == "old"
        finally:
            first.send_signal(signal.SIGCONT)
        first.communicate()
    assert (first.returncode, job.state(target)) == (0, "new")


def test_builds_that_race_each_finish_or_are_refused(job, target):
    processes = [job.start(target) for _ in range(4)]
    for process in processes:
        _, message = process.communicate()
        assert process.returncode == 0 or "being written by another build" in message
    assert job.state(target) == "new"
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("cache_bytes", [None, 0])
def test_readers_keep_the_old_store_through_a_rebuild(job, target, cli, cache_bytes):
    target.write_bytes(job.new)
    store = rs.open(target)
    view, saved = store.fields["image"].view(119), pickle.dumps(store)
    loader = rs.Loader(store, batch_size=10, fields=["image"], cache_bytes=cache_bytes)
    epoch = iter(loader)
    first = next(epoch)

    cli("build", *job.small, "--force", "-o", target)
    assert len(rs.open(target)) == 4
    for batches in ([first, *epoch], loader):
        same(np.concatenate([batch["image"] for batch in batches]), job.images)
    same(view, job.images[119])
    with pytest.raises(rs.Error, match=r"out\.reel"):
        pickle.loads(saved)


def test_a_rebuild_keeps_the_permissions_of_the_old_store(job, target):
    target.chmod(0o640)
    finish(job, target)
    assert target.stat().st_mode & 0o777 == 0o640
