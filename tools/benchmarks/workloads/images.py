"""Batches of 256x256 images from a warm cache: as stored, augmented, with masks, and through a DataLoader."""

import itertools
import operator
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import reelstore as rs
from reelstore.torch import Dataset, Loader

from .. import THREADS, sources
from ..contest import OURS, Contender, Ratio, Timings, Workload
from ..data import Data, memmap
from ..sources import MEAN, NORMALIZED, STD, Samples, data_loader, normalized, shuffled, stacked, threaded
from ..timing import Bench, Output, warm

SIDE, CROP, BATCH = 256, 224, 128
STORED = (BATCH, SIDE, SIDE, 3)
AUGMENTED = {"hflip": 0.5, "axes": "CHW", **NORMALIZED}


def _count(data: Data) -> int:
    return data.scaled(4096, 256)


def image_store(data: Data) -> Path:
    pictures = (data.picture(number, SIDE, SIDE) for number in range(_count(data)))
    pairs = ({"image": picture, "mask": picture[..., 1] >> 5} for picture in pictures)
    return data.store("images.reel", _count(data) * SIDE * SIDE * 4, pairs, image="image", mask="mask")


def _ours(bench: Bench, output: Output, fields: list[str], **options: Any) -> Timings:
    store = image_store(bench.data)
    return warm(bench, output, sources.ours(store, fields, BATCH, **options), store)


def _ffcv(bench: Bench, output: Output, resized: bool) -> Timings:
    from ffcv import transforms
    from ffcv.fields import RGBImageField, decoders

    images = memmap(image_store(bench.data), "image")
    write = partial(sources.write_ffcv, field=RGBImageField(write_mode="raw"), records=images)
    path = bench.data.file("images.beton", images.nbytes, write)
    pipeline = [
        decoders.RandomResizedCropRGBImageDecoder((CROP, CROP))
        if resized
        else decoders.SimpleRGBImageDecoder(),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(np.array(MEAN) * 255, np.array(STD) * 255, np.float16),
        transforms.ToTensor(),
        transforms.ToTorchImage(),  # a view: the channels stay last in memory
    ]
    # Each of its epochs allocates new buffers, which a real dataset's long epochs would hide.
    indices = np.tile(np.arange(len(images), dtype=np.uint64), 16)
    return warm(bench, output, sources.ffcv(path, pipeline, BATCH, indices=indices), path)


def _turboloader(bench: Bench, output: Output, resized: bool) -> Timings:
    import turboloader

    images = memmap(image_store(bench.data), "image")

    def make(path: Path) -> None:
        writer = turboloader.TblWriterV2(str(path), enable_compression=False)
        for image in images:
            writer.add_sample(image.tobytes(), turboloader.SampleFormat.RAW_U8, width=SIDE, height=SIDE)
        writer.finalize()

    path = bench.data.file("images.tbl", images.nbytes, make)
    # Without a resize it is faster with the channels last in memory.
    options = {"train_aug": True, "image_size": CROP} if resized else {"channels_last": True}
    loader = turboloader.TblRawImageLoader(
        path, BATCH, drop_last=True, hflip_prob=0.5, dtype="float16", **options
    )
    epochs = itertools.count()

    def epoch() -> Any:
        loader.set_epoch(next(epochs))
        return ((batch if resized else batch.transpose(0, 3, 1, 2),) for batch, _ in loader)

    return warm(bench, output, epoch, path)


def _memmap_peers(
    bench: Bench, output: Output, transform: Callable[..., Any], *fields: str
) -> list[Contender]:
    """`transform` makes one sample's tensors of its arrays."""

    def peer(in_workers: bool) -> Timings:
        store, count = image_store(bench.data), _count(bench.data)
        arrays = [memmap(store, field) for field in fields]

        def sample(index: int) -> Any:
            return transform(*(array[index] for array in arrays))

        source = (
            data_loader(Samples(sample, count), BATCH)
            if in_workers
            else threaded(stacked(sample), count, BATCH)
        )
        return warm(bench, output, source, store)

    return [
        Contender("np.memmap + torch", partial(peer, False), "torchvision"),
        Contender("np.memmap + DataLoader", partial(peer, True), "torchvision"),
    ]


def _planes(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image).permute(2, 0, 1)


def _flipped_and_normalized(image: torch.Tensor) -> tuple[torch.Tensor]:
    image = image.contiguous()
    return (normalized(image.flip(-1) if random.random() < 0.5 else image),)


