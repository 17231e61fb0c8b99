"""The commands on finished stores: info, verify, preview, export and merge."""

import json
import shlex

import numpy as np
import pytest
from PIL import Image

import reelstore as rs


def noise(shape, dtype=np.uint8, seed=0, high=256):
    return np.random.default_rng(seed).integers(0, high, shape).astype(dtype)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        Image.fromarray(array).save(path)


def samples(path):
    """Every sample by split and key, with categories by name."""
    store = rs.open(path)
    found = {}
    for i, key in enumerate(store.keys()):
        sample = {}
        for name, field in store.fields.items():
            value = field[i]
            sample[name] = field.names[value] if field.role == "category" and value is not None else value
            if isinstance(value, np.ndarray):
                sample[name] = (field.role, value.dtype, value.shape, value.tobytes())
        found[sample.get("split"), key] = {**sample, "key": key}
    return found


@pytest.fixture
def clips(tmp_path):
    """The options of a build of clips with masks, splits and a table."""
    rows = ["id,label,weight,note"]
    for number, name in enumerate(["dev/v1", "train/v1", "train/v2", "train/v3", "train/v10"]):
        for frame in range(2 + number):
            save(tmp_path / f"frames/{name}/{frame}.png", noise((70, 90, 3), seed=number * 10 + frame))
            save(tmp_path / f"masks/{name}/{frame}.png", noise((70, 90), seed=frame, high=3) ** 8 % 255)
        rows.append(f"{name},{['dog', 'cat', 'ant'][number % 3]},{number / 4 if number else ''},0{number}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return [
        *("--image", f"frames={tmp_path}/frames/{{split}}/{{video}}/*.png"),
        *("--mask", f"mask={tmp_path}/masks/{{split}}/{{video}}/*.png"),
        *("--table", tmp_path / "labels.csv", "--ignore", "255"),
    ]


@pytest.fixture
def store(tmp_path, command, clips):
    command("build", *clips, "-o", tmp_path / "clips.reel")
    return tmp_path / "clips.reel"


@pytest.fixture
def stills(tmp_path, command):
    """Builds a store of `{path: array}`, whose top folders are its fields."""

    def build(name, files, *options, pattern="{key}"):
        fields = {}
        for path, array in files.items():
            save(tmp_path / name / path, array)
            field = path.split("/")[0]
            role = next((role for role in ("mask", "tensor") if field.startswith(role)), "image")
            fields[field] = [f"--{role}", f"{field}={tmp_path}/{name}/{field}/{pattern}.*"]
        command(
            "build",
            *(word for pair in fields.values() for word in pair),
            *options,
            "-o",
            tmp_path / f"{name}.reel",
        )
        return tmp_path / f"{name}.reel"

    return build


def test_memmap_opens_fields_from_what_info_prints(command, store):
    info = json.loads(command("info", "--json", store).stdout)
    fields = {field["name"]: field for field in info["fields"]}
    opened = rs.open(store)
    assert (info["samples"], info["splits"]) == (5, {"dev": 1, "train": 4})
    assert fields["frames"]["shape"] == [None, 70, 90, 3]
    for name in ("frames", "mask", "label"):
        field = fields[name]
        mapped = np.memmap(store, field["dtype"], "r", field["offset"], tuple(field["array_shape"]))
        np.testing.assert_array_equal(
            mapped, np.concatenate([np.atleast_1d(opened[i][name]) for i in range(5)])
        )
    assert fields["weight"]["offset"] is None


def test_info_counts_classes_and_values_as_numpy_does(command, store):
    fields = {field["name"]: field for field in json.loads(command("info", "--json", store).stdout)["fields"]}
    frames, masks = (rs.open(store).fields[name].memmap() for name in ("frames", "mask"))
    np.testing.assert_allclose(fields["frames"]["mean"], frames.mean((0, 1, 2)) / 255)
    np.testing.assert_allclose(fields["frames"]["by_split"][0]["std"], frames[:2].std((0, 1, 2)) / 255)
    counts = list(zip(*np.unique(masks, return_counts=True), strict=True))
    assert [(value["value"], value["pixels"]) for value in fields["mask"]["values"]] == counts
    assert [(c["name"], c["by_split"]) for c in fields["label"]["classes"]] == [
        ("ant", [0, 1]),
        ("cat", [0, 2]),
        ("dog", [1, 1]),
    ]
    lines = [" ".join(line.split()) for line in command("info", store).stdout.splitlines()]
    assert "dog 2 2 1 1" in lines
    assert "frames image uint8 2-6 x 70 x 90 x 3 5 378.0 kB" in lines


