"""The specification is true and complete: its readers, its frozen files and its hexdump agree."""

import json
import re
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

SPEC = Path(__file__).parents[2] / "format-spec"
SAMPLES = SPEC / "samples" / "v1"
NAMES = sorted(path.stem for path in SAMPLES.glob("*.reel"))


def expected(name):
    return json.loads((SAMPLES / f"{name}.json").read_bytes())


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module", params=["c", "python", "javascript"])
def dump(request, tmp_path_factory):
    """Runs one language's reader on a file."""
    if request.param == "c":
        command = [tmp_path_factory.mktemp("c") / "dump"]
        strict = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
        subprocess.run([program("cc"), *strict, SPEC / "readers/dump.c", "-o", *command, "-lm"], check=True)
    elif request.param == "python":
        command = [sys.executable, SPEC / "readers/dump.py"]
    else:
        command = [program("node"), SPEC / "readers/dump.mjs"]
    return lambda path: subprocess.run([*command, path], capture_output=True, encoding="utf-8", timeout=60)


@pytest.mark.parametrize("name", NAMES)
def test_a_reader_finds_the_expected_contents(dump, name):
    result = dump(SAMPLES / f"{name}.reel")
    assert result.returncode == 0, result.stderr
    found, wanted = json.loads(result.stdout), expected(name)
    # A large float may be printed without a point, and is then parsed as an integer with other low digits.
    for field in found["fields"]:
        for sample in filter(None, field["samples"] if "f" in field["dtype"] else []):
            sample["elements"] = [v if isinstance(v, str) else float(v) for v in sample["elements"]]
    assert found == wanted


def changed(offset, new, resealed=False):
    """tiny.reel with other bytes at an offset, and optionally checksums that match them."""
    data = bytearray((SAMPLES / "tiny.reel").read_bytes())
    data[offset : offset + len(new)] = new
    if resealed:
        data[0x5000:] = b"".join(struct.pack("<I", zlib.crc32(data[p << 12 :][:4096])) for p in range(1, 5))
        data[12:16] = struct.pack("<I", zlib.crc32(data[:12] + bytes(4) + data[16:0x40D]))
    return bytes(data)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"\x89PNG\r\n\x1a\n" + bytes(300), "not a .reel file", id="another format"),
        pytest.param(changed(0, b"")[:-1], "truncated", id="truncated"),
        pytest.param(changed(8, b"\2", True), "newer", id="later version"),
        pytest.param(changed(23, b"\x80", True), "newer", id="required feature"),
        pytest.param(changed(0x401, b"x"), "header is damaged", id="damaged name"),
        pytest.param(changed(0x1003, b"x"), "damaged", id="damaged pixel"),
        pytest.param(changed(0x1017, b"\xff", True), "outside", id="offset far outside"),
    ],
)
def test_a_reader_refuses(dump, tmp_path, content, message):
    (tmp_path / "a.reel").write_bytes(content)
    result = dump(tmp_path / "a.reel")
    assert result.returncode == 1
    assert message in result.stderr.replace(str(tmp_path), "")
    assert len(result.stderr.splitlines()) == 1


def test_the_samples_cover_every_dtype_role_and_layout():
    text = (SPEC / "SPEC.md").read_text(encoding="utf-8")
    fields = [field for name in NAMES for field in expected(name)["fields"]]
    for member, heading in [("dtype", "Element types"), ("role", "Roles")]:
        rows = re.findall(r"^\| (`.*?) \|", text.split(f"### {heading}")[1].split("\n#")[0], re.MULTILINE)
        assert {field[member] for field in fields} == set(re.findall(r"`(\w+)`", " ".join(rows)))
    assert {0, 64} < {field["tile_edge"] for field in fields}


def test_the_program_that_made_the_samples_still_makes_them(tmp_path):
    subprocess.run([sys.executable, SPEC / "make_samples.py", tmp_path], check=True)
    made, frozen = (
        {path.name: path.read_bytes() for path in folder.iterdir()} for folder in (tmp_path, SAMPLES)
    )
    assert made == frozen


def test_the_annotated_hexdump_is_the_whole_of_its_file():
    listing = (SPEC / "SPEC.md").read_text(encoding="utf-8").split("```hexdump\n")[1].split("```")[0]
    shown = bytearray()
    for line in listing.splitlines():
        if line and not line.startswith("#"):
            offset, digits = line.split("|")[0].split(maxsplit=1)
            shown += bytes(int(offset, 16) - len(shown)) + bytes.fromhex(digits)
    assert shown == (SAMPLES / "tiny.reel").read_bytes()
