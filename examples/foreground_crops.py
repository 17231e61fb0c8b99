"""Trains on crops that hold a rare object, then stitches a prediction for a whole picture from windows.

python examples/foreground_crops.py
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import reelstore as rs
from reelstore.torch import Loader


def make_store(path: Path) -> None:
    """A few small spots on noise. For real slides, which are tiled by themselves:

    reelstore build --image image='slides/{id}.tif' --mask mask='masks/{id}.png' -o slides.reel
    """
    rng = np.random.default_rng(0)
    with rs.Writer(path, roles={"image": "image", "mask": "mask"}, tile="on") as writer:
        for _ in range(3):
            image, mask = rng.integers(0, 160, (700, 900, 3), np.uint8), np.zeros((700, 900), np.uint8)
            for y, x in rng.integers(0, 680, (5, 2)):
                mask[y : y + 16, x : x + 16] = 1
            image[mask == 1, 0] = 240
            image[mask == 1, 1] //= 4
            writer.add({"image": image, "mask": mask})


def train(store: rs.Store, form: dict) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    # Four crops in five hold a spot. An epoch draws 300 from each picture.
    crop = rs.ForegroundCrop(32, p=0.8)
    for batch in Loader(store, 8, shuffle=True, repeat=300, crop=crop, hflip=0.5, vflip=0.5, **form):
        loss = nn.functional.cross_entropy(model(batch["image"]), batch["mask"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


@torch.no_grad()
def predict(model: nn.Module, picture: rs.Store, form: dict) -> torch.Tensor:
    """Which pixels of a store's one picture are spots. Where windows overlap, their scores add up."""
    height, width, _ = picture.fields["image"].shape_of(0)
    scores = torch.zeros(2, height, width)
    for batch in Loader(picture, 8, fields=["image"], crop=rs.GridCrop(128, hop=112), **form):
        for window, (y, x, h, w) in zip(
            model(batch["image"]).softmax(1), batch["_box"].tolist(), strict=True
        ):
            scores[:, y : y + h, x : x + w] += window[:, :h, :w]
    return scores[1] > scores[0]


def main(path: Path) -> None:
    make_store(path)
    store = rs.open(path)
    form = {"dtype": {"image": "float32", "mask": "int64"}, "normalize": (0.3, 0.2), "axes": "CHW"}
    predicted = predict(train(store[:2], form), store[2:], form)
    truth = torch.from_numpy(store.fields["mask"][2]) == 1
    print(f"intersection over union {(predicted & truth).sum() / (predicted | truth).sum():.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "slides.reel"))
