"""Tables joined to samples by `reelstore build --table`."""

import csv
import datetime
import json
import math

import numpy as np
import openpyxl
import pytest
from PIL import Image

import reelstore as rs

HEADER = ["file", "label", "count", "score", "code", "caption"]
ROWS = [
    ["b.png", "dog", -12, 0.25, "1001", 'runs, "fast"; far | wide'],
    ["a.png", "cat", 3, 1234.5, "0902", "sitzt schön"],
    ["c.png", "Cat 2", None, 7.0, "0007", None],
]


class Dataset:
    """A folder of tiny images, and tables beside it."""

    def __init__(self, root, command):
        self.root, self.command = root, command
        self.pattern = "{key}.png"

    def images(self, *names, pattern="{key}.png"):
        self.pattern = pattern
        for name in names:
            path = self.root / "data" / f"{name}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (2, 2)).save(path)

    def run(self, tables, options, status):
        args = [
            "build",
            "--image",
            f"image={self.root}/data/{self.pattern}",
            "-o",
            self.root / "out.reel",
            "--force",
        ]
        for name, text in tables.items():
            if text is not None:
                (self.root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
            args += ["--table", self.root / name]
        return self.command(*args, *options, status=status)

    def join(self, tables, *options):
        """The columns of the store, with categories by name."""
        self.summary = self.run(tables, options, 0).stdout
        self.store = rs.open(self.root / "out.reel")
        columns = {"key": list(self.store.keys())}
        for name, field in self.store.fields.items():
            if name not in ("key", "image"):
                values = [field[i] for i in range(len(self.store))]
                is_category = field.role == "category"
                columns[name] = [field.names[v] if is_category and v is not None else v for v in values]
        return columns

    def refusal(self, tables, *options):
        message = self.run(tables, options, 1).stderr
        assert not (self.root / "out.reel").exists()
        return message


@pytest.fixture
def data(tmp_path, command):
    return Dataset(tmp_path, command)


def write_delimited(path, rows, delimiter=",", encoding="utf-8", **options):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter, **options).writerows(rows)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
TITLED = [
    ["Labels of 2024"],
    ["Exported", "2024-05-06"],
    [],
    HEADER,
    ROWS[0],
    [],
    *ROWS[1:],
    ["Total", "", -9],
]
WRITERS = {
    "commas.csv": lambda path: write_delimited(path, [HEADER, *ROWS]),
    "semicolons.csv": lambda path: write_delimited(path, [HEADER, *ROWS], ";"),
    "bars.csv": lambda path: write_delimited(path, [HEADER, *ROWS], "|"),
    "tabs.txt": lambda path: write_delimited(path, [HEADER, *ROWS], "\t", "utf-16"),
    "excel.csv": lambda path: write_delimited(
        path, [HEADER, *ROWS], encoding="utf-8-sig", quoting=csv.QUOTE_ALL
    ),
    "titled.csv": lambda path: write_delimited(path, TITLED),
    "lines.jsonl": lambda path: path.write_text("".join(json.dumps(record) + "\n" for record in RECORDS)),
    "array.json": lambda path: path.write_text(json.dumps(RECORDS, indent=2)),
    "plain.xlsx": lambda path: write_workbook(path, labels=[HEADER, *ROWS]),
    "titled.xlsx": lambda path: write_workbook(path, readme=[["See the next sheet"]], labels=TITLED),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_typed_columns(data, name):
    data.images("a", "b", "c")
    WRITERS[name](data.root / name)
    columns = data.join({name: None})
    rows = sorted(ROWS)
    assert columns == {"key": ["a", "b", "c"], **{h: [row[i] for row in rows] for i, h in enumerate(HEADER)}}
    fields = data.store.fields
    assert [str(fields[name].dtype) for name in ("count", "score")] == ["int64", "float64"]
    assert list(fields["label"].names) == ["Cat 2", "cat", "dog"]


@pytest.mark.parametrize(
    ("names", "text", "expected"),
    [
        (["a", "b"], "a.png,1\nb.png,0\n", {"label": [1, 0]}),
        (["a", "b"], "gone.png,5\nb.png,0\na.png,1", {"label": [1, 0]}),
        (["a", "b"], "gone.png,cat\nb.png,dog\na.png,cat", {"label": ["cat", "dog"]}),
        (["v1", "v2"], "v1  120 7\r\nv2 80  3\r\n", {"column_2": [120, 80], "column_3": [7, 3]}),
        (["a", "b"], "id size\na 1\nb 2\n", {"id": ["a", "b"], "size": [1, 2]}),
        (["a", "b"], "a a cat, asleep\nb two dogs\n", {"label": ["a cat, asleep", "two dogs"]}),
        (["my cat", "pup"], "my cat.png 1\npup.png 0\n", {"label": [1, 0]}),
        (["my cat", "pup"], "my cat.png\npup.png\n", {}),
        (["a", "b"], "a,x|y\nb,z|w\n", {"label": ["x|y", "z|w"]}),
        (["a", "b"], "a;1,5\nb;2\n", {"label": [1.5, 2.0]}),
    ],
)
def test_lists_and_tables_without_a_header(data, names, text, expected):
    data.images(*names)
    assert data.join({"list.txt": text}) == {"key": names, **expected}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", ""], [1, -2, None]),
        (["1", "NA", "9007199254740993"], [1, None, 9007199254740993]),
        (["1", "2.5", "1e-3"], [1.0, 2.5, 0.001]),
        (["0", "-inf", "0.5"], [0.0, -math.inf, 0.5]),
        (["TRUE", "false", ""], [True, False, None]),
        (["0902", "1001", "7"], ["0902", "1001", "7"]),
        (["18446744073709551617", "1", "2"], ["18446744073709551617", "1", "2"]),
        (["1e999", "1", "2"], ["1e999", "1", "2"]),
        (["NA", "EU", "None"], ["NA", "EU", "None"]),
    ],
)
def test_a_column_gets_a_type_that_changes_no_value(data, cells, values):
    data.images("a", "b", "c")
    text = "key,x\n" + "".join(f"{key},{cell}\n" for key, cell in zip("abc", cells, strict=True))
    found = data.join({"t.csv": text})["x"]
    assert [(v, type(v)) for v in found] == [(v, type(v)) for v in values]


