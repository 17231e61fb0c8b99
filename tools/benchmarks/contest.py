"""What a workload is, and how its contenders take turns, each in a process of its own."""

import ctypes
import importlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

OURS = "reelstore"
FORK = multiprocessing.get_context("fork")
PATIENCE_SECONDS = 300
PR_SET_PDEATHSIG = 1

Figures = dict[str, float]
"""One timing: `value` in the workload's unit, and any other figures by name."""
Timings = Generator[Figures, None, None]


class Missing(Exception):
    """A contender cannot run on this machine."""


@dataclass(frozen=True)
class Contender:
    name: str
    timings: Callable[[], Timings]
    """Sets up, then times once each time it is resumed. It leaves nothing running in between."""
    needs: str | None = None
    """A module to import, once for all workloads."""
    is_costly: bool = False
    """Takes long to set up for a timing, and so gets a third of the rounds."""
    is_peer: bool = True
    """False for a yardstick such as the disk, which does not count as the fastest peer."""


@dataclass(frozen=True)
class Ratio:
    """Our value is at least this many times a contender's: by default the fastest peer's."""

    least: float
    to: str | None = None


@dataclass(frozen=True)
class Limit:
    """One of our figures is at most this."""

    most: float
    figure: str = "value"


@dataclass(frozen=True)
class Workload:
    about: str
    unit: str
    contenders: Sequence[Contender]
    targets: Sequence[Ratio | Limit | tuple[Ratio, ...]] = ()
    """A tuple is met if any of its ratios is."""
    is_scarce: bool = False
    """Memory is held from here to the end of the run, so these workloads come last."""


def _serve(contender: Contender, pipe: Connection) -> None:
    # A group of its own lets us end its workers with it, also when the benchmark itself is killed.
    os.setpgid(0, 0)
    signal.signal(signal.SIGHUP, lambda *_: os.killpg(0, signal.SIGKILL))
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGHUP)
    try:
        with closing(contender.timings()) as timings:
            while pipe.recv():
                pipe.send(next(timings))
    except Missing as reason:
        pipe.send({"missing": str(reason)})
    except Exception as error:
        traceback.print_exc()
        pipe.send({"failed": repr(error)})


class _Process:
    """Keeps a contender's threads, memory and crashes away from the others."""

    def __init__(self, contender: Contender) -> None:
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=_serve, args=(contender, theirs))
        self.process.start()
        theirs.close()

    def time(self) -> dict:
        self.pipe.send(True)
        try:
            return self.pipe.recv() if self.pipe.poll(PATIENCE_SECONDS) else {"failed": "it hung"}
        except EOFError:
            return {"failed": "its process died"}

    def close(self) -> None:
        with suppress(OSError):
            self.pipe.send(False)
        self.process.join(10)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()


def compete(contenders: Sequence[Contender], rounds: int, only: Sequence[str] | None) -> dict[str, dict]:
    """Alternates the contenders. Gives each one's `timings`, or why it is `missing` or `failed`."""
    prefixes = tuple(name.lower() for name in only or [""])
    waiting = [contender for contender in contenders if contender.name.lower().startswith(prefixes)]
    results: dict[str, dict] = {contender.name: {"timings": []} for contender in waiting}
    for contender in list(waiting):
        try:
            importlib.import_module(contender.needs or OURS)
        except Exception as error:
            results[contender.name] = {"missing": repr(error)}
            waiting.remove(contender)
    processes: dict[str, _Process] = {}
    try:
        while waiting:
            contender = waiting.pop(0)
            name = contender.name
            if name not in processes:
                processes[name] = _Process(contender)
            answer = processes[name].time()
            if "value" not in answer:
                results[name] = answer
            else:
                results[name]["timings"].append(answer)
                if len(results[name]["timings"]) < (rounds // 3 if contender.is_costly else rounds):
                    waiting.append(contender)
                    continue
            processes.pop(name).close()
    finally:
        for process in processes.values():
            process.close()
    return results


def at_once(count: int, work: Callable[[int, Callable[[], object]], Figures]) -> list[Figures]:
    """Runs `work(number, wait_for_the_others)` in that many processes."""
    barrier, answers = FORK.Barrier(count), FORK.SimpleQueue()

    def run(number: int) -> None:
        try:
            answers.put(work(number, barrier.wait))
        except BaseException:
            barrier.abort()
            raise

    processes = [FORK.Process(target=run, args=(number,)) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise RuntimeError("one of the processes failed")
    return [answers.get() for _ in processes]
