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
    "export details": "Exported,2020-01-02\nBy,Ann,\n\n" + CLEAN,
    "comments": "# sizes, in cm, of three, or so\n# more\n" + CLEAN,
    "group names": "Who,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": "```csv\n" + CLEAN + "```\n",
    "footer": CLEAN + "Source: a survey, 2020\n",
    "padded footer": CLEAN + ",,\nNotes,,\nAll sizes were rounded down,,\n,,\n",
    "row count": CLEAN + "(3 rows)\n",
    "separator after the header alone": CLEAN.replace("ok", "ok,"),
    "separator after the rows alone": CLEAN.replace("e\n", "e,\n"),
    "R's booleans": CLEAN.replace("true", "T").replace("false", "F"),
    "Python's gap": CLEAN.replace(",,", ",None,"),
    "MySQL's gap": CLEAN.replace(",,", ",\\N,"),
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
        (["None", "None"], ["None", "None"]),
        (["pool", "NULL", "null", "?", ""], ["pool", None, None, None, None]),
        (["pool", "NA", "n/a", ""], ["pool", None, None, None]),
        (["US", "NA", "n/a", ""], ["US", "NA", None, None]),
        (["Nan", "Bo"], [None, "Bo"]),
        (
            ["Yes", "NO", "yes", "Yes", "n", "NO", "NA"],
            ["Yes", "NO", "Yes", "Yes", "NO", "NO", None],
        ),
        (["Yes", "No", "None"], ["Yes", "No", "None"]),
        (["1", "..", "n.a.", "."], [1, None, None, None]),
        (["F", "F"], ["F", "F"]),
        (['"1,234"', "7"], [1234, 7]),
        (["+5", "1 234", "1'234"], [5, 1234, 1234]),
        (["5 kg", "2.5 kg"], [5, 2.5]),
        (["-5.2 °C", "(3)"], [-5.2, -3]),
        (["5 kg", "3 g"], ["5 kg", "3 g"]),
        (["3G", "4G"], ["3G", "4G"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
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
    with pytest.raises(kd.DataError, match=r"line 2, column 'a'.*'1\.234'.*decimal="):
        column(path)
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
        ('"a","b"\n"r1",5,6\n"r2",7,8\n', {}, ["Unnamed: 0", "a", "b"], 2),
        ("2020-01-01,u\n2020-01-02,v\n", {}, ["0", "1"], 2),
        ("land,1/22/20\nPeru,4\nChad,5\n", {}, ["land", "1/22/20"], 2),
        ("text,kind\na,u\nb,u\nc,v\nd,v\n", {"label": -1}, ["text", "kind"], 4),
        ('"a" "b"\n"1" "x y" 5\n"2" "z" 6\n', {"delimiter": " "}, ["Unnamed: 0", "a", "b"], 2),
        ("Report,\nk,v\n1,\n2,3\n", {}, ["k", "v"], 2),
        ("a,b\nx,\ny,\nSource: a survey\n", {}, ["a", "b"], 2),
        ("1,x,,\n2,y,,\n", {}, ["0", "1"], 2),
        ("Sales of 2020,,\n1,2,3\n4,5,6\n", {}, ["0", "1", "2"], 2),
        ("Sales of 2020\n1.5,2\n4.5,5\n", {}, ["0", "1"], 2),
        ("price\n1,5\n2,25\n", {}, ["price"], 2),
        ("0,A/5 1,7.25\n1,113,53.1\n0,373,8.05\n1,PC 1,71.3\n1,330,8.4\n", {}, ["0", "1", "2"], 5),
        (",0\n0,1.5\n1,2.5\n", {}, ["Unnamed: 0", "0"], 2),
        ("land,2000,2005\nA,1.5,2.5\n", {"label": -1}, ["land", "2000", "2005"], 1),
        ("2020,2019\n4512,7011\n3344,5120\n", {}, ["2020", "2019"], 2),
        ("900,902,904,k\n0.5,0.1,0.2,u\n", {}, ["900", "902", "904", "k"], 1),
        ("1,A|B,2.5\n2,C|D,3.5\n", {}, ["0", "1", "2"], 2),
        ("a,b,\nAl,x,unknown\nBo,y,1\n", {}, ["a", "b", "Unnamed: 2"], 2),
        ("Sales by region, 2020\n\nk,v\nx,1\n", {}, ["k", "v"], 1),
        ("Station,Oslo\nUnit,C\nday,t\n1,2\n", {"label": "t"}, ["day", "t"], 1),
        ("# a, b\nx,y\n1,2\n", {}, ["x", "y"], 1),
        ("My report,\nk,v\na,x\nb,y\n", {}, ["k", "v"], 2),
        ("a,b\n----,-\nx,1\n\n(1 rows affected)\n", {}, ["a", "b"], 1),
        (",a,b\n,x,1\n,y,2\n,Source: Eurostat,\n", {}, ["a", "b"], 2),
        ("a,b,c,d\nx,1,2,3\n____\nSource:,Eurostat,,\n1) provisional,,,\n", {}, list("abcd"), 1),
        ("a,b,c\nx,1,2\ny,3,4\nCollected at the Palmer Station,,\n", {}, list("abc"), 2),
        ("a,b\ngood film,\nNote: bad,\nquite a bad film indeed,\n", {}, ["a", "b"], 3),
        ("a,b\nRome,x\nOslo,z\nSanta Cruz de Tenerife,\n", {}, ["a", "b"], 3),
        ("a,b,c\nUp,1,2\nHeat,3,4\nMission: Impossible,,\n", {}, list("abc"), 3),
        ("Sales,\n,\nu,x\nv,y\n", {}, ["u", "x"], 1),
        ("ann,,\nbo,1,2\ncy,3,4\n", {}, ["0", "1", "2"], 3),
        ("a,b\n\nc,d\n1,2\n", {"title_rows": 2}, ["c", "d"], 1),
        ("a,,\nb,c,d\ne,f,g\n", {"title_rows": 0}, ["a", "Unnamed: 1", "Unnamed: 2"], 2),
        ("a,b,c\nbo,1,2\nAnn Lee,,\n", {}, ["a", "b", "c"], 2),
        ("a,b,c\nbo,1,2\nNote: x,,\n", {"footer_rows": 0}, ["a", "b", "c"], 2),
        ("a,b\nx,1\ny,2\n\nz\n", {"footer_rows": 2}, ["a", "b"], 1),
        ('a\tb\n"x" y\t1\n"z\t2\n', {"quotes": False}, ["a", "b"], 2),
    ],
)
def test_where_the_table_starts_and_ends(write, text, options, names, rows):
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
        ("a,b\n" + "$1,x\n" * 30 + "call,x\n", "line 32, column 'a': 'call' is not a number"),
        ("a;b\n" + "1,5;x\n" * 9 + "1.5;x\n", "line 11, column 'a': '1.5' is not a number"),
        ("a,b,c\r" + "x,2,3\r" * 9 + "y,2\r", "line 11: expected 3 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: expected 2 cells"),
        ('a,b\ngood,1\n"wow what a fine film,1\nfine,1\npoor,0\n', "line 3: a quote is never"),
        ('"Report\na,b,c\n1,2,3\n4,5,"6"\n7,8,9\n1,1,1\n', "line 1: a quote is never"),
        ('a,"b\n1,2\n', "line 1: a quote is never"),
        ("a,b,c\nAnn,3,X\nBob,4,Y\nMaria de la Cruz,4\n", "line 4: expected 3 cells"),
        ("a,b\ngood,1\nbad,0\nwell I really liked it, a lot,1\n", "line 4: expected 2 cells"),
        ("a,b\n" + "".join(f"{i}.5,x\n-,x\n" for i in range(30)), "line 3.*'-' is not a number"),
        ("a,b\n00.25,x\n14.50,x\n", "column 'a'.*may be codes.*kd.Numeric"),
        ("a\tb\n798\tx\n4.798\tx\n", "line 3, column 'a'.*decimal="),
        ('a,b\n52.520,"1,5"\n', "line 2, column 'a'.*decimal="),
        ("a,b\nx,1\ny,2\nTotal EU,3.1\n", "line 4.*total_row="),
        (b"PK\x03\x04\x14", "Excel"),
        ("a,a\n1,2\n", "two columns 'a'"),
        ("a,b\nKöln,1\n".encode("cp1252"), "line 2: byte 0xf6.*encoding="),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding="),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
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