@pytest.mark.parametrize(
    ("cells", "values"),
    [(["4.500", "12"], ["4.500", "12"]), (["4.500", "0.25"], [4.5, 0.25]), (["1.5e3", "2"], [1500.0, 2.0])],
)
def test_a_point_among_semicolons_is_decimal_only_where_it_cannot_mark_thousands(data, cells, values):
    data.images("a", "b")
    assert data.join({"t.csv": "key;x\na;{}\nb;{}\n".format(*cells)})["x"] == values


@pytest.mark.parametrize("others", [[], ["a"]])
def test_accents_that_are_spelled_differently_are_named_as_a_cause(data, others):
    data.images("cafe\u0301", *others)
    text = "key,x\n" + "".join(f"{name},1\n" for name in ["caf\u00e9", *others])
    assert "NFD" in data.run({"t.csv": text}, [], 1).stderr


def test_a_long_table_is_joined_row_for_row(build):
    count = 40_000
    np.save("x.npy", np.zeros((count, 2)))
    with open("t.csv", "w") as file:
        file.write("id,value\n" + "".join(f"{row},{row}.5\n" for row in reversed(range(count))))
    values = build("--rows", "x=x.npy", "--table", "t.csv").fields["value"]
    assert [values[row] for row in range(count)] == [row + 0.5 for row in range(count)]


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("key,x\na,1\nb,2\nc,about 3\n", '"about 3" is not a plain number'),
        ('key,x\na,1\nb,2\nc,"1,234"\n', '"1,234" is not a plain number'),
        ("key;x\na;1\nb;2\nc;4.500\n", "is text, since the point of 4.500 may mark thousands"),
        ("key,label\na,Cat\nb,dog\nc,cat\n", 'both "Cat" and "cat"'),
        ("key,label\na,cafe\u0301\nb,tea\nc,caf\u00e9\n", "two classes"),
    ],
)
def test_doubtful_cells_are_named_with_their_line(data, text, remark):
    data.images("a", "b", "c")
    data.join({"t.csv": text})
    assert any(remark in line and "line 4" in line for line in data.summary.splitlines())


def test_json_keeps_its_own_types(data):
    data.images("a", "b")
    rows = [
        {"key": "a", "id": "12", "x": math.nan, "box": [1, 2], "s": "NaN "},
        {"key": "b", "id": "13", "x": 1, "s": ""},
    ]
    columns = data.join({"t.jsonl": "\n".join(map(json.dumps, rows))})
    np.testing.assert_array_equal(columns.pop("x"), [math.nan, 1.0])
    assert columns == {"key": ["a", "b"], "id": ["12", "13"], "box": ["[1,2]", None], "s": ["NaN ", ""]}


