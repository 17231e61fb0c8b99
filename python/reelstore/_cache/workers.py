"""Runs a function on many items in forked processes, which need nothing pickled but the results."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import product
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from reelstore._native import Error

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_BY_DEFAULT = 32
_AHEAD = 4
"""Items for each worker that may be under way or waiting for their turn."""


def default_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_BY_DEFAULT)


def _use_one_thread() -> None:
    """Pools of threads would fight over the cores, and OpenMP's hangs after a fork."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)
    with suppress(OSError):
        mapped = Path("/proc/self/maps").read_bytes().splitlines()
        for path in {os.fsdecode(line.split(maxsplit=5)[-1]) for line in mapped if b"openblas" in line}:
            library = ctypes.CDLL(path)
            for prefix, suffix in product(("", "scipy_"), ("", "64_")):
                with suppress(AttributeError):
                    library[f"{prefix}openblas_set_num_threads{suffix}"](1)
            # Setting the number has started the pool again, and idle threads spin.
            with suppress(AttributeError):
                library.blas_thread_shutdown_()


def _portable(error: BaseException) -> BaseException:
    if "CUDA" in str(error) and "fork" in str(error):
        return Error("worker processes cannot use the GPU; pass workers=0")
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Error(f"{type(error).__name__}: {error}")
    return error


def _serve(target: object, pipe: Connection, parents_ends: list[Connection]) -> None:
    # With these closed, a worker sees the end of its pipe when the parent dies.
    for end in parents_ends:
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _use_one_thread()
    outcome: tuple[Any, str | None]
    with suppress(EOFError, OSError):
        while message := pipe.recv():
            method, item = message
            try:
                outcome = method(target, item), None
            except BaseException as error:
                outcome = _portable(error), traceback.format_exc()
            pipe.send_bytes(pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL))


class _Worker:
    def __init__(self, target: object, others: Iterable["_Worker"]) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.jobs: deque[tuple[int, object]] = deque()
        ends = [self.pipe, *(other.pipe for other in others)]
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(target, theirs, ends)
        )
        self._process.start()
        theirs.close()

    def give(self, number: int, method: Callable[..., Any], item: object) -> None:
        self.jobs.append((number, item))
        with suppress(OSError):  # `take` reports a worker that has died.
            self.pipe.send((method, item))

    def take(self) -> tuple[int, tuple[Any, str | None]]:
        """The number of its oldest job, and the result, or an exception and its traceback."""
        number, item = self.jobs.popleft()
        try:
            return number, self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode or 0
            how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
            advice = "if memory ran out, use fewer workers; workers=0 computes in this process"
            return number, (Error(f"a worker ended {how} while computing {item}; {advice}"), "")

    def dismiss(self) -> None:
        with suppress(OSError):
            self.pipe.send(None)

    def reap(self) -> None:
        self._process.join(0 if self.jobs else 1)
        self._process.kill()
        self._process.join()
        self.pipe.close()


class Pool:
    """Up to `count` workers that call methods of `target`, each forked when it is first needed."""

    def __init__(self, target: object, count: int) -> None:
        self.count = 0 if multiprocessing.current_process().daemon else count
        self._target, self._workers = target, list[_Worker]()

    def close(self) -> None:
        for worker in self._workers:
            worker.dismiss()
        while self._workers:
            self._workers.pop().reap()

    def map(self, method: Callable[[Any, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in order. Take them all, or close the pool. Without workers, this process computes."""
        if self.count == 0:
            yield from (method(self._target, item) for item in items)
            return
        waiting = enumerate(items)
        done: dict[int, tuple[Any, str | None]] = {}
        given = turn = 0
        while True:
            while given - turn < _AHEAD * self.count and self._has_room() and (job := next(waiting, None)):
                self._idlest().give(job[0], method, job[1])
                given += 1
            if turn == given:
                return
            busy = {worker.pipe: worker for worker in self._workers if worker.jobs}
            ready = wait(busy, 0 if turn in done else None)
            done.update(worker.take() for pipe, worker in busy.items() if pipe in ready)
            if turn in done:
                result, trace = done.pop(turn)
                if trace is not None:
                    raise result from (Error(f"in a worker process\n{trace}") if trace else None)
                turn += 1
                yield result

    def _has_room(self) -> bool:
        """A second job waits in each worker's pipe, so that none idles while the results are written."""
        return sum(len(worker.jobs) for worker in self._workers) < 2 * self.count

    def _idlest(self) -> _Worker:
        if len(self._workers) < self.count and all(worker.jobs for worker in self._workers):
            self._workers.append(_Worker(self._target, self._workers))
        return min(self._workers, key=lambda worker: len(worker.jobs))