def test_info_lists_skipped_inputs_and_lets_no_control_character_through(tmp_path, command):
    save(tmp_path / "data/red\x1b[31m\x9b/a.png", noise((4, 4)))
    (tmp_path / "data/red\x1b[31m\x9b/broken.png").write_text("no picture")
    command("build", tmp_path / "data", "--each", "image", "--on-error", "skip", "-o", tmp_path / "a.reel")
    text, as_json = (command("info", tmp_path / "a.reel", *flags).stdout for flags in ([], ["--json"]))
    assert "1 input skipped" in text
    assert "broken" in text
    assert not {"\x1b", "\x9b"} & set(text + as_json)
    assert json.loads(as_json)["skipped"][0]["input"] == "red\x1b[31m\x9b/broken"


def damage(command, store):
    """Flips a byte in the third sample's frames."""
    offset = json.loads(command("info", "--json", store).stdout)["fields"][0]["offset"]
    data = bytearray(store.read_bytes())
    data[offset + 6 * 70 * 90 * 3] ^= 1
    store.write_bytes(data)


def test_verify_names_the_damaged_sample(tmp_path, command, store):
    assert "ok" in command("verify", store).stdout
    (tmp_path / "good.reel").write_bytes(store.read_bytes())
    damage(command, store)
    done = command("verify", store, tmp_path / "labels.csv", tmp_path / "good.reel", status=1)
    assert '"v2"' in done.stderr
    assert '"v3"' not in done.stderr
    assert "2 of 3" in done.stderr
    assert "good.reel: ok" in done.stdout


@pytest.mark.parametrize(("name", "output"), [("merge", "m.reel"), ("export", "out"), ("preview", "s.png")])
def test_damage_is_not_copied(tmp_path, command, store, name, output):
    damage(command, store)
    assert '"v2"' in command(name, store, "-o", tmp_path / output, status=1).stderr
    assert not (tmp_path / output).is_file()
    assert not (tmp_path / output / "samples.jsonl").exists()


@pytest.fixture
def preview(tmp_path, command):
    def draw(store, *options):
        command("preview", store, "-o", tmp_path / "sheet.png", *options)
        return np.array(Image.open(tmp_path / "sheet.png"))

    return draw


MARGIN = 10


def test_preview_tints_masks_and_leaves_the_background(stills, preview):
    image, mask = noise((64, 64, 3)), np.zeros((64, 64), np.uint8)
    mask[8:24, 8:40], mask[40:56, 8:40] = 1, 2
    sheet = preview(stills("a", {"image/a.png": image, "mask/a.png": mask}), "--size", "64")
    shown = sheet[MARGIN : MARGIN + 64, MARGIN : MARGIN + 64].astype(int)
    np.testing.assert_array_equal(shown[mask == 0], image[mask == 0])
    rims = shown[8, 8], shown[40, 8]
    assert np.abs(rims[0] - rims[1]).max() > 100
    for rim, inside in zip(rims, (np.s_[9:23, 9:39], np.s_[41:55, 9:39]), strict=True):
        np.testing.assert_allclose(shown[inside], (image[inside] + rim) / 2, atol=1)


def test_preview_shows_a_clip_from_its_first_frame_to_its_last(stills, preview):
    clip = np.arange(9, dtype=np.uint8)[:, None, None, None] * np.full((32, 32, 3), 20, np.uint8)
    sheet = preview(stills("a", {"image/a.npy": clip}), "--size", "32", "--frames", "3")
    assert [sheet[MARGIN + 25, MARGIN + 34 * i + 16, 0] for i in range(3)] == [0, 80, 160]


def test_preview_of_a_large_tiled_image_equals_pillows_thumbnail(stills, preview):
    image = np.array(Image.fromarray(noise((9, 12, 3))).resize((2400, 1800)))
    sheet = preview(stills("a", {"image/a.npy": image}, "--tile", "on"))
    expected = Image.fromarray(image).resize((160, 120), Image.BILINEAR)
    np.testing.assert_allclose(sheet[MARGIN : MARGIN + 120, MARGIN : MARGIN + 160], expected, atol=2)


