"""What a column is taken for, and what is left to the user."""

import pytest


def table(**columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return "".join(";".join(map(str, row)) + "\n" for row in rows)


X = [index % 7 for index in range(60)]
Y = ["a", "b"] * 30


@pytest.mark.parametrize(("delimiter", "late"), [(",", "0.5"), (";", "0,5")])
def test_whole_numbers_that_turn_fractional_far_into_the_file(read, delimiter, late):
    rows = "x,count,class\n" + "3,1000000000000000,first\n" * 100_001
    found = read(rows.replace(",", delimiter) + delimiter.join([late, "1", "second"]))
    assert found.features["x"] == [3] * 100_001 + [0.5]


@pytest.mark.usefixtures("any_blocks")
class TestFeatures:
    @pytest.mark.parametrize("row", [0, 59])
    def test_a_stray_word_is_reported_and_either_flag_settles_it(self, read, refusal, row):
        cells = [*X[:row], "see note", *X[row + 1 :]]
        text = table(x=cells, y=Y)
        message = refusal(text)
        assert f"line {row + 2}, column 'x': 'see note' is not a number" in message
        assert "--missing 'see note'" in message
        assert "--categorical x" in message
        assert read(text, missing=("see note",)).features["x"] == [*X[:row], None, *X[row + 1 :]]
        assert read(text, categorical=("X",)).features["x"] == list(map(str, cells))

    def test_a_word_that_outnumbers_the_numbers_is_reported_too(self, refusal):
        assert "'unknown' is not a number" in refusal(table(x=["unknown"] * 50 + X[:10], y=Y))

    def test_a_category_may_have_a_value_that_is_a_number(self, read):
        cells = ["AA", "UA", "07"] * 20
        assert read(table(x=cells, y=Y)).features["x"] == cells

    @pytest.mark.parametrize(
        ("start", "late", "expected"),
        [
            ("", "red", [None, "red"]),
            ("", "2", [None, 2]),
            ("none", "red", ["none", "red"]),
            ("none", "2", [None, 2]),
        ],
    )
    def test_a_column_whose_values_come_late(self, read, start, late, expected):
        assert read(table(x=[start] * 59 + [late], y=Y)).features["x"] == [expected[0]] * 59 + [expected[1]]

    def test_a_number_that_stands_for_missing(self, read):
        text = table(x=["-999", "-999.0", "inf", "1"], y=Y[:4])
        assert read(text, missing=("-999", "inf")).features["x"] == [None, None, None, 1]


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_a_mark_that_could_group_thousands(read, refusal, cell, point, comma):
    text = table(x=[5, cell], y=Y[:2])
    assert f"line 3, column 'x': the mark in '{cell}'" in refusal(text)
    assert read(text, decimal="point").features["x"] == [5, point]
    assert read(text, decimal="comma").features["x"] == [5, comma]


def test_a_column_in_the_other_notation_is_no_category(refusal):
    assert "does not fit the decimal" in refusal(table(a=["1.5", "2.5"], b=["1,5", "1,5"], y=Y[:2]))


@pytest.mark.parametrize(
    "date",
    [
        *("2024-03-01", "2024-03-01T10:00:00Z", "2024-03-01 10:00:00.5+01:00", "1/3/2024", "01.03.24 9:30"),
        *("Mar 1, 2024", "01-Mar-24", "Friday, March 1, 2024", "1. März 2024", "9:30 PM", "2024-03"),
        *("20200101 00:00", "01.01.", "1/3 9:30", "20200101_0930"),
    ],
)
def test_a_date_is_left_out_unless_asked(read, date):
    text = table(when=[date] * 60, x=X, y=Y)
    assert read(text).features == {"x": X}
    assert read(text).notes.startswith("Left out: 'when' (dates or times).")
    assert read(text, categorical=("when",)).features["when"] == [date] * 60


@pytest.mark.parametrize("cell", ["30-39", "market 1", "May", "A-1"])
def test_what_only_resembles_a_date(read, cell):
    assert read(table(x=[cell] * 60, y=Y)).features["x"] == [cell] * 60


LEFT_OUT = {
    "order": ([f"A{row}" for row in range(60)], "an id"),
    "customer": ([f"{1037 + 37 * row}-QRST{chr(65 + row % 26)}" for row in range(60)], "an id"),
    "invoice": ([f"{'C' * (row % 5 < 2)}{536365 + row}" for row in range(60)], "an id"),
    "zip": ([f"'{10000 + row}" if row % 2 else f"{10000 + row}-0012" for row in range(60)], "an id"),
    "order_id": ([*range(59), "59b"], "an id"),
    "address": ([f"{row} {chr(65 + row % 26)} Road" for row in range(60)], "an id"),
    "ip": ([f"192.168.{80 + row // 2}.{100 + row}"[: 15 - row % 2] for row in range(60)], "an id"),
    "ref": ([f"{1000 + row}-A" for row in range(60)], "an id"),
    "mail": ([f"user.{row}@example.org" for row in range(60)], "an id"),
    "remark, if any": ([f"called {row % 40} times, no answer" for row in range(60)], "free text"),
    "closed": (["-"] * 50 + [f"2024-03-{day}" for day in range(10, 20)], "dates or times"),
}


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("name", LEFT_OUT)
def test_what_is_left_out(read, name):
    cells, reason = LEFT_OUT[name]
    found = read(table(**{name: cells}, x=X, y=Y))
    assert found.features == {"x": X}
    assert f"Left out: {name!r} ({reason})." in found.notes


def test_one_note_names_all_that_is_left_out_and_the_flag_that_keeps_it(read):
    columns = {name: list(map(str, cells)) for name, (cells, _) in LEFT_OUT.items()}
    text = table(**columns, x=X, y=Y)
    (note,) = read(text).notes.splitlines()
    assert all(repr(name) in note for name in columns)
    kept = note.partition("--categorical ")[2].split(",")
    assert read(text, categorical=kept).features == {**columns, "x": X}


def test_a_column_of_text_has_no_say_in_the_decimal_mark(read):
    text = table(ip=LEFT_OUT["ip"][0], x=["1.234"] * 60, y=Y).replace(";", "\t")
    assert read(text).features == {"x": [1.234] * 60}


def test_a_file_with_nothing_left_says_what_went(refusal):
    message = refusal(table(order=LEFT_OUT["order"][0], y=Y))
    assert "no feature beside the target, column 'y'. Left out: 'order'" in message


@pytest.mark.parametrize("form", ["DOT{}", "{}B"])
def test_codes_that_repeat_are_a_category_though_most_are_numbers(read, form):
    cells = [(form if row % 90 < 30 else "{}").format(7100 + row % 90) for row in range(600)]
    assert read(table(item=cells, y=Y * 10)).features == {"item": cells}


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("stray", ["about {}", "{}.3.2024"])
def test_many_different_words_among_amounts_are_no_id(refusal, stray):
    cells = [stray.format(row % 28 + 1) if row % 5 > 2 else row for row in range(60)]
    assert "is not a number, though the column holds numbers" in refusal(table(x=cells, z=X, y=Y))


@pytest.mark.usefixtures("any_blocks")
def test_every_fault_is_reported_in_one_go(refusal):
    text = table(a=["tbd", *X[:58], "-"], b=[*X[:59], "inf"], fee=[f"USD {n}.5" for n in range(60)], y=Y)
    faults = refusal(text.replace("\n0;", "\ncut;off\n0;", 1)).splitlines()
    assert len(faults) == 4
    for words in (
        "the row ends after 2",
        "--missing tbd,-",
        "'inf' is infinite",
        "'fee' holds numbers that carry",
    ):
        assert sum(words in fault for fault in faults) == 1


def test_the_faults_of_a_hopeless_file_are_cut_short(refusal):
    message = refusal(table(x=X * 9, z=X * 9, y=Y * 9) + "1;2\n" * 300)
    assert message.count("the row ends") == 10
    assert message.endswith("there may be more faults.")


def test_the_other_likely_targets_are_named_unless_the_target_is_sure(read):
    columns = {"amount": [row / 8 for row in range(60)], "day": X, "fraud": Y}
    note = "The target is 'plan', the last column. Other likely columns: 'fraud', 'day'."
    assert read(table(**columns, plan=Y)).notes.splitlines()[0] == f"{note} To choose, give --target fraud."
    assert "give --target Class" in read(table(**columns, Class=X, plan=Y)).notes
    assert "likely" not in read(table(**columns, plan=Y), target="plan").notes
    assert "likely" not in read(table(**columns, label=Y)).notes


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        ({"n": range(60)}, "--drop n"),
        ({"userId": X}, "--drop userId"),
        ({"shop_id": Y}, "'shop_id' (2 values)"),
        ({"date": [240301 + day for day in X]}, "--drop date"),
        ({"Zip": [94110, 10001] * 30}, "--categorical Zip"),
        ({"region": ["EMEA", "NA"] * 30}, "'NA' is read as missing. If it is a value, give --categorical"),
        ({"gap": [""] * 60}, "'gap' is empty"),
        ({"weight": [f"{value} kg" for value in X]}, "carry units"),
        ({"city": ["Oslo", "OSLO"] * 30}, "'Oslo', 'OSLO' look alike"),
        ({"fee": [f"USD {row % 25}" for row in range(60)]}, "Used as categories: 'fee' (25 values)"),
    ],
)
def test_a_doubtful_column_is_used_with_a_note(read, columns, note):
    found = read(table(**columns, x=X, y=Y))
    assert list(found.features) == [*columns, "x"]
    assert note in found.notes


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("cells", "labels", "note"),
    [
        (["1", "+1", "1.0", "-2"], [1, 1, 1, -2], ""),
        (["1,0", "2,0"], [1, 2], ""),
        (["9007199254740993", "0"], [9007199254740993, 0], ""),
        (["1", "2", "other"], ["1", "2", "other"], "but not 'other'"),
        (["1", "1.5"], ["1", "1.5"], ""),
        (["1", "", "?", "2"], [1, None, None, 2], "40 rows have no label (first at line 3)"),
        (["none", "soft"], ["none", "soft"], ""),
        (["UP", "up."], ["UP", "up."], "look alike"),
        (["01", "1"], ["01", "1"], "equal as numbers but are kept apart"),
        (["01", "02"], [1, 2], ""),
        (["1"], [1], ""),
    ],
)
def test_labels(read, cells, labels, note):
    found = read(table(x=[1] * len(cells) * 20, y=cells * 20))
    assert found.labels == labels * 20
    assert list(map(type, found.labels)) == list(map(type, labels * 20))
    assert note in found.notes if note else found.notes == ""


