"""Trains on images and masks of many sizes, which get the same random crop and flip.

python examples/segmentation.py
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import reelstore as rs
from reelstore.torch import Loader

COLOURS = np.array([[40, 40, 40], [170, 60, 40], [40, 80, 170]])
UNLABELLED = 255


def make_store(path: Path) -> None:
    """Discs of two classes. For real pairs:

    reelstore build -o pairs.reel --ignore 255
        --image image='img/{split}/{id}.jpg' --mask mask='gt/{split}/{id}.png'
    """
    rng = np.random.default_rng(0)
    with rs.Writer(path, roles={"image": "image", "mask": "mask"}, ignore=UNLABELLED) as writer:
        for number in range(80):
            mask = np.zeros(rng.integers(40, 64, 2), np.uint8)
            y, x = np.indices(mask.shape)
            for label in (1, 2):
                mask[np.hypot(y - rng.integers(40), x - rng.integers(40)) < 14] = label
            image = (COLOURS[mask] + rng.integers(0, 80, (*mask.shape, 3))).astype(np.uint8)
            writer.add({"image": image, "mask": mask, "split": "train" if number < 64 else "val"})


def main(path: Path) -> None:
    make_store(path)
    store = rs.open(path)
    images = store.split("train").fields["image"]
    form = {
        "dtype": {"image": "float32", "mask": "int64"},
        "normalize": (images.mean, images.std),
        "axes": "CHW",
    }
    train = Loader(store.split("train"), 8, shuffle=True, crop=rs.RandomResizedCrop(32), hflip=0.5, **form)
    # Whole pictures are padded to the largest of their batch, and masks with their ignore value.
    val = Loader(store.split("val"), 8, **form)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(4):
        for batch in train:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["mask"], ignore_index=UNLABELLED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    with torch.no_grad():
        hits = [
            (model(batch["image"]).argmax(1) == batch["mask"])[batch["mask"] != UNLABELLED] for batch in val
        ]
    print(f"pixel accuracy {torch.cat(hits).float().mean():.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "pairs.reel"))