@pytest.mark.parametrize("name", ["", "passengerid", "No.", "customer_number"])
def test_an_index_or_a_counter_is_no_input(write, name):
    rows = "".join(f"{i + 7},{i * i},{i % 3}\n" for i in range(50))
    with pytest.warns(UserWarning, match="left out") as caught:
        train, val = kd.from_csv(write(f"{name},amount_paid,y\n" + rows), label="y").split(0.2)
        assert list(val.codebook.fields) == list(train.codebook.fields) == ["amount_paid", "y"]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_total_is_also_known_by_its_sum(write):
    path = write("a,b,c\n" + "".join(f"x,{i},{i / 4}\n" for i in range(1, 9)) + "Europe,36,9\n,,\n")
    with pytest.raises(
        kd.DataError, match=r"line 10: the last row holds the sum of 'b'.*total_row"
    ):
        kd.from_csv(path)
    assert [len(column(path, total_row=drop)) for drop in (True, False)] == [8, 9]


def test_bad_rows_are_skipped_on_request_and_counted(write):
    good = [f"{i},x,{i % 2}\n" for i in range(40)]
    bad = ["1,x\n", "1,x,0,0\n", '1,"x"y,0\n', "1o,x,0\n", "1,x,\n"]
    lines = [line for i, row in enumerate(good) for line in (row, *bad[i : i + 1])]
    path = write("a,b,y\n" + "".join(lines) + "inf,x,0\n")
    with pytest.warns(UserWarning, match="skipped 5 bad rows of 46"):
        data = kd.from_csv(path, label="y", skip_bad_rows=True)
    assert data.to_arrow()["a"].to_pylist() == [*range(40), float("inf")]
    assert (data.skipped_rows, data.num_rows) == (5, 41)
    with pytest.raises(kd.DataError, match="line 47, column 'a': inf"):
        whole(data)
    with pytest.raises(kd.DataError, match="line 3: expected 3 cells"):
        kd.from_csv(path, like=data.select(slice(40)))