def test_na_can_be_a_class(read):
    assert read(table(x=X[:2], region=["EU", "NA"]), categorical=("region",)).labels == ["EU", "NA"]


@pytest.mark.parametrize(
    ("cells", "found"),
    [
        ([index % 30 + 0.5 for index in range(600)], "looks continuous: 30 different values"),
        ([index % 1500 for index in range(6000)], "looks continuous, or like an id"),
        ([f"A{index}" for index in range(60)], "looks continuous, or like an id"),
        (["2024-03-01", "2024-03-02"], "holds dates"),
    ],
    ids=["fractions", "whole numbers", "ids", "dates"],
)
def test_a_target_that_is_not_classes(read, refusal, cells, found):
    text = table(x=[1] * len(cells), price=cells)
    message = refusal(text)
    assert f"the target, column 'price', {found}" in message
    assert "--categorical price" in message
    assert len(set(read(text, categorical=("price",)).labels)) == len(set(cells))


def test_the_target_by_name_in_any_case_or_by_number(read):
    text = table(Outcome=Y, x=X)
    assert read(text, target=" OUTCOME").labels == read(text, target="1").labels == Y


def test_dropping_the_last_column_moves_the_target(read):
    found = read(table(x=X, y=Y, remark=["ok"] * 60), drop=("remark",))
    assert found.labels == Y
    assert "The target is 'y'" in found.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "z"}, "--target 'z' is not a column. The columns are 'ab', 'AB', 'gap', 'y'."),
        ({"target": "Ab"}, "could be any of 'ab', 'AB'"),
        ({"target": "gap"}, "column 'gap', is empty"),
        ({"drop": ("z",)}, "--drop 'z' is not a column"),
        ({"categorical": ("z",)}, "--categorical 'z' is not a column"),
        ({"target": "y", "drop": ("y",)}, "both --target and --drop"),
        ({"drop": ("ab", "AB", "gap")}, "no feature"),
        ({"drop": ("ab", "AB")}, "every feature is empty"),
        ({"delimiter": "ab"}, "--delimiter 'ab'"),
    ],
)
def test_options_that_do_not_fit(refusal, options, message):
    assert message in refusal(table(ab=X, AB=X, gap=[""] * 60, y=Y), **options)


