"""Computes a slow transform once, and augments its result afresh at each read.

Run it twice: the second run reuses qr.reel. Change `slow`, and it is rebuilt.
"""

import numpy as np

import reelstore as rs

# Stands for any map-style dataset, such as torchvision's MNIST.
pixels = np.random.default_rng(0).integers(0, 256, (500, 28, 28), dtype=np.uint8)
dataset = [(image, number % 10) for number, image in enumerate(pixels)]


def slow(image, label):
    return np.linalg.qr(image.astype(np.float32) / 255)[1], label


def augment(factor, label):
    return factor * np.random.uniform(0.9, 1.1), label


cached = rs.cache(
    dataset, "qr.reel", pre_transform=slow, transform=augment, dtype="float16", names=("factor", "label")
)

factor, label = cached[0]
print("one sample:", factor.shape, factor.dtype, label)

# Whole batches without a DataLoader. They are what `slow` gave; `augment` does not run.
batch = next(iter(rs.Loader(cached.store, batch_size=32, shuffle=True)))
print("one batch:", batch["factor"].shape, batch["factor"].dtype)