def test_a_column_that_is_not_used_may_hold_anything(write):
    path = write("a,b,c\n" + "1,01/02/2020,2\n" * 20 + "oops,01/02/2020,3\n")
    assert column(path, columns="c") == ["1"] * 20 + ["oops"]


def test_fields_override_the_inferred_types(write):
    path = write("a,b\n" + "1.1,x\n1.10,x\n" * 10)
    assert kd.from_csv(path, fields={"a": kd.Categorical()}).vocabulary("a")[1:] == ["1.1", "1.10"]
    path = write("a,b\n" + "007,x\n8,x\n")
    assert column(path, fields={"a": kd.Numeric()}) == [7, 8]
    path = write("a,y\n" + "1,1\n2,2\n" * 10 + "3,3+\n")
    assert kd.from_csv(path, label="y", fields={"y": kd.Label()}).class_names == ["1", "2", "3+"]


def test_a_label_spelled_like_a_gap_is_never_lost(write):
    assert kd.from_csv(write("a,y\n1,NA\n2,EU\n"), label="y").class_names == ["EU", "NA"]
    path = write("a,y\nNA,NA\n2,EMEA\n")
    with pytest.raises(kd.DataError, match=r"line 2, column 'y'.*skip_bad_rows.*missing="):
        whole(kd.from_csv(path, label="y"))
    data = kd.from_csv(path, label="y", missing={"y": []})
    assert data.to_arrow().to_pydict() == {"a": [None, 2], "y": ["NA", "EMEA"]}


@pytest.mark.parametrize("words", ["yes no", "Y N", "TRUE FALSE", "t f", "1 0"])
def test_every_spelling_of_booleans_gives_the_same_batches(write, words):
    def table(yes, no):
        return write(f"a,y\n{yes},{no}\n{no.title()},{yes.title()}\n,{no}\n")

    trained = [kd.from_csv(table(*pair), label="y") for pair in (("true", "false"), ("Yes", "No"))]
    for like in (None, *trained)[: 2 if words == "1 0" else 3]:
        x, y = whole(kd.from_csv(table(*words.split()), label="y", like=like))
        assert (x.tolist(), y.tolist()) == ([[1, 0], [0, 0], [0.5, 1]], [0, 1, 0])


def test_each_file_may_have_its_own_spelling(write):
    paths = [write("a;b\n1,5;1.234\n", "de.csv"), write('b,a\n"1,234",2.5\n', "en.csv")]
    assert kd.from_csv(paths).to_arrow().to_pydict() == {"a": [1.5, 2.5], "b": [1234, 1234]}


def test_training_settles_a_new_files_doubts_and_refuses_other_units(write):
    train = kd.from_csv(write("a;b\n1,5;3 kg\n2;4 kg\n"))
    assert whole(kd.from_csv(write("a;b\n1.234;5\n"), like=train)).tolist() == [[1234, 5]]
    one = kd.from_csv(write("1.500,5;0\n2;1\n"), label=1)
    for text, expected in (("1.500\n2\n", [1500, 2]), ("1,5\n2,25\n", [1.5, 2.25])):
        assert whole(kd.from_csv(write(text), like=one)).ravel().tolist() == expected
    with pytest.raises(kd.DataError, match="5% may be"):
        whole(kd.from_csv(write("a;b\n1%;5\n"), like=train))
    with pytest.raises(kd.DataError, match="in 'lb', but in training they were in 'kg'"):
        whole(kd.from_csv(write("a;b\n1;5 lb\n"), like=train))


def test_a_spacer_does_not_make_a_gap_a_category(write):
    assert column(write("a,b\ncat,1\nNA,2\n,\ndog,4\n")) == ["cat", None, "dog"]


def test_the_usual_gaps_stay_gaps_among_numbers_beside_those_listed(write):
    assert column(write("a,b\nNA,x\n-999,x\n2,x\n"), missing=-999) == [None, None, 2]