def test_messages_carry_no_control_characters(refusal):
    assert refusal(table(**{"x\x1b[2J": [1, 2, "\x1b[31m"], "y": Y[:3]})).isprintable()


def test_a_refused_target_points_to_the_likely_one(refusal):
    assert "give --target label" in refusal(table(label=Y, x=[index + 0.5 for index in range(60)]))


def test_a_no_break_space_in_a_name_is_a_space(read):
    table = read("side,class\neast\u00a0side,no\u202fgo\neast side,no go\n")
    assert (table.features, table.labels) == ({"side": ["east side"] * 2}, ["no go"] * 2)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *(
            (cell, -15.4)
            for cell in (" $(15.40)", " $ (15.40) ", "($15.40)", "-$15.40", "15.40-", "\u201315.4")
        ),
        *((cell, -15.4) for cell in ("R$ -15,40", "(15,40 €)", '"=""-15.4"""', "'-15.4", "-\u20bd15.4")),
        (" $-   ", 0),
        ("16,35,000.5", 1635000.5),
        ("(5%)", -0.05),
    ],
)
def test_numbers_as_accounts_and_spreadsheets_write_them(read, cell, value):
    assert read(table(x=[cell, 3], y=Y[:2])).features["x"] == [value, 3]


@pytest.mark.parametrize("cell", ["--5", "-5-", "(5", "5)", "(-5)", "65+", "$5%", "$$5", "n5", "$", "-"])
def test_what_only_resembles_a_number(read, cell):
    assert read(table(x=[cell] * 60, y=Y)).features["x"] == [cell] * 60


