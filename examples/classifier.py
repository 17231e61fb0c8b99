"""Trains a classifier, on one rank or several. If the store does not exist, it is made of striped pictures.

    python examples/classifier.py stripes.reel
    torchrun --nproc-per-node 2 examples/classifier.py stripes.reel

For real pictures: reelstore build photos/ --each image --resize 256 -o photos.reel
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn

import reelstore as rs
from reelstore.torch import Loader

GLOBAL_BATCH = 32


def make_store(path: Path) -> None:
    rng = np.random.default_rng(0)
    y, x = np.indices((28, 28))
    slopes = {"flat": y, "upright": x, "slanted": x + y}
    with rs.Writer(path, roles={"image": "image"}) as writer:
        for number in range(475):
            label = str(rng.choice(list(slopes)))
            stripes = 128 + 60 * np.sin(slopes[label] + rng.uniform(0, 7))
            image = (stripes[..., None] + rng.uniform(-60, 60, (28, 28, 3))).astype(np.uint8)
            writer.add({"image": image, "label": label, "split": "train" if number < 400 else "val"})


def main(path: Path) -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    is_first = ranks == 1 or distributed.get_rank() == 0
    if is_first and not path.exists():
        make_store(path)
    if ranks > 1:
        distributed.barrier()

    # The loaders find their rank by themselves, and each pass over one is the next epoch.
    store = rs.open(path)
    images = store.split("train").fields["image"]
    form = {"normalize": (images.mean, images.std), "axes": "CHW", "device": device}
    train = Loader(
        store.split("train"), GLOBAL_BATCH // ranks, True, crop=rs.RandomCrop(24), hflip=0.5, **form
    )
    val = Loader(store.split("val"), GLOBAL_BATCH // ranks, crop=rs.CenterCrop(24), **form)

    torch.manual_seed(0)
    classes = len(store.fields["label"].names)
    layers = nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes)
    model = nn.Sequential(*layers).to(device)
    parallel = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    for epoch in range(4):
        for batch in train:
            loss = nn.functional.cross_entropy(parallel(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        # Every validation picture goes to exactly one rank, so the sums are exact.
        counts = torch.zeros(2, dtype=torch.int64, device=device)
        with torch.no_grad():
            for batch in val:
                counts[0] += (model(batch["image"]).argmax(1) == batch["label"]).sum()
                counts[1] += len(batch["label"])
        if ranks > 1:
            distributed.all_reduce(counts)
        if is_first:
            right, seen = counts.tolist()
            print(f"epoch {epoch}: {seen} pictures, accuracy {right / seen:.3f}")

    if ranks > 1:
        # gloo's threads abort the process if Python exits while they still hold a tensor.
        distributed.barrier()
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "stripes.reel"))