@pytest.mark.parametrize(
    ("field", "dtype", "channels"),
    [
        ("image", np.uint16, 1),
        ("image", np.int16, 2),
        ("image", np.float16, 3),
        ("image", np.float32, 4),
        ("mask", np.uint16, 1),
    ],
)
def test_preview_stretches_other_types_to_the_full_range(stills, preview, field, dtype, channels):
    ramp = np.arange(1024).reshape(32, 32, 1)
    sheet = preview(
        stills("a", {f"{field}/a.npy": (ramp + 100).astype(dtype).repeat(channels, 2)}), "--size", "32"
    )
    np.testing.assert_allclose(
        sheet[MARGIN : MARGIN + 32, MARGIN : MARGIN + 32], (ramp * 255 / 1023).repeat(3, 2), atol=1
    )


def test_preview_replaces_only_its_own_sheets(command, store, preview):
    assert preview(store).shape[0] > preview(store, "--split", "dev", "--key", "v1").shape[0]
    before = store.read_bytes()
    assert "--force" in command("preview", store, "-o", store, status=1).stderr
    assert store.read_bytes() == before


def rebuild(command, store, folder, notes=0):
    """Exports, and runs the command that is printed."""
    printed = command("export", store, "-o", folder).stdout
    assert printed.count("note:") == notes
    program, *args = shlex.split(printed.splitlines()[-1])
    assert program == "reelstore"
    command(*args)
    return folder / "rebuilt.reel"


def test_an_export_of_clips_builds_to_equal_samples(tmp_path, command, store):
    folder = tmp_path / "it's {a} $folder"
    assert samples(rebuild(command, store, folder)) == samples(store)
    np.testing.assert_array_equal(
        Image.open(folder / "frames/train/v2/000003.png"), Image.open(tmp_path / "frames/train/v2/3.png")
    )
    row = json.loads((folder / "samples.jsonl").read_text().splitlines()[0])
    assert (row["key"], row["label"], row["weight"], row["note"]) == ("v1", "dog", None, "00")
    assert "not empty" in command("export", store, "-o", folder, status=1).stderr


@pytest.mark.parametrize("tile", ["on", "off"])
def test_an_export_of_any_type_builds_to_equal_samples(tmp_path, command, stills, tile):
    kinds = {
        "grey16": ((70, 29, 1), np.uint16),
        "pair": ((70, 29, 2), np.uint8),
        "rgba16": ((70, 29, 4), np.uint16),
        "floats": ((70, 29, 3), np.float16),
        "bands": ((70, 29, 6), np.uint8),
        "mask16": ((70, 29), np.uint16),
        "mask32": ((70, 29), np.int32),
        "tensor": ((2, 0, 3), np.float64),
        "tensor_flags": ((5,), bool),
    }
    files = {
        f"{name}/{label}/a.npy": noise(shape, dtype, high=60_000)
        for name, (shape, dtype) in kinds.items()
        for label in "xy"
    }
    store = stills("a", files, "--tile", tile, pattern="{label}/{name}")
    assert samples(rebuild(command, store, tmp_path / "out", notes=1)) == samples(store)
    np.testing.assert_array_equal(np.load(tmp_path / "out/mask32/x_a.npy"), files["mask32/x/a.npy"])


