"""CSV and TSV as people save them."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.usefixtures("any_blocks")

ROWS = ["1.5,1200,Zürich,UP", "-2.25,7,Oslo,DOWN", "0.125,,Oslo,UP", "4,35000,Zürich,DOWN"] * 5
HEADER = "temp,load,city,class"
BODY = "".join(f"{row}\n" for row in ROWS)
CLEAN = f"{HEADER}\n{BODY}"
FEATURES = {
    "temp": [1.5, -2.25, 0.125, 4] * 5,
    "load": [1200, 7, None, 35000] * 5,
    "city": ["Zürich", "Oslo", "Oslo", "Zürich"] * 5,
}
LABELS = ["UP", "DOWN"] * 10
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_cell(change, delimiter=","):
    return "".join(delimiter.join(map(change, line.split(","))) + "\n" for line in CLEAN.splitlines())


FORMS = {
    "clean": CLEAN,
    "no last newline": CLEAN.rstrip(),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": each_cell(lambda cell: (cell or "NA").rjust(9), ""),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas, grouped": EUROPEAN.replace("35000", "35.000").replace("1200", "1\u00a0200,00"),
    "decimal commas in quotes": each_cell(lambda cell: f'"{cell.replace(".", ",")}"'),
    "grouped": CLEAN.replace("35000", '"35,000"').replace("1200", '"$1,200.00"'),
    "signs": CLEAN.replace("-2.25", "(2.25)").replace("0.125", "12.5%").replace("1.5", "+15E-1"),
    "padded": each_cell(lambda cell: f"  {cell} "),
    "quoted": each_cell(lambda cell: f'"{cell}"'),
    "quoted and padded": each_cell(lambda cell: f' "{cell}"'),
    "title": f"Sales, first quarter\n\n{CLEAN}",
    "title from a spreadsheet": f"Report,,,\nExported,2024-05-01,by me,\n,,,\n{CLEAN}",
    "sep line": f"sep=;\n{EUROPEAN}",
    "comments": f"# a, b, c, d, e\n#\n{CLEAN}# the end\n",
    "header as a comment": f"# {CLEAN}",
    "blank rows": CLEAN.replace("DOWN\n", "DOWN\n\n,,,\n , \n"),
    "rows of empty quotes": CLEAN.replace("DOWN\n", 'DOWN\n"","","",""\n'),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "trailing commas on some rows": CLEAN.replace("UP\n", "UP,\n"),
    "trailing comma on the header": f"{HEADER},\n{BODY}",
    "joined files": CLEAN.replace("4,35000", f"\ufeff{HEADER}\n4,35000").replace("-2.25", f"{HEADER}\n-2.25"),
    "lines that end in a semicolon": CLEAN.replace("\n", ";\n"),
    "lines that end in semicolons": "Sales;;\n" + CLEAN.replace("\n", ";;\n"),
    "semicolons, also at the end": EUROPEAN.replace("\n", ";\n"),
    "row index": "".join(f"{index or ''},{row}\n" for index, row in enumerate([HEADER, *ROWS])),
    "R's write.table": '"temp" "load" "city" "class"\n'
    + "".join(f'"r{n}" {row.replace(",,", ",NA,").replace(",", " ")}\n' for n, row in enumerate(ROWS)),
    "numbered rows, header one short": f"{HEADER}\n"
    + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS, 1)),
    "full-width digits": CLEAN.replace("-2.25", "\uff0d\uff12\uff0e\uff12\uff15"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 3),
    **{f"missing as {word}": CLEAN.replace(",,", f",{word},") for word in ("?", "NA", "nan", "None", "#N/A")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form):
    table = read(FORMS[form])
    assert (table.features, table.labels) == (FEATURES, LABELS)


def test_the_notes_list_the_categories_and_each_decision(read):
    assert read(CLEAN).notes == "Used as categories: 'city' (2 values)."
    assert "starts at line 3" in read(FORMS["title"]).notes
    assert "decimal comma" in read(EUROPEAN).notes
    assert "row index" in read(FORMS["row index"]).notes


@pytest.mark.parametrize(
    "text", [BODY, f"My title\n{BODY}", BODY.replace("\n", ",\n"), EUROPEAN.partition("\n")[2]]
)
def test_no_header(read, text):
    table = read(text)
    assert table.features == dict(zip(("c1", "c2", "c3"), FEATURES.values(), strict=True))
    assert table.labels == LABELS
    assert "c1 to c4" in table.notes


def test_generated_names_and_numbers_choose_columns(read):
    table = read(BODY, target="c3", drop=("1", "C4"))
    assert (table.features, table.labels) == ({"c2": FEATURES["load"]}, FEATURES["city"])


def test_a_table_of_words_only(read):
    body = "sunny,hot,no\nrain,mild,yes\nsunny,mild,no\nrain,hot,yes\n"
    assert read(body).labels == read("sky,heat,play\n" + body).labels == ["no", "yes", "no", "yes"]


def test_a_list_in_a_cell_is_not_the_delimiter(read):
    assert read("1,a|b,x\n2,a|c,y\n3,a|b,x\n").features == {"c1": [1, 2, 3], "c2": ["a|b", "a|c", "a|b"]}


@pytest.mark.parametrize("top", ["id,2019,2020,group", "400,410,420,species", "0,1,2,3"])
def test_a_doubtful_header_is_the_users_to_settle(read, refusal, top):
    text = f"{top}\n" + "5,6,7,a\n8,9,1,b\n" * 6
    assert "line 1 could be the columns' names or a row of data" in refusal(text)
    assert read(text, header="yes").labels == ["a", "b"] * 6


def test_a_first_row_that_only_starts_like_a_count_is_data(read):
    assert read("0,1,2,a\n5,6,7,b\n8,9,1,a\n").labels == ["a", "b", "a"]


def test_rows_that_equal_a_header_of_numbers_are_kept(read):
    assert read("0,1,2\n0,1,2\n5,6,7\n", header="yes").labels == [2, 7]


def test_flags_overrule_what_is_detected(read):
    table = read("a,b\n1,2\nx:y\n1.5:7\n", skip_lines=2, delimiter=":", header="yes")
    assert (table.features, table.labels) == ({"x": [1.5]}, [7])


def test_repeated_names_are_told_apart(read):
    table = read("x,x,class\n1,2,a\n3,4,b\n")
    assert table.features == {"x": [1, 3], "x_2": [2, 4]}
    assert "'x_2'" in table.notes


def test_other_encodings_are_named_and_not_guessed(read, refusal):
    assert "line 2 is not utf-8 text" in refusal(CLEAN.encode("cp1252"))
    assert "--charset" in refusal(CLEAN.encode("utf-16"))
    assert "not a text encoding" in refusal(CLEAN, charset="zlib")
    for charset in ("cp1252", "utf-16"):
        assert read(CLEAN.encode(charset), charset=charset).features == FEATURES


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2", "line 25, column 'city': the row ends after 2 of 4 cells"),
        ("#1,2", "line 25, column 'city': the row ends"),
        ("1,2,Oslo,Norway,UP", "line 25, column 5: 'UP' lies past"),
        ('1,2,"Oslo,UP', "line 25: a quote is opened and not closed"),
        ('1,2,"Oslo,UP\n1,2,"Oslo,UP', "line 25: a quote is opened and not closed"),
        ("Source: our shop", "If the line is a footer"),
        ("Source: our shop,,,", "If the line is a footer or a second header, remove it."),
        ("load,temp,city,class", "line 25 is a second header"),
        ("Load,Temp,town,class", "or a second header"),
        ("1,lots,Oslo,UP", "line 25, column 'load': 'lots' is not a number"),
        ("-inf,2,Oslo,UP", "line 25, column 'temp': '-inf' is infinite"),
        ("1e999,2,Oslo,UP", "line 25, column 'temp': '1e999' is infinite"),
        ('"1,5",2,Oslo,UP', "line 25, column 'temp': '1,5' does not fit the decimal point"),
    ],
)
def test_a_broken_row_is_named_unless_the_limit_comes_first(read, refusal, row, message):
    text = f'{CLEAN}\n1,2,"New\nYork",UP\n{row}\n{BODY}'
    assert message in refusal(text)
    assert read(text, limit=21).features["city"][-1] == "New\nYork"


def test_a_broken_first_row_is_not_taken_for_a_title(refusal):
    assert "line 1, column 'c3'" in refusal(f"1,2\n{BODY}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("\n\n", "no rows"),
        (HEADER, "no rows"),
        ("x\n1\n2\n", "only one column"),
        ("1," * 20_001 + "1\n", "limit of 20,000"),
        (CLEAN + "1" * 7_000_000, "line 22 is longer than the limit"),
        (CLEAN + "1" * 4_200_000 + "\n" + BODY, "line 22 is longer than the limit"),
    ],
    ids=range(7),
)
def test_what_is_no_table(refusal, text, message):
    assert message in refusal(text)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text("ab ,;\t\"'\n#é", max_size=4).map("<{}>".format),
            st.integers(-3, 3),
        ),
        min_size=1,
        max_size=19,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_pythons_writer_saves_comes_back(read, rows, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("x", "word", "y"), *rows])
    table = read(text.getvalue(), decimal="point")
    assert list(zip(table.features["x"], table.features["word"], table.labels, strict=True)) == rows


def test_a_cell_of_several_lines_may_hold_as_many_commas_as_a_row(read):
    address = "1 Main St, Flat 4\nOslo, Norway"
    assert read(f'x,address,y\n1,"{address}",a\n2,5" pipe,b\n').features["address"] == [address, '5" pipe']


def test_a_quoted_cell_may_be_longer_than_the_csv_module_allows(read):
    text = f'{CLEAN}1,2,"{"x" * (csv.field_size_limit() + 1)}",UP\n'
    assert read(text, drop=("city",)).labels == [*LABELS, "UP"]


def test_a_file_cut_inside_a_quote(refusal):
    assert "line 22: a quote is opened" in refusal(f'{CLEAN}1,2,Oslo,"DO')


def test_a_title_as_wide_as_the_table(read, refusal):
    title = "Sales, north, May, 2024\n"
    assert "lines 1 and 2 both look like the columns' names" in refusal(title + CLEAN)
    assert read(title + CLEAN, skip_lines=1).features == read(f"{title}\n{CLEAN}").features == FEATURES


def test_a_delimiter_that_splits_nothing(refusal):
    assert "--delimiter ';' does not split its lines" in refusal(CLEAN, delimiter=";")


@pytest.mark.parametrize("name", ["order", "#"])
def test_order_numbers_are_no_comments(read, name):
    text = f"{name},{HEADER}\n" + "".join(f"#{1001 + n},{row}\n" for n, row in enumerate(ROWS))
    table = read(text)
    assert (table.features, table.labels) == (FEATURES, LABELS)


def test_semicolons_at_the_end_may_be_empty_cells(read):
    text = "y;x;note;\n" + "a;1,5;;\nb;2,5;ok;\n" * 9
    assert read(text, target="y").features == {"x": [1.5, 2.5] * 9, "note": [None, "ok"] * 9}


def test_an_unnamed_column_of_amounts_is_no_index(read):
    table = read(",x,y\n1535.46,1,a\n432.48,2,b\n")
    assert table.features == {"c1": [1535.46, 432.48], "x": [1, 2]}
    assert "--drop c1" in table.notes


def test_unquoted_decimal_commas_make_no_index(refusal):
    assert "lies past" in refusal("x,class\n15,46,a\n28,39,b\n4,48,a\n")
