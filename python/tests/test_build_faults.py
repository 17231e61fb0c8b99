"""Bad input and bad usage: a clear message, and no damage."""

import os
import re
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from building import frames, labels, noise, picture, same, video


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def break_link(path):
    path.unlink()
    path.symlink_to("gone")


def claim_an_absurd_size(path):
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", 2**30, 2**30)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)


DAMAGE = {
    "truncated": truncate,
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("<html>404</html>"),
    "broken link": break_link,
    "absurd size": claim_an_absurd_size,
    "another size": lambda path: picture(path, (13, 16, 3)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_frame_stops_the_build_or_drops_its_sample_whole(build, damage):
    videos = {name: frames(f"data/{name}/{{}}.png", range(3)) for name in "abc"}
    DAMAGE[damage](Path("data/b/2.png"))
    message = build.refused("data")
    assert "data/b/2.png" in message and "--on-error skip" in message

    store = build(Path("data").resolve(), "--on-error", "skip")
    assert store.keys() == ["a", "c"]
    same(store["c"]["frames"], videos["c"])
    assert "skipped b: b/2.png" in build.said
    stored = build.path.read_bytes()
    assert b"b/2.png" in stored and os.getcwdb() not in stored


def test_frames_of_two_sizes_are_named_with_both_sizes(build):
    picture("d/v/1.png", (12, 16, 3)), picture("d/v/2.png", (12, 15, 3))
    assert re.search(r"v/2\.png.*12x15.*12x16.*--resize", build.refused("d"))


@pytest.mark.parametrize("options", [[], ["--resize", "8x8"]])
def test_an_image_and_a_mask_of_different_sizes_are_both_named(build, options):
    picture("i/a.png", (12, 16, 3)), labels("m/a.png", (12, 17))
    message = build.refused("--image", "i=i/{id}.png", "--mask", "m=m/{id}.png", *options)
    assert re.search(r"m/a\.png.*12x17.*i/a\.png.*12x16", message)


def test_a_video_that_planning_did_not_open_is_still_checked(build):
    for name in "abc":
        video(f"v/{name}.mkv", noise(2, 14 if name == "c" else 12, 16, 3))
        frames(f"m/{name}/{{}}.png", range(2), labels)
    Path("v/d.mkv").write_text("not a video")
    frames("m/d/{}.png", range(2), labels)
    options = ["--image", "v=v/{id}.mkv", "--mask", "m=m/{id}/*.png"]
    assert re.search(r"m/c/0\.png.*12x16.*v/c\.mkv.*14x16", build.refused(*options))
    assert build(*options, "--on-error", "skip").keys() == ["a", "b"]


def test_unpaired_files_of_either_field_are_reported(build):
    frames("i/{}.png", "abc"), frames("m/{}.png", "bcd", labels)
    options = ["--image", "i=i/{id}.png", "--mask", "m=m/{id}.png"]
    assert re.search(r"i/a\.png.*unpaired.*\n.*m/d\.png", build.refused(*options))
    assert build(*options, "--on-error", "skip").keys() == ["b", "c"]


def test_patterns_that_never_pair_show_what_they_captured(build):
    picture("i/a.png"), labels("m/a_gt.png")
    message = build.refused("--image", "i=i/{id}.png", "--mask", "m=m/{id}.png", "--on-error", "skip")
    assert '"a_gt"' in message and '"a"' in message
    assert "{name}" in build.refused("--image", "i=i/{id}.png", "--mask", "m=m/{name}_gt.png")


def test_a_split_that_two_fields_spell_differently_is_not_taken_for_two(build):
    frames("i/{}/a.png", ["train", "val"]), frames("m/{}/a.png", ["train", "validation"], labels)
    message = build.refused("--image", "i=i/{split}/{id}.png", "--mask", "m=m/{split}/{id}.png")
    assert '"validation/a"' in message and '"val/a"' in message


@pytest.mark.parametrize(
    "pattern", ["d/image/{id}.png", "d/images/{id}.jpg", "d/images/{a}/{b}.png", "d/images"]
)
def test_a_pattern_that_matches_nothing_shows_the_nearest_files(build, pattern):
    picture("d/images/cat.png")
    assert re.search(r"no file matches.*\n +d/images/cat\.png", build.refused("--image", f"x={pattern}"))


def test_an_empty_or_missing_folder_is_named(build):
    Path("empty/inner").mkdir(parents=True)
    assert "empty: there are no images" in build.refused("empty")
    assert "missing: No such file" in build.refused("missing")
    assert "--image NAME='d/{id}.png'" in build.refused("d/{id}.png")


def test_two_files_for_one_frame_are_refused(build):
    picture("d/v/1.png"), picture("d/v/1.jpg")
    assert re.search(r"1\.jpg.*1\.png", build.refused("d"))


def test_skipping_every_sample_is_a_failure(build):
    picture("d/v/1.png")
    for damage in ["truncated", "empty"]:
        DAMAGE[damage](Path("d/v/1.png"))
        assert re.search(r"no sample can be used.*1\.png", build.refused("d", "--on-error", "skip"))


def test_an_old_store_is_replaced_only_by_force_and_only_by_a_whole_one(build, cli):
    frames("d/v/{}.png", range(3))
    old = build.bytes("d")
    picture("d/v/3.png")
    again = ["build", "d", "-o", build.path]
    assert re.search(r"0\.reel already exists.*--force", cli(*again, status=1).stderr)
    truncate(Path("d/v/3.png"))
    cli(*again, "--force", status=1)
    assert build.path.read_bytes() == old
    picture("d/v/3.png")
    cli(*again, "--force")
    assert build.path.read_bytes() == build.bytes("d") != old


@pytest.mark.parametrize("target", ["d", "nowhere/out.reel"])
def test_a_target_that_cannot_be_a_file_is_refused_before_any_work(build, cli, target):
    picture("d/v/1.png")
    done = cli("build", "d", "-o", target, "--force", status=1)
    assert done.stdout == ""
    assert target.split("/")[0] in done.stderr


def test_a_store_larger_than_the_disk_is_refused_at_once(build):
    picture("d/v/0.png")
    for number in range(1, 4000):
        os.link("d/v/0.png", f"d/v/{number}.png")
    assert re.search(
        r"refused\.reel.* TB.*free", build.refused("d", "--resize", "60000x60000", "--dtype", "f32")
    )


@pytest.mark.parametrize(
    "options",
    [
        "",
        "d --resize 0",
        "d --resize 3x",
        "d --fit pad",
        "d --every 0",
        "d --threads 0",
        "d --dtype i64",
        "d --part 2/2",
        "d --on name",
        "d --ignore maybe",
        "d --mask frames={a}.png",
        "--image {a}.png",
        "--image key={a}.png",
        "--image x={a.png",
        "--image x=**/a.png",
    ],
)
def test_bad_usage_has_its_own_exit_status(build, options):
    assert build.refused(*options.split(), status=2).startswith("error: ")


def test_an_unknown_category_lists_the_columns(build):
    picture("d/v/1.png")
    assert re.search(r"--category colour.*video", build.refused("d", "--category", "colour"))


def test_a_closed_pipe_does_not_stop_a_build(build, cli):
    picture("d/v/1.png")
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([*cli.command, "build", "d", "-o", "out.reel"], stdout=writer, stderr=writer, check=True)
    os.close(writer)
    assert Path("out.reel").read_bytes() == build.bytes("d")