def test_an_export_keeps_awkward_column_values(tmp_path, command, stills):
    rows = [
        {"key": "a", "x": float("nan"), "digits": "12", "text": "", "flag": True, "whole": 1.0, "kind": "10"},
        {
            "key": "b",
            "x": float("-inf"),
            "digits": "7",
            "text": " NaN\n",
            "flag": None,
            "whole": 2.0,
            "kind": "9",
        },
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {f"image/{key}.png": noise((3, 3)) for key in "ab"}
    store = stills("a", files, "--table", tmp_path / "t.jsonl", "--category", "kind")
    assert repr(samples(rebuild(command, store, tmp_path / "out"))) == repr(samples(store))
    exported = [json.loads(line) for line in (tmp_path / "out/samples.jsonl").read_text().splitlines()]
    assert repr(exported) == repr(rows)


def test_keys_neither_leave_the_folder_nor_collide(tmp_path, command, stills):
    keys = [
        "../../escape",
        "/abs",
        "..",
        ".hidden",
        "a/b",
        "a_b",
        "A_B",
        "x" * 300,
        "x" * 301,
        "a\nb",
        "-r",
        "7",
        "007",
        "f.png",
        "f",
    ]
    rows = [
        {"file": f"n{i}", "id": key, "split": "../up" if i % 2 else "train", "x": i}
        for i, key in enumerate(keys)
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {f"image/n{i}.png": noise((3, 3), seed=i) for i in range(len(keys))}
    store = stills("a", files, "--table", tmp_path / "t.jsonl", "--key", "id")
    before, folder = set(tmp_path.rglob("*")), tmp_path / "deep" / "er" / "out"
    assert samples(rebuild(command, store, folder)) == samples(store)
    assert all(folder in path.parents for path in set(tmp_path.rglob("*")) - before if path.is_file())
    assert len({path.name.lower() for path in (folder / "image").iterdir()}) == len(keys)


@pytest.mark.parametrize("options", [[], ["--tile", "on", "--dtype", "f16"]])
@pytest.mark.parametrize("count", [2, 7])
def test_merged_parts_are_the_bytes_of_one_build(tmp_path, command, clips, options, count):
    (tmp_path / "frames/train/v3/1.png").write_text("no picture")
    parts = [tmp_path / f"part{i}.reel" for i in range(count)]
    for i, part in enumerate(parts):
        command("build", *clips, *options, "--on-error", "skip", "--part", f"{i}/{count}", "-o", part)
    command("build", *clips, *options, "--on-error", "skip", "-o", tmp_path / "whole.reel")
    command("merge", *parts, "-o", tmp_path / "merged.reel")
    assert (tmp_path / "merged.reel").read_bytes() == (tmp_path / "whole.reel").read_bytes()


@pytest.mark.parametrize("tile", ["on", "off"])
def test_samples_larger_than_a_portion_are_copied_exactly(tmp_path, command, stills, tile):
    files = {
        "image/a.npy": noise((1500, 1100, 3)),
        "mask/a.npy": noise((1500, 1100), np.int32, high=4),
        "tensor/a.npy": noise((900, 700), float),
    }
    store = stills("a", files, "--tile", tile)
    command("merge", store, "-o", tmp_path / "copy.reel")
    assert (tmp_path / "copy.reel").read_bytes() == store.read_bytes()
    assert samples(rebuild(command, store, tmp_path / "out")) == samples(store)


def test_appending_reconciles_categories_by_name(tmp_path, command, stills):
    def build(name, weight, labels, *options):
        (tmp_path / "t.csv").write_text(
            "key,weight\n" + "".join(f"{label}/{name},{weight}\n" for label in labels)
        )
        files = {f"image/{label}/{name}.png": noise((len(name), 5), seed=i) for i, label in enumerate(labels)}
        return stills(name, files, "--table", tmp_path / "t.csv", *options, pattern="{label}/{name}")

    old, new = build("old", 2, ["cat", "dog"]), build("newer", 0.5, ["ant", "dog"], "--tile", "on")
    expected = samples(old) | samples(new)
    assert "--force" in command("merge", old, new, "-o", old, status=1).stderr
    assert "ids have changed" in command("merge", old, new, "-o", old, "--force").stdout
    assert list(samples(old).items()) == list(expected.items())
    assert list(rs.open(old).fields["label"].names) == ["ant", "cat", "dog"]


def test_stores_that_do_not_go_together_are_refused(tmp_path, command, stills):
    grey = noise((4, 4))
    first = stills("first", {"image/a.png": grey, "mask/a.png": grey})
    others = {
        'key "a"': first,
        "dtype": stills("deep", {"image/b.npy": grey.astype(np.uint16), "mask/b.png": grey}),
        "[4, 4, 3]": stills("rgb", {"image/b.png": noise((4, 4, 3)), "mask/b.png": grey}),
        "ignore": stills("ignoring", {"image/b.png": grey, "mask/b.png": grey}, "--ignore", "255"),
        "--allow-missing": stills("bare", {"image/b.png": grey}),
    }
    for cause, other in others.items():
        message = command("merge", first, other, "-o", tmp_path / "m.reel", status=1).stderr
        assert cause in message
        assert other.name in message
    assert not list(tmp_path.glob("m.reel*"))
    command("merge", first, tmp_path / "bare.reel", "-o", tmp_path / "m.reel", "--allow-missing")
    assert rs.open(tmp_path / "m.reel")["b"]["mask"] is None
