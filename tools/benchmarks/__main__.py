"""The benchmark's command line."""

import argparse
import fnmatch
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

from . import THREADS, machine, report
from .contest import compete
from .data import Data
from .timing import Bench
from .workloads import WORKLOADS


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/bench", description=sys.modules[__package__].__doc__)
    add = parser.add_argument
    add(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"names or globs; default all: {' '.join(WORKLOADS)}"
    )
    add("--photos", type=Path, required=True, metavar="DIR", help="PNG or JPEG photos to make the data from")
    add(
        "--data", type=Path, metavar="DIR", help="where data is kept between runs; default a temporary folder"
    )
    add("--rounds", type=int, default=3, help="timings of each contender; the costly ones get a third (3)")
    add("--seconds", type=float, default=0.7, help="the length of one timing (0.7)")
    add("--only", nargs="+", metavar="CONTENDER", help="only contenders whose name starts like one of these")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--free-memory", type=float, default=4.3, metavar="GB", help="what scarce workloads leave free (4.3)")
    add("--largest-copy", type=float, default=10, metavar="GB", help="peers' own files are at most this (10)")
    add("--keep", action="store_true", help="keep the last workload's large files in --data too")
    add("--smoke", action="store_true", help="tiny data and no memory held: shows only that everything runs")
    args = parser.parse_args()
    if args.rounds < 1 or args.seconds <= 0 or args.free_memory < 4:
        parser.error("--rounds and --seconds must be positive, and --free-memory at least 4")
    for pattern in args.workloads:
        if not fnmatch.filter(WORKLOADS, pattern):
            parser.error(f"no workload is named {pattern}; there are: {' '.join(WORKLOADS)}")
    return args


def run(args: argparse.Namespace, data: Data) -> bool:
    """Runs and reports the chosen workloads. Returns whether no contender failed."""
    bench = Bench(data, args.seconds, int(args.free_memory * 1e9), int(args.largest_copy * 1e9))
    results = {"machine": machine.describe(data.folder), "versions": report.versions(), "workloads": {}}
    results["settings"] = {name: vars(args)[name] for name in ("rounds", "seconds", "free_memory", "smoke")}
    print(report.heading(results), flush=True)
    for name, define in WORKLOADS.items():
        if args.workloads and not any(fnmatch.fnmatch(name, pattern) for pattern in args.workloads):
            continue
        started, workload = time.monotonic(), define(bench)
        if workload.is_scarce and not args.smoke:
            machine.hold_memory(leave=bench.free_memory)
        result = report.judge(workload, compete(workload.contenders, args.rounds, args.only))
        results["workloads"][name] = result | {"wall_seconds": round(time.monotonic() - started, 1)}
        print(report.table(name, results["workloads"][name]), flush=True)
        if args.json:
            args.json.write_text(json.dumps(results, indent=2) + "\n")
    print(report.summary(results["workloads"]))
    return not any(
        "failed" in one for each in results["workloads"].values() for one in each["contenders"].values()
    )


def main() -> int:
    args = parse()
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    # /tmp is often in memory, where nothing can be cold.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        data = Data(args.data or Path(temporary), args.photos, args.smoke)
        try:
            return 0 if run(args, data) else 1
        finally:
            if not args.keep:
                data.delete_large()


if __name__ == "__main__":
    sys.exit(main())
