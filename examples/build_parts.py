"""Builds one part of a store on each rank, and merges the parts on rank 0.

    torchrun --nproc-per-node 4 build_parts.py data.reel data/ --each image

What follows the store's name goes to `reelstore build`. On several machines, the inputs and the store's
folder must be on a file system that they share.
"""

import os
import subprocess
import sys
from datetime import timedelta

import torch.distributed as dist


def reelstore(*arguments):
    subprocess.run([sys.executable, "-m", "reelstore", *arguments], check=True)


target, *options = sys.argv[1:]
dist.init_process_group("gloo", timeout=timedelta(days=1))
rank, ranks = dist.get_rank(), dist.get_world_size()
parts = [f"{target}.part{number}" for number in range(ranks)]
threads = max(1, os.cpu_count() // int(os.environ["LOCAL_WORLD_SIZE"]))

reelstore("build", *options, "-o", parts[rank], "--force", f"--part={rank}/{ranks}", f"--threads={threads}")
dist.barrier()
dist.destroy_process_group()

if rank == 0:
    reelstore("merge", *parts, "-o", target)
    for part in parts:
        os.remove(part)
