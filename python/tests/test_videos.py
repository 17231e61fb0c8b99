"""Videos: every frame once, upright, with its frame rate."""

import numpy as np
import pytest
from decoding import RefusedError, assert_same, by_ffmpeg, by_pillow, decoded, ffmpeg, sample
from PIL import Image

import reelstore as rs

FRAMES = np.random.default_rng(1).integers(0, 256, (12, 18, 26, 3), np.uint8)


def encode(path, *options, frames=FRAMES, pixels="rgb24", rate=25):
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    source = ["-f", "rawvideo", "-pix_fmt", pixels, "-s", size, "-framerate", rate, "-i", "-"]
    ffmpeg(*source, *options, f"file:{path}", stdin=frames.tobytes())
    return path


@pytest.mark.parametrize("suffix", ["mp4", "avi", "ts", "mjpeg"])
def test_frames_match_ffmpeg(tmp_path, suffix):
    path = encode(tmp_path / f"a.{suffix}")
    assert_same(decoded(path), by_ffmpeg(path))


def test_a_variable_rate_neither_repeats_nor_drops_frames(tmp_path):
    path = encode(tmp_path / "a.mkv", "-vf", "setpts=N*N/25/TB", "-fps_mode", "passthrough", "-c:v", "ffv1")
    assert_same(decoded(path), FRAMES)
    assert_same(decoded(path, "--every", 5), FRAMES[::5])


def test_every_nth_frame_of_a_long_video_is_kept(tmp_path):
    counter = "color=s=16x16:d=9,format=gray,geq=N,scale=1024:1024:flags=neighbor"
    ffmpeg("-f", "lavfi", "-i", counter, "-c:v", "ffv1", tmp_path / "a.mkv")
    assert decoded(tmp_path / "a.mkv", "--every", 100)[:, 500, 500, 0].tolist() == [0, 100, 200]


def test_a_change_of_size_never_shifts_the_kept_frames(tmp_path):
    def counter(start, count, side):
        source = f"color=s=16x16,geq=N+{start}:128:128,scale={side}:{side}"
        return ffmpeg("-f", "lavfi", "-i", source, "-frames:v", count, "-q:v", 1, "-f", "mjpeg", "-")

    path = tmp_path / "a.mjpeg"
    path.write_bytes(counter(20, 3, 32) + counter(23, 9, 16))
    assert_same(decoded(path, "--every", 2), by_ffmpeg(path)[::2])
    path.write_bytes(counter(20, 3, 1024) + counter(23, 150, 16))
    ffmpeg("-i", path, "-c", "copy", tmp_path / "long.mkv")
    with pytest.raises(RefusedError, match="change their size"):
        decoded(tmp_path / "long.mkv", "--every", 2)


@pytest.mark.parametrize("rate", [(25, 1), (30000, 1001), (25, 3)])
def test_the_frame_rate_is_a_column(tmp_path, rate):
    path = encode(tmp_path / "a.mp4", rate="{}/{}".format(*rate))
    assert sample(path)["fps"] == pytest.approx(rate[0] / rate[1])


def test_rotation_is_honoured(tmp_path):
    path = encode(tmp_path / "a.mov", "-c:v", "png")
    unturned, clockwise = (
        np.array(matrix, ">i4").tobytes() for matrix in ([65536, 0, 0, 0, 65536], [0, 65536, 0, -65536, 0])
    )
    start, track = path.read_bytes().rsplit(b"tkhd", 1)
    path.write_bytes(start + b"tkhd" + track.replace(unturned, clockwise, 1))
    assert_same(decoded(path), np.rot90(FRAMES, -1, axes=(1, 2)))


def test_grey_videos_keep_one_channel_and_their_depth(tmp_path):
    grey = FRAMES[..., :1].copy()
    path = encode(tmp_path / "a.mkv", "-c:v", "ffv1", frames=grey, pixels="gray")
    assert_same(decoded(path), grey)
    assert_same(decoded(path, role="mask"), grey[..., 0])
    deep = FRAMES[..., :2].copy().view(np.uint16)
    assert_same(decoded(encode(tmp_path / "b.mkv", "-c:v", "ffv1", frames=deep, pixels="gray16le")), deep)


def test_names_are_never_options_or_protocols(cli, tmp_path, monkeypatch):
    names = ["-y", "pipe:0", "100%d sure"]
    for name in names:
        encode(tmp_path / f"{name}.mkv", "-c:v", "ffv1")
    monkeypatch.chdir(tmp_path)
    cli("build", "-o", "out.reel", "--image", "x={name}.mkv")
    for name in names:
        assert_same(rs.open("out.reel")[name]["x"], FRAMES)


def test_a_video_is_told_by_its_content(tmp_path):
    assert_same(decoded(encode(tmp_path / "a.mkv", "-c:v", "ffv1").rename(tmp_path / "a.dat")), FRAMES)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("mp4", []), ("mp4", ["-movflags", "faststart"]), ("mkv", []), ("avi", [])],
    ids=str,
)
def test_a_truncated_video_is_refused(tmp_path, suffix, options):
    path = encode(tmp_path / f"a.{suffix}", *options, frames=np.concatenate([FRAMES] * 10))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(RefusedError, match="is truncated"):
        decoded(path)


def test_without_ffmpeg_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RefusedError, match="apt-get install ffmpeg"):
        decoded(path)


