"""Workbooks and Avro files, as their usual writers save them."""

import datetime
import decimal
import gzip
import io
import uuid

import fastavro
import pytest
import xlsxwriter

from tests.sources.test_opening import zipped

DAY = datetime.datetime(2024, 3, 1, 9, 30)
TABLE = [
    ["placed", "amount", "items", "city", "gift", "status"],
    *[[DAY, 1.535, 432, "Oslo", True, "paid"], [DAY.date(), -2.125, None, 'A, "B"', False, "late"]] * 3,
]
FEATURES = {
    "amount": [1.535, -2.125] * 3,
    "items": [432, None] * 3,
    "city": ["Oslo", 'A, "B"'] * 3,
    "gift": ["true", "false"] * 3,
}


def workbook(start=(0, 0), edit=lambda sheet: None, macros=False, **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "d/m/yy", "in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, start[0]):
                sheet.write_row(number, start[1], row)
        edit(sheet)
        if macros:
            book.add_vba_project(io.BytesIO(b"\xd0\xcf\x11\xe0" + bytes(600)), is_stream=True)
    return file.getvalue()


WORKBOOKS = {
    "clean": workbook(orders=TABLE),
    "xlsm": workbook(macros=True, orders=TABLE),
    "gzip": gzip.compress(workbook(orders=TABLE)),
    "away from the corner": workbook((3, 2), orders=TABLE),
    "merged title": workbook((2, 0), lambda sheet: sheet.merge_range("A1:F1", "Orders, 2024"), orders=TABLE),
    "title to the left": workbook((2, 1), lambda sheet: sheet.write("A1", "Orders"), orders=TABLE),
    "blank rows": workbook(orders=[*TABLE[:3], [], [], *TABLE[3:]]),
    "a formula": workbook(edit=lambda sheet: sheet.write_formula("C2", "=431+1", None, 432), orders=TABLE),
    "#N/A": workbook(edit=lambda sheet: sheet.write_formula("C3", "=NA()", None, "#N/A"), orders=TABLE),
    "a number as text": workbook(edit=lambda sheet: sheet.write_string("C2", " 432"), orders=TABLE),
    "a cover sheet": workbook(about=[["Exported by", "me"]], orders=TABLE, blank=[]),
    "a hidden sheet": workbook(edit=lambda sheet: sheet.hide(), orders=TABLE, old=TABLE * 2),
}


@pytest.mark.parametrize("form", WORKBOOKS)
def test_every_workbook_gives_the_clean_table(read, form):
    table = read(WORKBOOKS[form], "download")
    assert (table.features, table.labels) == (FEATURES, ["paid", "late"] * 3)
    assert "Left out: 'placed' (dates or times)" in table.notes
    assert "--decimal" not in table.notes


def test_the_largest_sheet_is_read_unless_one_is_named(read, refusal):
    content = workbook(Codes=[["x", "y"], [1, 7.0]], Orders=TABLE)
    assert (
        "The sheet 'Orders' is read, as the largest. --sheet chooses another: 'Codes'." in read(content).notes
    )
    assert read(content, sheet="codes").labels == [7]
    assert "'May' is not one of its sheets: 'Codes', 'Orders'" in refusal(content, sheet="May")


def test_text_with_a_decimal_comma_never_changes_a_stored_number(read, refusal):
    content = workbook(t=[["stored", "typed", "y"], [1.234, "2,5", "a"], [5.678, "3,5", "b"]])
    assert "does not fit the decimal point" in refusal(content)
    assert read(content, decimal="comma").features == {"stored": [1.234, 5.678], "typed": [2.5, 3.5]}


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!"])
@pytest.mark.parametrize("macros", [False, True], ids=["xlsx", "xlsm"])
def test_an_error_cell_is_refused_as_in_csv(read, refusal, error, macros):
    content = workbook((0, 0), lambda sheet: sheet.write_formula("C3", "=1/0", None, error), macros, t=TABLE)
    assert f"line 3, column 'items': '{error}' is not a number" in refusal(content)
    assert read(content, missing=(error,)).features == FEATURES


@pytest.mark.parametrize("macros", [False, True], ids=["xlsx", "xlsm"])
def test_a_merged_cell_belongs_to_each_of_its_rows(read, macros):
    def merge(sheet):
        sheet.merge_range("B2:B3", "region")
        sheet.merge_range("C2:D2", "order")
        sheet.merge_range("B4:B5", "east")
        sheet.merge_range("B6:B8", "west")
        sheet.merge_range("D5:D6", "late")
        sheet.merge_range("H4:H9", "")

    rows = [["items", "status"], [1, "paid"], [2], [3], [], [4, "paid"]]
    table = read(workbook((2, 2), merge, macros, t=rows))
    assert table.features == {"region": ["east", "east", "west", "west"], "items": [1, 2, 3, 4]}
    assert table.labels == ["paid", "late", "late", "paid"]


def test_a_duration_is_a_number_of_seconds(read):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["took", 0.25, 2.5], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column("B1", ["y", "a", "b"])
    assert read(file.getvalue()).features == {"took": [6 * 3600, 60 * 3600]}


def test_a_fault_has_the_number_of_its_row(refusal):
    content = workbook((4, 1), t=[["net\namount", "y"], [1, "a\nb"], [2, "a"], ["tbd", "a"]])
    assert "line 8, column 'net amount': 'tbd' is not a number" in refusal(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(blank=[]), "no rows"),
        (workbook(edit=lambda sheet: sheet.write("XFD1048576", "x"), t=TABLE), "Cell limit exceeded"),
        (workbook(t=TABLE)[:-30], "cannot be read"),
    ],
    ids=["empty", "a stray cell far away", "cut"],
)
def test_a_workbook_that_cannot_be_read(refusal, content, message):
    assert message in refusal(content, "t.xlsx")


