"""Masks drawn by `reelstore build --polygons`, against scikit-image, pycocotools and Pillow."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as rle
from skimage.draw import polygon

import reelstore as rs

# pycocotools' decoder predates numpy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

SIZE = (37, 53)
TRIANGLE = [[5, 4], [40, 9.5], [12, 30]]


def save_images(root, names, size=SIZE):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size[::-1]).save(root / name)


@pytest.fixture
def build(tmp_path, command):
    """Writes JSON files and builds. Gives the store, or the message if the build is meant to fail."""

    def run(files, *options, images="{key}.png", polygons=None, status=0):
        for name, content in files.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        sources = [
            "--image",
            f"image={tmp_path}/{images}",
            "--polygons",
            f"mask={tmp_path}/{polygons or next(iter(files))}",
        ]
        done = command("build", *sources, "-o", tmp_path / "out.reel", "--force", *options, status=status)
        run.summary = done.stdout
        return done.stderr if status else rs.open(tmp_path / "out.reel")

    return run


def contour_mask(points, size=SIZE):
    mask = np.zeros(size, np.uint8)
    x, y = np.array(points, float).T
    mask[polygon(y, x, size)] = 1
    return mask


def random_outlines(count):
    """Self-crossing outlines that leave the picture, on grids coarse enough to put many pixels on an edge."""
    rng = np.random.default_rng(0)
    for number in range(count):
        points = rng.uniform(-8, 60, (rng.integers(3, 25), 2))
        step = [1, 0.5, 0.1, 7, 1e-9][number % 5]
        yield (np.round(points / step) * step).tolist()


def coco_mask(annotations, size):
    mask = np.zeros(size, np.int64)
    for annotation in annotations:
        shape = annotation["segmentation"]
        if isinstance(shape, list):
            shape = rle.merge(rle.frPyObjects(shape, *size))
        elif isinstance(shape["counts"], list):
            shape = rle.frPyObjects(shape, *size)
        mask[rle.decode(shape) > 0] = 255 if annotation.get("iscrowd") else annotation["category_id"]
    return mask


def coco(annotations, names=("a.png",), categories=None, size=SIZE):
    images = [
        {"id": i, "file_name": name, "height": size[0], "width": size[1]} for i, name in enumerate(names)
    ]
    categories = [{"id": i, "name": name} for i, name in (categories or {1: "cat"}).items()]
    annotations = [{"image_id": 0, "category_id": 1, **annotation} for annotation in annotations]
    return {"images": images, "annotations": annotations, "categories": categories}


def flat(points):
    return {"segmentation": [np.ravel(points).tolist()]}


def test_plain_contours_equal_scikit_image_and_are_kept(tmp_path, build):
    contours = {f"n{number}": points for number, points in enumerate(random_outlines(300))}
    contours |= {"dot": [[3, 4]], "line": [[2, 5], [20, 5]], "slope": [[0, 0], [30, 15]]}
    save_images(tmp_path, [f"{key}.png" for key in [*contours, "bare"]])
    store = build({"c.json": contours})
    for key, points in contours.items():
        np.testing.assert_array_equal(store[key]["mask"], contour_mask(points), key)
        np.testing.assert_array_equal(store[key]["mask_points"], points)
    assert not store["bare"]["mask"].any()
    assert store["bare"]["mask_points"].shape == (0, 2)


def test_frames_without_a_contour_are_ignored_and_numbers_count_source_frames(tmp_path, build):
    save_images(tmp_path, [f"{video}/{frame}.png" for video in "vw" for frame in range(1, 8)])
    other = [[1, 1], [9, 1], [9, 9]]
    store = build(
        {"c.json": {"v.avi": {"4": other, "0": TRIANGLE, "3": other}}}, "--every", "2", images="{key}/*.png"
    )
    ignored = np.full(SIZE, 255)
    np.testing.assert_array_equal(
        store["v"]["mask"], [contour_mask(TRIANGLE), ignored, contour_mask(other), ignored]
    )
    np.testing.assert_array_equal(
        store["v"]["mask_points"], [[0, *p] for p in TRIANGLE] + [[2, *p] for p in other]
    )
    assert (store["w"]["mask"] == 255).all()


def test_masks_and_points_follow_a_resize(tmp_path, build):
    save_images(tmp_path, ["a.png"])
    sample = build({"c.json": {"a": TRIANGLE}}, "--resize", "74x159", "--fit", "stretch")["a"]
    np.testing.assert_array_equal(
        sample["mask"], Image.fromarray(contour_mask(TRIANGLE)).resize((159, 74), Image.NEAREST)
    )
    np.testing.assert_allclose(sample["mask_points"], (np.array(TRIANGLE) + 0.5) * [3, 2] - 0.5)


def test_each_sample_may_have_a_file_of_several_contours(tmp_path, build):
    save_images(tmp_path, ["a.png", "b.png"])
    square = [[44, 20], [50, 20], [50, 30], [44, 30]]
    store = build(
        {"a_c.json": [TRIANGLE, square], "b_c.json": [[point] for point in square]}, polygons="{key}_c.json"
    )
    np.testing.assert_array_equal(store["a"]["mask"], contour_mask(TRIANGLE) | contour_mask(square))
    np.testing.assert_array_equal(store["a"]["mask_points"], [*TRIANGLE, [np.nan] * 2, *square])
    np.testing.assert_array_equal(store["b"]["mask"], contour_mask(square))


def test_coco_polygons_equal_pycocotools(tmp_path, build):
    annotations = [{"image_id": i, **flat(points)} for i, points in enumerate(random_outlines(300))]
    names = [f"{i}.png" for i in range(300)]
    save_images(tmp_path, names)
    file = coco(annotations, names)
    store = build({"coco.json": file})
    for i, annotation in enumerate(file["annotations"]):
        np.testing.assert_array_equal(store[str(i)]["mask"], coco_mask([annotation], SIZE), str(i))
    assert "mask_points" not in store.fields


def test_coco_runs_classes_and_crowds(tmp_path, build):
    save_images(tmp_path, ["a.png", "b.png"])
    noise = np.random.default_rng(1).random(SIZE) < np.linspace(-0.5, 1.5, SIZE[1])
    packed = rle.encode(np.asfortranarray(noise.astype(np.uint8)))
    annotations = [
        {"category_id": 300, "segmentation": {"size": SIZE, "counts": packed["counts"].decode()}},
        {"category_id": 7.0, "image_id": 0.0, **flat(TRIANGLE)},
        {"category_id": 7, "iscrowd": 1, "segmentation": {"size": SIZE, "counts": [500, 60, 37 * 53 - 560]}},
    ]
    file = coco(annotations, ["a.png", "b.png", "gone.png"], {7: "cat", 300: "dog"})
    store = build({"coco.json": file})
    masks = store.fields["mask"]
    np.testing.assert_array_equal(masks[0], coco_mask(file["annotations"], SIZE))
    assert set(np.unique(masks[0])) == {0, 7, 255, 300}
    assert not masks[1].any()
    assert (masks.names[7], masks.names[300]) == ("cat", "dog")
    assert "gone.png" in build.summary
    assert 255 not in build({"coco.json": file}, "--ignore", "none")["a"]["mask"]


def test_coco_corpus_equals_pycocotools(tmp_path, build, corpus):
    text = (corpus / "coco" / "instances_val2017.json").read_text()
    file = json.loads(text)
    for image in file["images"]:
        save_images(tmp_path, [image["file_name"]], (image["height"], image["width"]))
    store = build({"coco.json": text}, images="{key}.jpg")
    for image in file["images"]:
        own = [annotation for annotation in file["annotations"] if annotation["image_id"] == image["id"]]
        expected = coco_mask(own, (image["height"], image["width"]))
        np.testing.assert_array_equal(store[image["file_name"].removesuffix(".jpg")]["mask"], expected)


def test_files_named_for_splits_match_only_those_and_other_splits_have_no_mask(tmp_path, build):
    save_images(tmp_path, [f"{split}2017/a.png" for split in ("train", "val", "test")])
    files = {"instances_train2017.json": coco([flat(TRIANGLE)]), "instances_val2017.json": coco([])}
    for polygons in ("instances_{split}.json", "instances_*.json"):
        store = build(files, images="{split}/{key}.png", polygons=polygons)
        assert store.split("train2017")[0]["mask"].any()
        assert not store.split("val2017")[0]["mask"].any()
        assert store.split("test2017")[0]["mask"] is None


def labelme(*shapes, image="old\\name.jpg"):
    shapes = [dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes]
    return {
        "version": "5.5.0",
        "shapes": shapes,
        "imagePath": image,
        "imageHeight": SIZE[0],
        "imageWidth": SIZE[1],
    }


def test_labelme_classes_are_numbered_across_files_and_later_shapes_win(tmp_path, build):
    save_images(tmp_path, ["a.png", "b.png", "test_1.png"])
    patch = np.random.default_rng(2).random((5, 7)) < 0.5
    Image.fromarray(patch).save(png := io.BytesIO(), "PNG")
    files = {
        "a.json": labelme(
            ("dog", "polygon", TRIANGLE),
            ("cat", "rectangle", [[20, 15], [10, 6]]),
            ("__ignore__", "rectangle", [[0, 0], [12, 7]]),
            ("_background_", "rectangle", [[18, 14], [19, 15]]),
        ),
        "other.json": labelme(
            ("ant", "mask", [[3, 4], [9, 8]], base64.b64encode(png.getvalue()).decode()), image="b.png"
        ),
    }
    store = build(files, polygons="{key}.json")
    assert list(store.fields["mask"].names) == ["", "ant", "cat", "dog"]
    expected = contour_mask(TRIANGLE) * 3
    expected[6:16, 10:21], expected[:8, :13], expected[14:16, 18:20] = 2, 255, 0
    np.testing.assert_array_equal(store["a"]["mask"], expected)
    np.testing.assert_array_equal(store["b"]["mask"], np.pad(patch, [(4, 28), (3, 43)]))
    assert not store["test_1"]["mask"].any()


@pytest.mark.parametrize(
    ("kind", "points", "draw"),
    [
        ("circle", [[25, 18], [25, 30]], lambda pen: pen.ellipse([13, 6, 37, 30], fill=1)),
        ("point", [[25, 18]], lambda pen: pen.ellipse([20, 13, 30, 23], fill=1)),
        (
            "linestrip",
            [[5, 8], [40, 12], [30, 30]],
            lambda pen: pen.line([5, 8, 40, 12, 30, 30], fill=1, width=10),
        ),
        ("polygon", TRIANGLE, lambda pen: pen.polygon([tuple(p) for p in TRIANGLE], fill=1, outline=1)),
    ],
)
def test_labelme_shapes_differ_from_pillow_only_on_the_outline(tmp_path, build, kind, points, draw):
    save_images(tmp_path, ["a.png"])
    mask = build({"a.json": labelme(("x", kind, points))})["a"]["mask"]
    draw(ImageDraw.Draw(picture := Image.new("L", SIZE[::-1])))
    around = np.lib.stride_tricks.sliding_window_view(np.pad(picture, 1, mode="edge"), (3, 3))
    assert (around.min((2, 3)) <= mask).all()
    assert (mask <= around.max((2, 3))).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": [[1, 2], [3', "not valid JSON"),
        ('{"a": [[1, 2]], "a": [[3, 4]]}', "annotated twice"),
        ({"a": [[1, 2, 3]]}, "lists of points"),
        ({"a": {"first": TRIANGLE}}, "frame number"),
        ({"a": {"1": TRIANGLE}}, "frames count from 0"),
        ({"a": [[1e300, 0], [0, 1], [1, 1]]}, "beyond the limit"),
        ({"z": TRIANGLE}, "no annotation names a sample"),
        (coco([flat(TRIANGLE)], size=SIZE[::-1]), "--exif"),
        (coco([{"bbox": [1, 2, 3, 4]}]), "only boxes"),
        (coco([{"segmentation": [[1, 2, 3, 4, 5]]}]), "odd number"),
        (coco([{"segmentation": {"size": SIZE, "counts": [5, 4_000_000_000]}}]), "runs cover"),
        (coco([{"segmentation": {"size": SIZE, "counts": "ooooooooooooooo"}}]), "run-length text"),
        (coco([{"image_id": 9, **flat(TRIANGLE)}]), "not among the images"),
        (coco([{"category_id": 255, **flat(TRIANGLE)}]), "--ignore 65535"),
        (labelme(("x", "cuboid", TRIANGLE), image="a.png"), "cuboid"),
    ],
)
def test_faults_are_refused_with_their_cause(tmp_path, build, content, cause):
    save_images(tmp_path, ["a.png"])
    message = build({"bad.json": content}, status=1)
    assert cause in message
    assert "bad.json" in message