@pytest.mark.parametrize("form", ["USD -{}.40", "{},5 kr", "~{}.5", "CHF{}.00"])
@pytest.mark.parametrize("distinct", [25, 60])
def test_amounts_in_an_unknown_form_are_no_category_unless_asked(read, refusal, form, distinct):
    text = table(fee=[form.format(row % distinct) for row in range(60)], y=Y)
    assert "column 'fee' holds numbers that carry units or other text" in refusal(text)
    assert read(text, categorical=("fee",)).notes == f"Used as categories: 'fee' ({distinct} values)."


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("cells", "noted"),
    [
        (["1.535"] * 59 + ["432"], True),
        (["1.535", "2.851"] * 30, True),
        (["1.535"] + ["432"] * 58 + ["2.5"], False),
        (["1.535", "432", "0.125"] * 20, False),
    ],
)
def test_a_point_that_may_group_thousands_is_noted(read, cells, noted):
    text = table(x=cells, y=Y).replace(";", "\t")
    assert ("--decimal comma" in read(text).notes) == noted
    assert read(text, decimal="point").notes == ""


@pytest.mark.usefixtures("any_blocks")
def test_a_class_of_the_last_row_alone_is_noted(read):
    text = table(x=[*X, 174], y=[*Y, "Total"])
    assert "'Total' occurs only in the last row, line 62" in read(text).notes
    assert read(text + "1;a\n").notes == read(text + "1;a\n", limit=61).notes == ""


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("name", ["Ship date", "order_date", "createdAt", "Lieferdatum", "ts"])
@pytest.mark.parametrize("first", [45352, 45352.375, 20240301, 1709283600, 1709283600000])
def test_a_date_written_as_a_number_is_left_out(read, name, first):
    found = read(table(**{name: [first + day for day in X]}, x=X, y=Y), decimal="point")
    assert found.features == {"x": X}
    assert f"Left out: {name!r} (dates or times, as numbers)" in found.notes


@pytest.mark.parametrize(
    ("name", "first"),
    [("salary", 45352), ("sales to date", 45352), ("paidToDate", 45352), ("updates", 45352), ("day", 1)],
)
def test_a_number_is_a_date_only_by_its_name_and_its_range(read, name, first):
    cells = [first + day for day in X]
    found = read(table(**{name: cells}, y=Y))
    assert (found.features, found.notes) == ({name: cells}, "")


def test_a_month_with_a_point_is_a_date_among_decimal_commas(read):
    found = read(table(month=["03.2024", "11.2024"] * 30, x=["0,5", "1,5", "2,5"] * 20, y=Y))
    assert found.features == {"x": [0.5, 1.5, 2.5] * 20}


def test_whole_pounds_and_dollars_are_not_ambiguous(read, refusal):
    assert read(table(pay=["£30,000", "($1,200)"], y=Y[:2])).features == {"pay": [30_000, -1200]}
    assert "could be a decimal mark" in refusal(table(fuel=["1,659 €", "R$ 5,499"], y=Y[:2]))