GREY = FRAMES[..., :1].copy()
DEEP = np.random.default_rng(2).integers(0, 65536, (12, 18, 26, 4), np.uint16)
RGBA = DEEP.astype(np.uint8)
KINDS = {
    "colour": (FRAMES, "rgb24"),
    "turned": (np.rot90(FRAMES, axes=(1, 2)), "rgb24"),
    "grey": (GREY, "gray"),
    "deep": (FRAMES[..., :2].copy().view(np.uint16), "gray16le"),
    "deep colour": (DEEP[..., :3], "rgb48le"),
    "alpha": (RGBA, "rgba"),
}


def encode_kinds(*kinds):
    """Planning opens only the first two of so few videos."""
    for number, (frames, pixels) in enumerate(map(KINDS.get, kinds)):
        encode(f"{number}.mkv", "-c:v", "ffv1", frames=frames, pixels=pixels)
    return "--image", "x={id}.mkv"


@pytest.mark.parametrize(("usual", "odd"), [("grey", "colour"), ("colour", "grey"), ("colour", "turned")])
def test_a_video_unlike_the_first_ones_loses_nothing(build, usual, odd):
    frames = KINDS[odd][0]
    assert_same(build(*encode_kinds(usual, usual, odd))[2]["x"], np.repeat(frames, 3 // frames.shape[3], 3))


def test_a_deeper_video_than_the_first_ones_is_refused(build):
    message = build.refused(*encode_kinds("colour", "colour", "deep"))
    assert "2.mkv" in message and "--dtype" in message


@pytest.mark.parametrize(("odd", "remedy"), [("deep colour", "--dtype u16"), ("alpha", "--channels rgba")])
@pytest.mark.parametrize("place", [0, 2])
def test_a_video_that_loses_depth_or_alpha_is_named(build, odd, remedy, place):
    options = encode_kinds(*(odd if number == place else "colour" for number in range(3)))
    assert_same(build(*options)[place]["x"], by_ffmpeg(f"{place}.mkv"))
    assert build.said.count(remedy) == 1 and f"1 video: {place}.mkv; {remedy}" in build.said
    assert_same(build(*options, *remedy.split())[place]["x"], KINDS[odd][0])
    assert remedy not in build.said
    build(*options, "--dtype", "u8", "--channels", "rgb")
    assert remedy not in build.said


def test_ten_bit_colour_is_kept_on_request(tmp_path):
    path = encode(tmp_path / "a.mp4", "-pix_fmt", "yuv420p10le", frames=DEEP, pixels="rgba64le")
    deep = np.frombuffer(ffmpeg("-i", path, "-f", "rawvideo", "-pix_fmt", "rgb48le", "-"), np.uint16)
    assert_same(decoded(path), by_ffmpeg(path))
    assert_same(decoded(path, "--dtype", "u16"), deep.reshape(FRAMES.shape))
    assert np.allclose(decoded(path, "--dtype", "f32").ravel(), deep / 65535)


def test_depth_and_alpha_are_kept_together_or_apart(tmp_path):
    path = encode(tmp_path / "a.mkv", "-c:v", "ffv1", frames=DEEP, pixels="rgba64le")
    assert_same(decoded(path, "--dtype", "u16", "--channels", "rgba"), DEEP)
    assert_same(decoded(path, role="tensor"), DEEP)
    assert_same(decoded(path, "--dtype", "u16"), DEEP[..., :3])
    assert np.abs(decoded(path, "--channels", "rgba") - DEEP / 257).max() < 3


def test_the_alpha_of_a_webm_is_found(build):
    encode("a.webm", "-c:v", "libvpx-vp9", "-pix_fmt", "yuva420p", frames=RGBA, pixels="rgba")
    raw = ffmpeg("-c:v", "libvpx-vp9", "-i", "a.webm", "-f", "rawvideo", "-pix_fmt", "rgba", "-")
    expected = np.frombuffer(raw, np.uint8).reshape(RGBA.shape)
    assert expected[..., 3].min() < 128
    build("a.webm")
    assert "--channels rgba" in build.said
    assert_same(build("a.webm", "--channels", "rgba")[0]["frames"], expected)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("layout", ["gray", "gbrp"])
def test_masks_in_deep_videos_keep_their_values(tmp_path, layout, bits):
    values = DEEP[..., 0] >> (16 - bits)
    planes = np.stack([values] * (3 if layout == "gbrp" else 1), axis=1).tobytes()
    source = ["-f", "rawvideo", "-pix_fmt", f"{layout}{bits}le", "-s", "26x18", "-i", "-"]
    ffmpeg(*source, "-c:v", "ffv1", tmp_path / "a.mkv", stdin=planes)
    assert_same(decoded(tmp_path / "a.mkv", role="mask"), values)


def animated_png(path, frames):
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=40)
    return path


@pytest.mark.parametrize("mode", ["RGBA", "LA", "RGB", "L"])
def test_an_animated_png_keeps_its_channels(tmp_path, mode):
    path = animated_png(tmp_path / "a.png", [Image.fromarray(frame).convert(mode) for frame in RGBA])
    assert_same(decoded(path), by_pillow(path))


def test_the_shades_of_an_animated_palette_are_not_taken_for_labels(tmp_path):
    frames = [Image.fromarray(frame % 3) for frame in FRAMES[..., 0]]
    for frame in frames:
        frame.putpalette([0] * 3 + [100] * 3 + [200] * 3 + [255] * 3 * 253)
    path = animated_png(tmp_path / "a.png", frames)
    assert_same(decoded(path), by_pillow(path))
    with pytest.raises(RefusedError, match="palette indices"):
        decoded(path, role="mask")