def images(bench: Bench) -> Workload:
    output = Output([((BATCH, 3, SIDE, SIDE), "float16")])
    contenders = [
        Contender(OURS, partial(_ours, bench, output, ["image"], **AUGMENTED)),
        Contender(
            "reelstore.torch",
            partial(_ours, bench, output, ["image"], kind=Loader, **AUGMENTED),
            is_peer=False,
        ),
        Contender("FFCV", partial(_ffcv, bench, output, False), "ffcv"),
        Contender("TurboLoader", partial(_turboloader, bench, output, False), "turboloader"),
        _memmap_peers(bench, output, lambda image: _flipped_and_normalized(_planes(image)), "image")[0],
    ]
    return Workload("128 of 256x256x3; flip, normalise, f16 CHW", "images/s", contenders, [Ratio(3)])


def resized_crops(bench: Bench) -> Workload:
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    output, crop = Output([((BATCH, 3, CROP, CROP), "float16")]), v2.RandomResizedCrop(CROP)

    def image_folder() -> Timings:
        folder = bench.data.pictures("jpeg-256", _count(bench.data) // 256, 256, SIDE, SIDE, ".jpg")
        dataset = ImageFolder(
            folder, lambda image: _flipped_and_normalized(v2.functional.pil_to_tensor(crop(image)))
        )
        return warm(bench, output, data_loader(Samples(lambda i: dataset[i][0], len(dataset)), BATCH), folder)

    contenders = [
        Contender(
            OURS, partial(_ours, bench, output, ["image"], crop=rs.RandomResizedCrop(CROP), **AUGMENTED)
        ),
        Contender("FFCV", partial(_ffcv, bench, output, True), "ffcv"),
        Contender("TurboLoader", partial(_turboloader, bench, output, True), "turboloader"),
        _memmap_peers(bench, output, lambda image: _flipped_and_normalized(crop(_planes(image))), "image")[1],
        Contender("ImageFolder", image_folder, is_costly=True),
    ]
    about = "128 of 256x256x3; RandomResizedCrop to 224, flip, normalise, f16 CHW"
    return Workload(about, "images/s", contenders, [Ratio(2.5)])


def gather(bench: Bench) -> Workload:
    output = Output([(STORED, "uint8")])

    def from_memmap() -> Timings:
        store = image_store(bench.data)
        return warm(bench, output, sources.gathered(memmap(store, "image"), BATCH), store)

    def from_tensor() -> Timings:
        torch.set_num_threads(THREADS)
        pixels, out = (
            torch.tensor(memmap(image_store(bench.data), "image")),
            torch.empty(STORED, dtype=torch.uint8),
        )

        def epoch() -> Any:
            for indices in shuffled(len(pixels), BATCH):
                yield (torch.index_select(pixels, 0, torch.from_numpy(indices), out=out),)

        return warm(bench, output, epoch)

    contenders = [
        Contender(OURS, partial(_ours, bench, output, ["image"])),
        Contender("index_select(out=)", from_tensor),
        Contender("np.memmap", from_memmap),
    ]
    return Workload("128 of 256x256x3, u8 as stored", "images/s", contenders, [Ratio(1)])


def _cropped_pair(image: np.ndarray, mask: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    window = sources.random_window(SIDE, SIDE, CROP)
    planes, labels = _planes(image[window]).contiguous(), torch.from_numpy(mask[window])
    if random.random() < 0.5:
        planes, labels = planes.flip(-1), labels.flip(-1)
    return normalized(planes), labels.long()


def pairs(bench: Bench) -> Workload:
    output = Output([((BATCH, 3, CROP, CROP), "float16"), ((BATCH, CROP, CROP), "int64")])
    options = AUGMENTED | {"crop": rs.RandomCrop(CROP), "dtype": {"image": "float16", "mask": "int64"}}
    contenders = [
        Contender(OURS, partial(_ours, bench, output, ["image", "mask"], **options)),
        *_memmap_peers(bench, output, _cropped_pair, "image", "mask"),
    ]
    return Workload("128 images and masks; crop 224, flip, f16 normalised and int64", "pairs/s", contenders)


def dataset(bench: Bench) -> Workload:
    output = Output([((BATCH, 3, CROP, CROP), "uint8"), ((BATCH, CROP, CROP), "uint8")])

    def ours() -> Timings:
        store = image_store(bench.data)
        source = data_loader(Dataset(rs.open(store), crop=rs.RandomCrop(CROP)), BATCH)
        return warm(bench, output, lambda: map(operator.itemgetter("image", "mask"), source()), store)

    def cropped(image: np.ndarray, mask: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        window = sources.random_window(SIDE, SIDE, CROP)
        return _planes(image[window]), torch.from_numpy(mask[window])

    contenders = [Contender(OURS, ours), _memmap_peers(bench, output, cropped, "image", "mask")[1]]
    return Workload("Dataset in a DataLoader; 128 images and masks, crop 224, u8 CHW", "pairs/s", contenders)


WORKLOADS = {
    "images": images,
    "resized-crops": resized_crops,
    "gather": gather,
    "pairs": pairs,
    "dataset": dataset,
}
