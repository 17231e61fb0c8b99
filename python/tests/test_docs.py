"""The manual's examples run, in the order of each page, and its links lead somewhere."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from building import frames, labels, noise, picture, video
from PIL import Image

import reelstore as rs
from reelstore import _native

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NEEDS_A_CLUSTER = re.compile(r'ray\.remote|"nccl"')
ARRAY_TASKS = 16


def examples(page):
    """Each Python block and each `reelstore` line of a page, with its language."""
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python" and not NEEDS_A_CLUSTER.search(text):
            yield language, text
        elif language == "sh":
            yield from ((language, line) for line in text.splitlines() if line.startswith("reelstore "))


def page_name(page):
    return str(page.relative_to(ROOT))


def make_sequences():
    for split, numbers in {"train": range(12), "dev": (12, 13), "test": (14, 15)}.items():
        for number in numbers:
            frames(f"data/{split}/video{number}/frame{{:04}}.png", range(3))
        rows = "".join(f"video{number},{number % 2},some words\n" for number in numbers)
        Path(f"{split}.csv").write_text("name,label,text\n" + rows)
    frames("new/train/video16/frame{:04}.png", range(3))
    frames("JPEGImages/bear/{}.jpg", range(2))
    frames("Annotations/bear/{}.png", range(2), labels)
    video("Videos/heart.avi", noise(20, 12, 16, 3))
    Path("FileList.csv").write_text("FileName,View\nheart,A4C\n")
    Path("contours.json").write_text(json.dumps({"heart": {"18": [[2, 2], [12, 3], [6, 10]]}}))


def make_stills():
    for name in ("train/cat/a", "train/dog/b", "val/cat/c", "val/dog/d"):
        picture(f"imagenet/{name}.jpg")
    for path in ("images/a.jpg", "photos/a.jpg", "val/a.jpg", "slides/slide7.tif"):
        picture(path)
    labels("masks/a_mask.png")
    labels("labels/slide7.png")
    shape = {"label": "cat", "shape_type": "polygon", "points": [[2, 2], [12, 3], [6, 10]]}
    Path("photos/a.json").write_text(json.dumps({"imagePath": "a.jpg", "shapes": [shape]}))
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 12, "width": 16}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": [[2, 2, 12, 3, 6, 10]]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    Path("annotations").mkdir(exist_ok=True)
    Path("annotations/instances_val.json").write_text(json.dumps(coco))


@pytest.fixture(scope="module")
def files(tmp_path_factory, cli):
    """A folder with every input that the examples name, and the command for those that start it."""
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        make_sequences()
        make_stills()
        for options in (
            "data -o data.reel --table train.csv --table dev.csv --table test.csv",
            "data -o part-0.reel --part 0/2",
            "data -o part-1.reel --part 1/2",
            "new -o new.reel",
            "imagenet -o imagenet.reel --each image",
        ):
            assert _native.run_command(["reelstore", "build", *options.split()]) == 0
    (folder / "reelstore").write_text(f'#!/bin/sh\nexec {shlex.join(cli.command)} "$@"\n')
    (folder / "reelstore").chmod(0o755)
    return folder


def readers_own():
    """What the examples leave to the reader: data in memory, transforms and a model."""
    image, mask = noise(12, 16, 3), noise(12, 16, top=3)
    return {
        "samples": [("a", image, mask, 1)],
        "dataset": [(Image.fromarray(image), 1)] * 2,
        "pairs": [(image, mask)] * 2,
        "shards": [{"__key__": "a", "jpg": Image.fromarray(image), "cls": 1}],
        "file": {"images": np.stack([image] * 2), "masks": np.stack([mask] * 2)},
        **dict.fromkeys(("slow", "augment", "prepare"), lambda sample: sample),
        "model": lambda images: images[..., 0],
        "criterion": lambda scores, labels: scores.sum() + labels.sum(),
    }


def expansions(line):
    """The arguments that a shell makes of a line; for a line of a SLURM array, those of each task."""
    for task in range(ARRAY_TASKS if "SLURM" in line else 1):
        script = f'SLURM_ARRAY_TASK_ID={task}; reelstore() {{ printf "%s\\n" "$@"; }}; {line}'
        yield subprocess.check_output(["bash", "-c", script], text=True).splitlines()


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=page_name)
def test_the_examples_run(page, files, command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files", copy_function=os.link))
    monkeypatch.setenv("PATH", str(files), prepend=os.pathsep)
    names = readers_own()
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page_name(page), "exec"), names)
            continue
        for arguments in expansions(text):
            target = Path(arguments[arguments.index("-o") + 1]) if "-o" in arguments else None
            if target and "--force" not in arguments:
                target.unlink(missing_ok=True)
            command(*arguments)
            if target and target.suffix == ".reel":
                assert len(rs.open(target)) > 0, text


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("format-spec/*.md"))], ids=page_name)
def test_relative_links_resolve(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {ROOT / path for path, _ in links(PAGES[0])}
