import csv
import gzip
import io
import random

import pytest
from helpers import whole

import keras_dataio as kd

CLEAN = "name,size,ok\nann,1.5,true\nbo,,false\ncy,-20.25,true\n"
ROWS = [
    {"name": "ann", "size": 1.5, "ok": True},
    {"name": "bo", "size": None, "ok": False},
    {"name": "cy", "size": -20.25, "ok": True},
]
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "empty trailing columns": CLEAN.replace("\n", ",,\n"),
    "title rows": "A report\nOf this year,,\n\n" + CLEAN,
    "gap marker": CLEAN.replace(",,", ",N/A,"),
    "NaN": CLEAN.replace(",,", ",NaN,"),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces before quotes": 'name, "size", "ok"\nann, "1.5", true\nbo, "", false\ncy, -20.25, true',
    "gzip": gzip.compress(CLEAN.encode()),
}


def column(path, **options):
    return kd.from_csv(path, **options).to_arrow()["a"].to_pylist()


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(write, form):
    assert kd.from_csv(write(FORMS[form])).to_arrow().to_pylist() == ROWS


@pytest.mark.parametrize("seed", range(60))
def test_cells_equal_those_that_were_written(write, seed):
    rng = random.Random(seed)
    pieces = ["a", "é", "漢", " ", ",", ";", "\t", '"', "\n", "\r\n", "|", "#", "'", "\\"]
    makers = [
        lambda: rng.randint(-(10**9), 10**9),
        lambda: rng.uniform(-1, 1) * 10 ** rng.randint(-8, 8),
        lambda: "x" + "".join(rng.choices(pieces, k=rng.randint(0, 6))) + "z",
    ]
    kinds = [makers[0], *rng.choices(makers, k=rng.randint(1, 5))]
    rows = [
        {f"c{i}": None if i and rng.random() < 0.1 else make() for i, make in enumerate(kinds)}
        for _ in range(rng.randint(2, 40))
    ]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.DictWriter(text, list(rows[0]), delimiter=rng.choice(",;\t|"), quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    assert kd.from_csv(write(text.getvalue())).to_arrow().to_pylist() == rows


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["00123", "7"], ["00123", "7"]),
        (["12345678901234567890", "7"], ["12345678901234567890", "7"]),
        (["9007199254740993", "7"], ["9007199254740993", "7"]),
        (["0x1F", "7"], ["0x1F", "7"]),
        (["0", "0.5", "1e3"], [0, 0.5, 1000]),
        (["7"] * 5000 + ["2.5"], [7] * 5000 + [2.5]),
        (["7"] * 5000 + ["007"], ["7"] * 5000 + ["007"]),
        (['"1,234.5"', "7"], [1234.5, 7]),
        (["\u22121.5", "(2.5)", "3.5-", "7"], [-1.5, -2.5, -3.5, 7]),
        (['"$1,200.50"', "($3)", "-$4", "$ 0.5", "NA"], [1200.5, -3, -4, 0.5, None]),
        (["7"] * 5000 + ["5 %"], [7] * 5000 + [5]),
        (["$5", "€5"], ["$5", "€5"]),
        (["01-", "1-2", "(3"], ["01-", "1-2", "(3"]),
        (["01-", "02-"], ["01-", "02-"]),
        (["male", "NA"], ["male", None]),
        (["US", "NA"], ["US", "NA"]),
        (["pool", "NA", ""], ["pool", "NA", None]),
        (["pool", "None"], ["pool", "None"]),
    ],
)
def test_a_columns_type_comes_from_all_its_rows(write, cells, expected):
    assert column(write("a,b\n" + "".join(f"{cell},x\n" for cell in cells))) == expected


def test_a_row_of_bare_separators_is_data_if_every_column_has_gaps(write):
    assert column(write("a,b\n1,\n,\n\n,x\n3,y\n,\n")) == [1, None, None, 3, None]
    assert column(write("a,b\n1,\n,\n3,y\n,\n")) == [1, 3]
    with pytest.raises(kd.DataError, match="line 6, column 'a': inf"):
        whole(kd.from_csv(write("a,b\n1,\n,\n\n,x\ninf,y\n")))


@pytest.mark.parametrize("missing", [-999, [-999], ["-999.0", "none"]])
def test_a_gap_that_is_a_number_matches_by_value(write, missing):
    path = write("a;b\n1,5;1\n-999,0;-999\n-999;3\n")
    found = kd.from_csv(path, missing=missing).to_arrow().to_pydict()
    assert found == {"a": [1.5, None, None], "b": [1, None, 3]}


def test_a_last_row_that_may_be_a_total_is_not_guessed(write):
    path = write("a,b\nx,1\ny,2\nTotal,3\n")
    with pytest.raises(kd.DataError, match=r"'Total'.*total_row="):
        kd.from_csv(path)
    assert column(path, total_row=False) == ["x", "y", "Total"]
    assert column(path, total_row=True) == ["x", "y"]
    assert column(write("a,b\nx,1\ny,2\n"), total_row=True) == ["x", "y"]
    assert column(write("a,b\nTotal,1\ny,2\nTotal,3\n")) == ["Total", "y", "Total"]


