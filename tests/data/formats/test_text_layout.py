"""A text table's separator, header and decimal mark are worked out from its rows."""

import pytest
from data_samples import (
    CLEAN,
    CLEAN_BODY,
    CLEAN_FRAME,
    EUROPEAN,
    PLOTS,
    PLOTS_ALIGNED,
    PLOTS_ARFF,
    PLOTS_CSV,
    PLOTS_TEXTS,
    assert_clean,
)

from ntk_vs_finite.errors import UserError

FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "spaces": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "margin": CLEAN.replace("\n", ",,\n"),
    "margin in the header only": "a,b,y,\n" + CLEAN_BODY,
    "margin in the rows only": "a,b,y\n" + CLEAN_BODY.replace("\n", ",\n"),
    "margin in one row": CLEAN.replace("-1\n", "-1,,\n"),
    "wrapped name": '"a\n(mm)",b,y\n' + CLEAN_BODY,
}
NOTED = {
    "empty rows": (CLEAN.replace("\n3,", "\n,,\n3,"), "1 row(s) of empty cells, from line 3"),
    "title": ("Plot 3, spring\n\n" + CLEAN, "line 3 is read as the header"),
    "padded title": ("Plot 3, May, 2020;;\n" + EUROPEAN, "line 2 is read as the header"),
    "numbers as names": ("0,1,y\n" + CLEAN_BODY, "line 1 is read as the header"),
    "index": (CLEAN_FRAME.set_axis([9, 2, 4, 0]).to_csv(), "an index, is left out"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(read_table, form):
    data = read_table(FORMS[form], target=("y",))
    assert_clean(data)
    assert (data.name, data.notes) == ("t.csv", ())


@pytest.mark.parametrize("form", NOTED)
def test_what_is_left_out_is_noted(read_table, form):
    text, note = NOTED[form]
    data = read_table(text)
    assert_clean(data)
    assert len(data.notes) == 1
    assert note in data.notes[0]


def test_a_mark_that_may_be_thousands_needs_a_setting(read_table):
    text = "a\ty\n1,234\t5\n12,500\t6\n"
    with pytest.raises(UserError, match=r"line 2.*'1,234'.*'decimal'.*'thousands'"):
        read_table(text)
    assert read_table(text, options={"decimal": ","}).train.x.tolist() == [[1.234], [12.5]]
    assert read_table(text, options={"thousands": ","}).train.x.tolist() == [[1234], [12500]]


@pytest.mark.parametrize(
    ("text", "file"),
    [
        (PLOTS_CSV.replace(",", ";").replace(".", ","), "t.csv"),
        (PLOTS_CSV.replace(",", "\t").replace("sand", "sand and grit"), "t.txt"),
        (PLOTS_CSV.replace(",", " "), "t.txt"),
        (PLOTS_ALIGNED.replace(".", ","), "t.txt"),
        (PLOTS_ALIGNED.replace("sand", '"sand and grit"'), "t.txt"),
        (PLOTS_ALIGNED.replace("    yes", "\tyes").replace("     no", "\tno"), "t.txt"),
        (PLOTS_CSV.replace(",", "\t").replace("sand\tyes", "sand\t\tyes"), "t.txt"),
        ("# " + PLOTS_CSV.replace(",", " "), "t.txt"),
        (PLOTS_ARFF.replace("sand", "'sand, 5%'").replace(",yes,", " , yes , "), "t.arff"),
        (PLOTS_ARFF.replace("\nsand", "\n% A remark.\nsand"), "t.arff"),
        (PLOTS_ARFF.replace(",yes,", "\tyes\t"), "t.arff"),
    ],
    ids=range(11),
)
def test_separators_and_quotes(assert_reads_as_csv, text, file):
    assert_reads_as_csv(text, file)


def test_a_table_of_words_with_no_header_keeps_its_first_row(read_file):
    text = PLOTS[["soil", "shaded"]].to_csv(index=False, header=False)
    with pytest.raises(UserError, match="has no header"):
        read_file(text, "t.data")
    data = read_file(text, "t.data", {"header": None})
    assert len(data.train) + len(data.test) == len(PLOTS)


@pytest.mark.parametrize("file", ["t.csv", "t.data"])
def test_a_title_above_rows_with_no_header(read_file, assert_reads_as_csv, file):
    text = "|Plots in spring\n" + PLOTS_TEXTS[file].partition("\n")[2]
    with pytest.raises(UserError, match="'header': None"):
        read_file(text, file)
    assert "above line 2" in assert_reads_as_csv(text, file, {"header": None}).notes[0]


@pytest.mark.parametrize(
    ("first", "message"), [("sand,no,,,", "line 1, column '4'"), ("sand,no,5", "line 1: the row")]
)
def test_a_first_row_that_lacks_cells_is_no_title(read_file, first, message):
    with pytest.raises(UserError, match=message):
        read_file(first + PLOTS_CSV[PLOTS_CSV.index("\n") :], "t.csv", {"header": None})


FAULTS = [
    ("a;y\n1.234;5\n2.500;6\n", {}, "line 2: the '.' in '1.234' may mark"),
    (
        "a,y\n" + CLEAN_BODY,
        {},
        "line 2: this row of data has 3 cells, but line 1 above it has only 2",
    ),
    (CLEAN_BODY, {}, "has no header: line 1.*'header': None"),
    ("1,NA,oak\n2,3,ash\n4,5,oak\n", {}, "has no header"),
    ("a,a ,y\n" + CLEAN_BODY, {}, "line 1: 2 columns are named 'a'"),
]


@pytest.mark.parametrize(("text", "keys", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_an_error_names_the_file_and_the_fault(read_table, text, keys, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(text, **keys)
