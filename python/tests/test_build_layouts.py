"""Folders and patterns: which files become which samples."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from building import frames, labels, names_of, noise, picture, read, same, video


def test_frame_folders_of_unequal_length_come_back_in_natural_order(build):
    lengths = {"dev/b": 1, "train/v2": 11, "train/v10": 3}
    videos = {name: frames(f"data/{name}/frame{{}}.png", range(1, n + 1)) for name, n in lengths.items()}
    store = build("data/")
    assert "data/{split}/{video}/*.png" in build.said
    assert store.keys() == ["b", "v2", "v10"]
    assert names_of(store, "split") == ["dev", "train", "train"]
    for number, expected in enumerate(videos.values()):
        same(store[number]["frames"], expected)


def test_numbered_folders_are_videos_in_natural_order(build):
    videos = [frames(f"video/{number}/{{}}.png", range(2)) for number in (1, 2, 10)]
    store = build("video")
    assert store.keys() == ["1", "2", "10"]
    same(store.fields["frames"].memmap().reshape(3, 2, 12, 16, 3), np.stack(videos))


def test_a_folder_of_frames_alone_is_one_sample(build):
    expected = frames("clip/{:03}.jpg", range(4))
    store = build("clip")
    assert len(store) == 1 and "--each image" in build.said
    same(store[0]["frames"], expected)
    same(
        build("--image", "x=clip/*.jpg", "--each", "image").batch(["000", "001", "002", "003"])["x"], expected
    )


def test_one_field_may_have_several_patterns_and_keys_from_a_table(build):
    expected = [picture("new/b.jpg"), picture("old/img_a.png")]
    Path("t.csv").write_text("id,patient\na,p10\nb,p9\n")
    store = build(
        "--image", "x=old/img_{id}.png", "--image", "x=new/{id}.jpg", "--table", "t.csv", "--key", "patient"
    )
    assert store.keys() == ["p9", "p10"]
    same(store.batch([0, 1])["x"], np.stack(expected))


def test_class_folders_get_the_ids_of_image_folder(build):
    datasets = pytest.importorskip("torchvision.datasets")
    for name in ["b/1.png", "B/x.JPEG", "a10/1.png", "a2/deeper/1.png", "a2/2.png", "train/1.bmp"]:
        picture(f"data/{name}")
    store = build("data", "--each", "image")
    folder = datasets.ImageFolder("data")
    assert store.fields["label"].names == folder.classes
    assert len(store) == len(folder)
    for path, label in folder.samples:
        sample = store[str(Path(path).relative_to("data").with_suffix(""))]
        assert sample["label"] == label
        same(sample["image"], read(path))


def test_a_test_split_may_have_no_class_folders(build):
    for name in ["Train/cat/1.png", "Train/dog/1.png", "test/1.png"]:
        picture(f"data/{name}")
    store = build("data", "--each", "image")
    assert dict(zip(store.keys(), names_of(store, "label"), strict=True)) == {
        "cat/1": "cat",
        "dog/1": "dog",
        "1": None,
    }


def test_keys_keep_an_extension_only_where_two_would_collide(build):
    for name in ["a.png", "a.bmp", "b.png"]:
        picture(f"data/{name}")
    store = build("data", "--each", "image")
    assert store.keys() == ["a.bmp", "a.png", "b"]
    same(store["a.bmp"]["image"], read("data/a.bmp"))


def test_the_printed_pattern_builds_the_same_store(build):
    frames("my {{data}}/val/walk/a/{}.png", range(2))
    frames("my {{data}}/val/walk/b/{}.JPG", range(2))
    inferred = build.bytes("my {data}")
    assert build.bytes("--image", re.search(r"pattern +(.*)", build.said)[1].replace("'", "")) == inferred


def test_video_files_and_frame_folders_mix(build):
    clip, folder = video("data/a.mkv", noise(5, 12, 16, 3), rate=25), frames("data/b/{}.png", range(3))
    store = build("data")
    same(store["a"]["frames"], clip)
    same(store["b"]["frames"], folder)
    assert [store[key]["fps"] for key in "ab"] == [25, None]


def test_hidden_files_are_ignored_and_strays_reported(build):
    for name in [
        "a/1.png",
        "b/1.png",
        "a/._1.png",
        ".git/x/1.png",
        "__MACOSX/a/1.png",
        "cover.png",
        "a/small/1.png",
    ]:
        picture(f"data/{name}")
    Path("data/a/notes.txt").write_text("not a picture")
    assert build("data").keys() == ["a", "b"]
    assert "2 image or video files, left out: data/a/small/1.png, data/cover.png" in build.said


def test_links_are_followed_but_not_around_loops(build):
    expected = frames("elsewhere/{}.png", range(2))
    picture("data/a/1.png")
    os.symlink("../elsewhere", "data/b")
    for name, target in {"a/up": "..", "a/here": ".", "out": "..", "p": "q", "q": "p"}.items():
        os.symlink(target, f"data/{name}")
    for options in [["data"], ["--image", "frames=data/{video}/*.png"]]:
        store = build(*options)
        assert store.keys() == ["a", "b"]
        same(store["b"]["frames"], expected)
        assert "2 broken links, left out: data/p, data/q" in build.said


def test_odd_names_are_keys_and_never_reach_the_terminal_raw(build):
    names = ["-rf", "a b", "é\x1b[31m", "猫"]
    for name in names:
        picture(f"data/{name}.png")
    latin = picture(os.fsdecode(b"data/caf\xe9.png"))
    store = build("data", "--each", "image")
    assert sorted(store.keys()) == sorted([*names, "caf\ufffd"])
    same(store["caf\ufffd"]["image"], latin)
    Path("data/é\x1b[31m.png").write_bytes(b"")
    assert "é\\u{1b}[31m.png" in build.refused("data", "--each", "image")


DAVIS = ["--image", "frames=JPEGImages/{video}/*.jpg", "--mask", "mask=Annotations/{video}/*.png"]


def test_davis_masks_keep_their_indices_and_follow_their_frames(build):
    images = frames("JPEGImages/bear/{:05}.jpg", range(4))
    masks = frames("Annotations/bear/{:05}.png", range(4), labels)
    sample = build(*DAVIS, "--every", "3")["bear"]
    same(sample["frames"], images[::3])
    same(sample["mask"], masks[::3])


def test_frames_without_a_mask_need_an_ignore_value(build):
    frames("JPEGImages/bear/{}.jpg", [5, 10, 15])
    mask = labels("Annotations/bear/10.png")
    assert re.search(r"JPEGImages/bear/5\.jpg.*--ignore", build.refused(*DAVIS))
    for ignore, dtype in [(255, np.uint8), (-1, np.int16)]:
        blank = np.full(mask.shape, ignore, dtype)
        same(build(*DAVIS, "--ignore", str(ignore))[0]["mask"], np.stack([blank, mask, blank]))
    labels("Annotations/bear/11.png")
    assert "Annotations/bear/11.png" in build.refused(*DAVIS, "--ignore", "255")


def test_voc_takes_its_splits_from_lists_and_skips_the_unlabelled(build):
    images = {
        name: picture(f"JPEGImages/{name}.jpg") for name in ["2007_01", "2007_02", "2007_03", "2008_01"]
    }
    masks = {name: labels(f"SegmentationClass/{name}.png") for name in list(images)[:3]}
    Path("train.txt").write_text("2007_03\n2007_02\n")
    Path("val.txt").write_text("2007_01\n")
    voc = [
        "--image",
        "image=JPEGImages/{id}.jpg",
        "--mask",
        "mask=SegmentationClass/{id}.png",
        "--ignore",
        "255",
    ]
    voc += ["--table", "train.txt", "--table", "val.txt"]
    assert "2008_01" in build.refused(*voc)
    store = build(*voc, "--on-error", "skip")
    assert store.keys() == ["2007_02", "2007_03", "2007_01"]
    assert names_of(store, "split") == ["train", "train", "val"]
    for name, mask in masks.items():
        same(store[name]["image"], images[name])
        same(store[name]["mask"], mask)


def test_cityscapes_may_lack_masks_in_a_whole_split(build):
    for name in ["train/ulm/ulm_0_19", "train/ulm/ulm_1_19", "test/bonn/bonn_0_19"]:
        picture(f"img/{name}_leftImg8bit.png")
    masks = frames("gt/train/ulm/ulm_{}_19_gtFine_labelTrainIds.png", range(2), labels)
    picture("gt/train/ulm/ulm_0_19_gtFine_color.png")
    city = ["--image", "image=img/{split}/{city}/{city}_{id}_leftImg8bit.png"]
    city += ["--mask", "mask=gt/{split}/{city}/{city}_{id}_gtFine_labelTrainIds.png"]
    store = build(*city)
    assert store.keys() == ["bonn/0_19", "ulm/0_19", "ulm/1_19"]
    assert (store[0]["mask"], store[0]["city"], store[0]["id"]) == (None, "bonn", "0_19")
    same(store[2]["mask"], masks[1])
    assert "mask is absent from the split test" in build.said
    assert "ulm_0_19_gtFine_color.png" in build.said

    Path("gt/train/ulm/ulm_1_19_gtFine_labelTrainIds.png").unlink()
    assert re.search(r"ulm_1_19_leftImg8bit\.png.*unpaired", build.refused(*city))


def test_drive_repeats_its_split_in_the_names(build):
    expected = [
        (picture(f"{split}/images/{n}_{split}.tif"), labels(f"{split}/1st_manual/{n}_manual1.gif"))
        for split, n in [("test", "01"), ("training", "21")]
    ]
    store = build(
        "--image",
        "image={split}/images/{id}_{split}.tif",
        "--mask",
        "mask={split}/1st_manual/{id}_manual1.gif",
    )
    assert store.keys() == ["01", "21"]
    for number, (image, mask) in enumerate(expected):
        same(store[number]["image"], image)
        same(store[number]["mask"], mask)


def test_rgbd_pairs_in_one_folder_keep_their_depth(build):
    rgb, depth = picture("d/a_1_rgb.png"), picture("d/a_1_depth.png", (12, 16), np.uint16)
    np.save("d/a_1.npy", pose := np.eye(4))
    sample = build(
        "--image", "rgb=d/{id}_rgb.png", "--mask", "depth=d/{id}_depth.png", "--tensor", "pose=d/{id}.npy"
    )["a_1"]
    for name, expected in [("rgb", rgb), ("depth", depth), ("pose", pose)]:
        same(sample[name], expected)
    assert "left out" not in build.said


def test_a_field_with_fewer_captures_serves_several_samples(build):
    for name in ["left/1", "left/2", "right/1"]:
        picture(f"img/{name}.png")
    masks = {camera: labels(f"roi/{camera}.png") for camera in ["left", "right", "spare"]}
    store = build(
        "--image", "image=img/{camera}/{n}.png", "--mask", "roi=roi/{camera}.png", "--category", "camera"
    )
    assert names_of(store, "camera") == ["left", "left", "right"]
    same(store.batch([0, 1, 2])["roi"], np.stack([masks["left"], masks["left"], masks["right"]]))
    assert "roi/spare.png" in build.said


def test_a_capture_named_like_a_field_is_kept_under_another_name(build):
    frames("a/{}.png", range(2))
    assert build("--image", "video={video}/*.png")[0]["video_name"] == "a"
    assert "video_name" in build.said


def test_masks_follow_a_video_in_order_or_by_number(build):
    video("v/a.mkv", noise(5, 12, 16, 3))
    dense = frames("dense/a/{}.png", range(1, 6), labels)
    sparse = frames("sparse/a/{}.png", [0, 4], labels)
    moving = video("moving/a.mkv", noise(5, 12, 16, top=3))
    clip = ["--image", "video=v/{name}.mkv", "--every", "2", "--mask"]
    same(build(*clip, "m=dense/{name}/*.png", "--ignore", "9")[0]["m"], dense[::2])
    same(build(*clip, "m=moving/{name}.mkv")[0]["m"], moving[::2])
    sample = build(*clip, "m=sparse/{name}/*.png", "--ignore", "9")[0]
    same(sample["m"], np.stack([sparse[0], np.full_like(sparse[0], 9), sparse[1]]))
    assert sample["fps"] == 5
    assert re.search(r"sparse/a/0\.png.*v/a\.mkv", build.refused(*clip, "m=sparse/{name}/*.png"))


def test_rows_become_images_only_when_shaped_like_pictures(build):
    arrays = {"grey": noise(7, 5, 4), "clip": noise(7, 3, 5, 4, 3), "flat": noise(7, 20), "y": np.arange(7.0)}
    for name, array in arrays.items():
        np.save(name, array)
    store = build(*(part for name in arrays for part in ["--rows", f"{name}={name}.npy"]))
    assert [store.fields[name].role for name in arrays] == ["image", "image", "tensor", "tensor"]
    for name, array in arrays.items():
        np.testing.assert_array_equal(store.batch(range(7))[name].reshape(array.shape), array)
    np.save("short", np.arange(6))
    assert re.search(
        r"short\.npy.*6 rows.*grey\.npy has 7", build.refused("--rows", "a=grey.npy", "--rows", "b=short.npy")
    )


def test_corpus_rawframes_need_a_pattern(build, corpus):
    message = build.refused(corpus / "rawframes")
    assert "--each image" in message and "{video}/img_*.jpg" in message
    fields = {"img": 10, "x": 5, "y": 5}
    sample = build(*(p for n in fields for p in ["--image", f"{n}={corpus}/rawframes/{{video}}/{n}_*.jpg"]))[
        "imgs"
    ]
    for name, count in fields.items():
        expected = frames(f"{corpus}/rawframes/imgs/{name}_{{:05}}.jpg", range(1, count + 1), read)
        same(sample[name], expected.reshape(count, 240, 320, -1))
    shutil.copytree(corpus / "rawframes", "rgb", ignore=shutil.ignore_patterns("[xy]_*"))
    same(build("rgb")["imgs"]["frames"], sample["img"])


def test_corpus_suffix_pairs(build, corpus):
    root = corpus / "suffix-pairs"
    store = build("--image", f"image={root}/imgs/{{id}}_img.jpg", "--mask", f"mask={root}/gts/{{id}}_gt.png")
    assert len(store) == 5
    for key in [f"{number:05}" for number in range(5)]:
        same(store[key]["image"], read(root / f"imgs/{key}_img.jpg"))
        same(store[key]["mask"], read(root / f"gts/{key}_gt.png"))


def test_pictures_in_formats_that_are_not_read_are_reported(build):
    Path("d/cat").mkdir(parents=True)
    Path("d/cat/b.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "d/cat/b.HEIC: its format is not read" in build.refused("d", "--each", "image")
    picture("d/cat/a.jpg")
    for options in [("d", "--each", "image"), ("--image", "x=d/{label}/{name}.*")]:
        assert build(*options).keys() == ["cat/a"]
        assert "1 picture in a format that is not read, left out: d/cat/b.HEIC" in build.said


def test_times_that_natural_order_shuffles_are_pointed_out(build):
    ordered = frames("even/v/t{:.2f}.png", [0.25, 0.5, 10])
    same(build("even")[0]["frames"], ordered)
    assert "note" not in build.said
    frames("uneven/v/t{}.png", [0.25, 0.5])
    build("uneven")
    assert "uneven/v/t0.5.png comes before uneven/v/t0.25.png" in build.said
