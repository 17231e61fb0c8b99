"""Fixtures for all tests."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from building import Builder
from loading import write

from reelstore import _native

COMMAND = [sys.executable, "-m", "reelstore"]

# A shell starts background jobs with Ctrl-C ignored, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cli():
    """Runs `reelstore ARGS`, checks its exit status, and returns the finished process.

    `cli.command` is the start of the command line, for tests that run it themselves.
    """

    def run(*args, status=0, **options):
        done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, **options)
        assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    run.command = COMMAND
    return run


@pytest.fixture
def command(capfd):
    """Like `cli`, but in this process, which is far quicker."""

    def run(*args, status=0):
        capfd.readouterr()
        actual = _native.run_command(["reelstore", *map(str, args)])
        done = subprocess.CompletedProcess(args, actual, *capfd.readouterr())
        assert actual == status, f"exit status {actual}\n{done.stdout}{done.stderr}"
        return done

    return run


@pytest.fixture
def build(capfd, tmp_path, monkeypatch):
    """Moves into an empty folder. `build(*options)` builds a store there and opens it."""
    monkeypatch.chdir(tmp_path)
    return Builder(capfd)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files that REELSTORE_CORPUS names. Tests that use it are skipped without one."""
    if "REELSTORE_CORPUS" not in os.environ:
        pytest.skip("REELSTORE_CORPUS is not set")
    return Path(os.environ["REELSTORE_CORPUS"]).resolve()


@pytest.fixture(scope="session")
def torchrun():
    """`torchrun(n)` gives the arguments that make Python start n ranks of a script, talking over loopback."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return lambda ranks: ["-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={ranks}"]


@pytest.fixture
def stored(tmp_path):
    """`stored(samples, **options)` writes dicts to a new store and opens it."""
    paths = (tmp_path / f"stored{number}.reel" for number in itertools.count())
    return lambda samples, **options: write(next(paths), samples, **options)