@pytest.mark.parametrize("header", ["a,b", '"a" , "b"'])
@pytest.mark.parametrize("row", ['"x, y",1', ' "x, y" ,1', '"x, y", "1" '])
def test_spaces_round_quotes_are_dropped(write, header, row):
    found = kd.from_csv(write(f'{header}\n"z\nz",2\n{row}\n')).to_arrow().to_pydict()
    assert found == {"a": ["z\nz", "x, y"], "b": [2, 1]}


def test_an_ambiguous_mark_names_the_option_that_settles_it(write):
    path = write("a;b\n1.234;x\n7;y\n")
    with pytest.raises(kd.DataError, match=r"'1\.234'.*decimal="):
        kd.from_csv(path)
    assert column(path, decimal=",") == [1234, 7]
    assert column(path, decimal=".") == [1.234, 7]
    assert column(write("a;b\n1.234;0,5\n7;1\n")) == [1234, 7]


@pytest.mark.parametrize(
    ("text", "options", "names", "rows"),
    [
        ("1,x\n2,y\n", {}, ["0", "1"], 2),
        ("u,x\nv,x\n", {}, ["0", "1"], 2),
        ("u,x\nv,y\n", {}, ["u", "x"], 1),
        ("u,x\nv,y\n", {"label": 1}, ["0", "1"], 2),
        ("u,x\nv,y\n", {"header": False}, ["0", "1"], 2),
        ("1,2\n3,4\n", {}, ["0", "1"], 2),
        ("1,2\n3,4\n", {"header": True}, ["1", "2"], 1),
        ("0,1,2\n0.5,0.25,7.5\n", {}, ["0", "1", "2"], 1),
        ("land,2019,2020\nPeru,1.5,2.5\n", {}, ["land", "2019", "2020"], 1),
        (",a\n0,5\n1,6\n", {}, ["Unnamed: 0", "a"], 2),
    ],
)
def test_header(write, text, options, names, rows):
    table = kd.from_csv(write(text), **options).to_arrow()
    assert (table.column_names, len(table)) == (names, rows)


def test_a_blank_line_in_a_single_column_is_a_gap(write):
    assert column(write("a\n1\n\n3\n\n")) == [1, None, 3]


def test_a_cell_may_be_larger_than_a_block(write):
    assert column(write("a,b\n" + "x" * 9_000_000 + ",1\ny,2\n")) == ["x" * 9_000_000, "y"]


def test_several_files_are_joined_by_column_name(write, tmp_path):
    write("b,a\ny,2.5\n", "part-10.csv")
    first = write("a,b\n1,x\n", "part-2.csv")
    assert column(tmp_path / "part-*.csv") == [1, 2.5]
    assert column([write("a,b\n7,x\n", "odd [1] é.csv"), str(first)]) == [7, 1]
    with pytest.raises(kd.DataError, match=r"other\.csv has the columns 'a', 'c'"):
        kd.from_csv([first, write("a,c\n1,x\n", "other.csv")])
    with pytest.raises(FileNotFoundError, match="nothing"):
        kd.from_csv(tmp_path / "nothing-*")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"x\ny",1\n\nz,2\nw,3,4\nv,5\n', "line 6: expected 2 cells"),
        ("a,b,c\n1,2,3\n4,5,6\n7\n", "line 4: expected 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is never closed"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "line 2: a quote is never closed"),
        ("a,b\n" + "1,x\n" * 30 + "\n1o,x\n", "line 33, column 'a': '1o' is not a number"),
        ("a,a\n1,2\n", "two columns 'a'"),
        ("a,b\nKöln,1\n".encode("cp1252"), "line 2: byte 0xf6.*encoding="),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding="),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        ("", "is empty"),
        ("a,b\n", "no rows"),
    ],
)
def test_bad_input_is_named(write, content, message):
    with pytest.raises(kd.DataError, match=f"data.csv.*{message}"):
        whole(kd.from_csv(write(content)))


def test_a_message_never_holds_control_characters(write):
    with pytest.raises(kd.DataError) as caught:
        kd.from_csv(write("a\x1b[2J,b\n1,2\n"), label="c")
    assert "\x1b" not in str(caught.value)


def test_ids_and_free_text_are_left_out_unless_asked_for(write):
    rows = "".join(f"{i},{i},T{i},a note about row {i},{i % 3}\n" for i in range(50))
    path = write("UserId,step,ticket,note,y\n" + rows)
    with pytest.warns(UserWarning, match="'UserId' .an id.*'ticket'.*'note' .free text"):
        assert list(kd.from_csv(path, label="y").codebook.fields) == ["step", "y"]
    asked = kd.from_csv(path, label="y", columns=["UserId", "ticket", "note"])
    assert list(whole(asked)[0]) == ["numeric", "categorical", "note"]