@pytest.mark.parametrize(
    ("parts", "kind"),
    [
        ([], "an .xls file, or has a password"),
        (
            ["[Content_Types].xml", "_rels/.rels", "xl/workbook.bin", "xl/worksheets/sheet1.bin"],
            "an .xlsb file",
        ),
        (["mimetype", "content.xml", "styles.xml", "META-INF/manifest.xml"], "an OpenDocument file"),
    ],
    ids=["xls", "xlsb", "ods"],
)
def test_a_format_that_hides_its_error_cells_is_refused_under_any_name(refusal, parts, kind):
    content = zipped(dict.fromkeys(parts, "")) if parts else b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
    for packed in content, gzip.compress(content), zipped({"orders": content}):
        message = refusal(packed, "t.xlsx")
        assert f"it is {kind}" in message
        assert "Save it as .xlsx" in message


FIELDS = {
    "key": {"type": "string", "logicalType": "uuid"},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "score": ["null", "double"],
    "shop": ["null", {"type": "record", "name": "shop", "fields": [{"name": "size", "type": "long"}]}],
    "last": {"type": "array", "items": "int"},
    "gift": "boolean",
    "status": ["null", {"type": "enum", "name": "status", "symbols": ["paid", "late"]}],
}


def avro(codec="null", rows=30):
    fields = [{"name": name, "type": kind} for name, kind in FIELDS.items()]
    at, amount = DAY.replace(tzinfo=datetime.UTC), decimal.Decimal("1.25")
    cells = [
        (at, amount, 1e-7, {"size": 2**53}, [1, 2], True, "paid"),
        (at, -4 * amount, float("nan"), None, [], False, None),
    ]
    records = (dict(zip(FIELDS, (uuid.UUID(int=row), *cells[row % 2]), strict=True)) for row in range(rows))
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "order", "fields": fields}, records, codec)
    return file.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro(read, codec):
    table = read(avro(codec), "download")
    assert {name: cells[:2] for name, cells in table.features.items()} == {
        "amount": [1.25, -5],
        "score": [1e-7, None],
        "shop.size": [2**53, None],
        "shop": [None, None],
        "last.1": [1, None],
        "last.2": [2, None],
        "gift": ["true", "false"],
    }
    assert table.labels == ["paid", None] * 15
    assert "Left out: 'key' (an id), 'at' (dates or times)." in table.notes


def test_avro_in_several_blocks_and_up_to_a_limit(read):
    assert read(avro(rows=5000)).labels == ["paid", None] * 2500
    assert read(gzip.compress(avro(rows=5000)[:-9]), limit=3).labels == ["paid", None, "paid"]


@pytest.mark.parametrize(
    "content", [avro()[:-30], avro("snappy")[:-30], avro()[:20], avro()[:-1] + b"?"], ids=range(4)
)
def test_a_damaged_avro_file(refusal, content):
    assert "it is not a whole Avro file" in refusal(content, "t.avro")
