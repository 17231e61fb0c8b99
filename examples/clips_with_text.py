"""Video clips beside their captions, and whole videos by name.

python examples/clips_with_text.py
"""

import tempfile
from pathlib import Path

import numpy as np

import reelstore as rs


def make_store(path: Path) -> None:
    """Videos of a moving square. For real ones:

    reelstore build videos/ --table captions.csv -o videos.reel
    """
    rng = np.random.default_rng(0)
    with rs.Writer(path, roles={"frames": "image"}) as writer:
        for number in range(12):
            frames = rng.integers(0, 64, (20 + number, 48, 48, 3), np.uint8)
            for time, frame in enumerate(frames):
                y, x = (time, 20) if number % 2 else (20, time)
                frame[y : y + 8, x : x + 8] = 255
            caption = "a square moves down" if number % 2 else "a square moves right"
            split = "train" if number < 8 else "test"
            writer.add({"frames": frames, "caption": caption, "split": split}, key=f"video{number}")


def main(path: Path) -> None:
    make_store(path)
    store = rs.open(path)
    train = store.split("train")
    frames = train.fields["frames"]

    loader = rs.Loader(
        train,
        batch_size=4,
        shuffle=True,
        clip=rs.Clip(8, step=2),
        crop=rs.RandomCrop(40),
        dtype="float16",
        normalize=(frames.mean, frames.std),
        axes="CTHW",
    )
    for batch in loader:
        print("clips", batch["frames"].shape, "from frames", batch["_frames"][:, 0], batch["caption"])

    # Without a clip, videos come whole, and are padded to the longest of their batch.
    for batch in rs.Loader(store.split("test"), batch_size=2, bucket=True):
        print("videos", batch["frames"].shape, "of lengths", batch["frames_length"], batch["key"])

    video = store["video3"]
    print("video3", video["frames"].shape, video["caption"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "videos.reel"))