def test_workbook_numbers_name_padded_keys_and_dates_are_iso(data):
    data.images("0902", "1001")
    moments = [datetime.date(2024, 1, 2), datetime.datetime(2023, 12, 25, 13, 5, 9)]
    write_workbook(data.root / "t.xlsx", one=[["id", "seen"], [902, moments[0]], [1001, moments[1]]])
    assert data.join({"t.xlsx": None})["seen"] == [str(moment) for moment in moments]
    assert '"902" is "0902"' in data.summary


@pytest.mark.parametrize(
    "spelling",
    [
        "{}/1",
        "{}/1.png",
        "{}/1.jpg",
        "/old/root/{}/1.png",
        "C:\\data\\{}\\1.png",
        "./data/{}/1.png",
        "{}/1/*.png",
    ],
)
def test_rows_name_samples_with_any_folders_and_extension(data, spelling):
    data.images("cat/1", "dog/1", pattern="{kind}/{name}.png")
    text = f"path,x\n{spelling.format('dog')},2\n{spelling.format('cat')},1\n"
    assert data.join({"t.csv": text})["x"] == [1, 2]


def test_a_row_of_another_class_folder_is_not_taken(data):
    data.images("cat/1", "dog/2", pattern="{kind}/{name}.png")
    assert '"cat/1"' in data.refusal({"t.csv": "path,x\ndog/1.png,1\ndog/2.png,2\n"})


def test_names_with_dots_and_names_that_differ_in_case_stay_apart(data):
    data.images("1.2", "1.3", "Ab", "aB", "x.left", "x.right")
    text = "id,n\n1.3,1\n1.2,0\naB,3\nAb,2\nx.right,5\nx.left.png,4\n"
    assert data.join({"t.csv": text})["n"] == [0, 1, 2, 3, 4, 5]


def test_a_row_counter_does_not_beat_the_file_names(data):
    data.images("0", "1", "2")
    columns = data.join({"t.csv": ",file,label\n0,2.png,0\n1,0.png,1\n2,1.png,2\n"})
    assert columns["label"] == columns["column_1"] == [1, 2, 0]
    assert '"column_1"' in data.summary


def test_two_columns_that_name_different_samples_need_on(data):
    data.images("a", "b")
    table = {"t.csv": "anchor,other,x\na,b,1\nb,a,2\n"}
    assert '"anchor" and "other"' in data.refusal(table)
    assert "--on" in data.refusal({"t.csv": "one,other\na,p\nb,q\nr,a\ns,b\n"})
    assert '"anchor", "other", "x"' in data.refusal(table, "--on", "nope")
    assert data.join(table, "--on", "Other")["x"] == [2, 1]
    assert data.join(table, "--on", "1")["x"] == [1, 2]


def test_tables_named_for_splits_stack_and_match_only_their_split(data):
    data.images("train/1", "train/2", "val/1", "test/1", pattern="{split}/{key}.png")
    columns = data.join({"corpus.train.csv": "id|text\n1|a\n2|b\n", "corpus.dev.csv": "Text|ID\nc|1\nd|2\n"})
    assert columns["split"] == ["test", "train", "train", "val"]
    assert columns["text"] == [None, "a", "b", "c"]
    assert '1 surplus row without a sample: "2" (line 3)' in data.summary


def test_the_names_of_tables_split_a_flat_folder(data):
    data.images("a", "b", "c")
    columns = data.join({"trainLabels.csv": "key,label\na,x\nc,y\n", "testlist01.txt": "b.png\n"})
    assert columns == {"key": ["b", "a", "c"], "split": ["test", "train", "train"], "label": [None, "x", "y"]}


def test_sheets_named_for_splits_are_all_read(data):
    data.images("a", "b")
    write_workbook(
        data.root / "t.xlsx", Train=[["key", "x"], ["a", 1]], Test=[["key", "x"], ["b", 2]], notes=[["hi"]]
    )
    assert data.join({"t.xlsx": None}) == {"key": ["b", "a"], "split": ["test", "train"], "x": [2, 1]}
    assert '"notes" is not used' in data.summary


def test_a_split_column_outranks_folders_and_tells_shared_keys_apart(data):
    data.images("train/1", "train/2", "test/1", pattern="{split}/{key}.png")
    columns = data.join({"all.csv": "key,SPLIT,x\n1,TEST,0\n1,Train,1\n2,val,2\n"})
    assert columns == {"key": ["1", "1", "2"], "split": ["test", "train", "val"], "x": [0, 1, 2]}


def test_tables_with_other_columns_join_side_by_side(data):
    data.images("a", "b")
    columns = data.join({"x.csv": "key,x\na,1\nb,2\n", "y.csv": "key,y\nb,4\na,3\n"}, "--category", "Y")
    assert columns == {"key": ["a", "b"], "x": [1, 2], "y": ["3", "4"]}


def test_columns_whose_names_are_taken_are_kept_under_others(data):
    data.images("a", "b", pattern="{name}.png")
    columns = data.join({"t.csv": "image,name,key,x,x,,_index\na.png,Ann,k1,1,2,3,4\nb.png,Bob,k2,5,6,7,8\n"})
    renamed = {"image_2": "a.png", "name_2": "Ann", "key_2": "k1", "x_2": 2, "column_6": 3, "_index_2": 4}
    assert {name: values[0] for name, values in columns.items()} == {
        "key": "a",
        "name": "a",
        "x": 1,
        **renamed,
    }
    assert all(f'"{name}"' in data.summary for name in renamed)


def test_a_column_can_give_the_keys(data):
    data.images("a", "b")
    assert data.join({"t.csv": "file,id,x\na,p/9,1\nb,p/2,2\n"}, "--key", "id") == {
        "key": ["p/2", "p/9"],
        "x": [2, 1],
    }


def test_samples_without_a_row_can_be_skipped(data):
    data.images("a", "b", "c")
    table = {"t.csv": "key,x\na,1\nc,3\n"}
    assert 'no row for "b"' in data.refusal(table)
    assert data.join(table, "--on-error", "skip") == {"key": ["a", "c"], "x": [1, 3]}


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"t.csv": "key,x\na,1\nb,2\na.png,3\n"}, "line 2 and "),
        ({"t.csv": "key,x\na,1\nb,2\n", "u.csv": "key,x\nb,2\n"}, 'repeated: "b"'),
        ({"t.csv": "key,x,y\na,1,1\nb,2,2\n", "u.csv": "key,x\na,1\nb,3\n"}, "rename one of the columns"),
        ({"t.csv": "key,x\na,one, two\nb,2\n"}, "line 2 has 3 cells"),
        ({"t.csv": 'key,x\na,"one\nb,2\nc,3\n'}, "quote on line 2"),
        ({"t.csv": "key,x\nq,1\nr,2\n"}, 'the keys are "a", "b"'),
        ({"t.csv": "key,x\na,\xe9\nb,2\n".encode("latin-1")}, "UTF-8"),
        ({"t.csv": "\n"}, "empty"),
        ({"t.jsonl": '{"key": "a"}\n{"key": "b",}\n'}, "line 2"),
        ({"t.jsonl": '{"key": ' + "[" * 10_000}, "recursion limit"),
        ({"t.xlsx": b"PK\x03\x04 and no more"}, "damaged"),
        ({"absent.csv": None}, "No such file"),
    ],
)
def test_faults_are_refused_with_their_cause(data, tables, cause):
    data.images("a", "b")
    message = data.refusal(tables)
    assert cause in message
    assert list(tables)[-1] in message


def test_a_key_of_two_splits_needs_the_split(data):
    data.images("train/1", "test/1", pattern="{split}/{key}.png")
    assert "add a split column" in data.refusal({"labels.csv": "key,x\n1,5\n"})


def test_rows_of_an_array_take_the_rows_of_a_table_in_order(tmp_path, command):
    np.save(tmp_path / "x.npy", np.zeros((5, 3), np.float32))
    (tmp_path / "y.csv").write_text("label\n1\n0\n1\n4\n0\n")
    command(
        "build", "--rows", f"x={tmp_path}/x.npy", "--table", tmp_path / "y.csv", "-o", tmp_path / "out.reel"
    )
    labels = rs.open(tmp_path / "out.reel").fields["label"]
    assert [labels[i] for i in range(5)] == [1, 0, 1, 4, 0]


def test_a_few_samples_are_found_in_a_long_table(data):
    data.images("img_40001", "img_7")
    text = "n,file\n" + "".join(f"{n},img_{n}.jpg\n" for n in range(50_000))
    assert data.join({"t.csv": text})["n"] == [7, 40001]
    assert "49,998 surplus rows" in data.summary
