"""ARFF, LIBSVM, JSON Lines and Parquet."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file

ARFF_HEADER = """@relation weather
@attribute temp numeric
@attribute sky {sun,rain}
@attribute class {yes,no}
@data
"""
ARFF_ROWS = "1.5,sun,yes\n0,rain,no\n?,sun,no\n"
ARFF_FORMS = {
    "clean": ARFF_HEADER + ARFF_ROWS,
    "MOA": ARFF_HEADER + "\n" + ARFF_ROWS.replace("\n", ",\n"),
    "Windows": "\ufeff" + (ARFF_HEADER + ARFF_ROWS).replace("\n", "\r\n"),
    "sparse": ARFF_HEADER + "{0 1.5}\n{ 1 'rain', 2 no }\n{0 ?,2 no} % unknown\n",
    "tabs": ARFF_HEADER + ARFF_ROWS.replace(",", "\t"),
    "spaces": (ARFF_HEADER + ARFF_ROWS).replace(",", " "),
    "spaces, commas and quotes": ARFF_HEADER + "1.5 'sun',yes\n0  rain no % dry\n'?','sun','no'\n",
    "by hand": """% It's the weather
@RELATION 'the weather'

@Attribute\t'temp'\tREAL [0, 50] % degrees
@ATTRIBUTE "sky"{ 'sun' ,
    "rain" }
  @attribute class { yes, no } % don't guess
@DATA % rows
% a comment
 1.5 , 'sun' , yes % isn't it
0,"rain",no,

?, sun, 'no'
""",
}


@pytest.mark.usefixtures("any_blocks")
class TestArff:
    @pytest.mark.parametrize("form", ARFF_FORMS)
    def test_forms(self, read, form):
        table = read(ARFF_FORMS[form], "weather.txt")
        assert table.features == {"temp": [1.5, 0, None], "sky": ["sun", "rain", "sun"]}
        assert (table.labels, table.notes) == (["yes", "no", "no"], "Used as categories: 'sky' (2 values).")

    def test_quotes_keep_commas_and_escapes(self, read):
        values = r"'a, b%','it\'s',NA"
        text = f"@attribute 'the kind' {{{values}}}\n@attribute c {{0,1}}\n@data\n'a, b%',0\n'it\\'s',1\nNA,0"
        table = read(text, "t.arff")
        assert (table.features, table.labels) == ({"the kind": ["a, b%", "it's", "NA"]}, [0, 1, 0])

    def test_nominal_numbers_are_numbers_unless_asked(self, read):
        text = "@attribute day {1,2,3}\n@attribute c {a,b}\n@data\n1,a\n3,b\n"
        table = read(text, "t.arff")
        assert table.features == {"day": [1, 3]}
        assert "--categorical names them: 'day'" in table.notes
        assert read(text, "t.arff", categorical=("day",)).features == {"day": ["1", "3"]}

    def test_a_date(self, read):
        text = '@attribute at date "yyyy"\n@attribute x real\n@attribute c {a}\n@data\n2024,1,a\n'
        assert read(text, "t.arff").features == {"x": [1]}
        assert read(text, "t.arff", categorical=("at",)).features == {"at": ["2024"], "x": [1]}

    def test_a_declared_question_mark_is_a_value_only_in_quotes(self, read):
        text = "@attribute a {'?',b}\n@attribute c {'?','ok'}\n@data\n'?','?'\n?,ok\nb,?\n{1 ok}\n"
        table = read(text, "t.arff")
        assert (table.features, table.labels) == ({"a": ["?", None, "b", "?"]}, ["?", "ok", None, "ok"])

    def test_unquoted_spaces_and_empty_cells(self, read):
        text = (
            '@attribute a {New York, Oslo}\n@attribute x real\n@attribute c {p}\n@data\nNew York,,"p"\n,1,p\n'
        )
        assert read(text, "t.arff").features == {"a": ["New York", None], "x": [None, 1]}

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            ("1,sun", "line 10, column 'class': the row ends"),
            ("1,sun,no,{2}", "line 10 ends with a weight in braces. Row weights are not supported"),
            ("{0 1}, {0.5}", "Row weights are not supported"),
            ("1,sun,no,2", "line 10, column 4"),
            ("1,'sun,no", "line 10: a quote is not closed"),
            ("1,fog,no", "line 10, column 'sky': 'fog' is not one of the values"),
            ("warm,sun,no", "line 10, column 'temp': 'warm' is not a number"),
            ("{3 1}", "line 10: the sparse index 3 is not from 0 to 2"),
            ("{-1 1}", "line 10: the sparse index -1 is not"),
            ("{? 1}", "line 10: a sparse row is"),
            ("{0 1, 0 2}", "line 10: a sparse index is given twice"),
            ("{0 1, 2", "line 10: a sparse row is"),
        ],
    )
    def test_a_broken_row(self, read, refusal, row, message):
        text = f"{ARFF_HEADER}\n{ARFF_ROWS}{row}\n"
        assert message in refusal(text, "t.arff")
        assert read(text, "t.arff", limit=3).labels == ["yes", "no", "no"]

    @pytest.mark.parametrize(
        ("right", "wrong", "message"),
        [
            ("@data\n", "", "line 5: expected @attribute or @data"),
            ("numeric", "relational", "line 2, attribute 'temp': the type 'relational'"),
            ("rain}", "rain", "line 3, attribute 'sky'"),
            ("sky", "temp", "line 3: 'temp' is declared twice"),
        ],
    )
    def test_a_broken_header(self, refusal, right, wrong, message):
        assert message in refusal(ARFF_HEADER.replace(right, wrong) + ARFF_ROWS, "t.arff")


@pytest.mark.usefixtures("any_blocks")
class TestLibsvm:
    @pytest.mark.parametrize("zero_based", [False, True])
    def test_what_scikit_learn_writes(self, read, zero_based):
        random = np.random.default_rng(0)
        values = random.integers(-99, 99, (30, 6)) / 8 * (random.random((30, 6)) < 0.5)
        values[:20, [0, 5]] = 0  # the first and last columns appear late
        labels = random.choice([-1, 1], 30)
        file = io.BytesIO()
        dump_svmlight_file(values, labels, file, zero_based=zero_based, comment="mine", query_id=range(30))
        table = read(file.getvalue(), "t.dat")
        assert list(table.features) == [f"f{index + (not zero_based)}" for index in range(6)]
        assert list(table.features.values()) == values.T.tolist()
        assert table.labels == labels.tolist()

    def test_by_hand(self, read):
        table = read("+1\t3:2  1:.5 # note\r\n\r\n-1\r\n 1.0 2:NaN 4:1 \r\n", "t.svm", drop=("f4",))
        assert table.features == {"f1": [0.5, 0, 0], "f2": [0, 0, None], "f3": [2, 0, 0]}
        assert table.labels == [1, -1, 1]

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            ("1 1:1 2", "line 22: '2' is not index:value"),
            ("1:1 2:1", "line 22: a row starts with one label"),
            ("1 2:1 2:3", "line 22: the index 2 is given twice"),
            ("1 2:x", "line 22, column 'f2': 'x' is not a number"),
            ("1 9999999999:1", "line 22: 9,999,999,999 columns are more than the limit"),
        ],
    )
    def test_a_broken_row(self, read, refusal, row, message):
        text = "\n" + "0 1:1 2:2\n" * 20 + row
        assert message in refusal(text, "t.libsvm")
        assert read(text, "t.libsvm", limit=20).labels == [0] * 20


@pytest.mark.usefixtures("any_blocks")
class TestJsonLines:
    def test_keys_that_are_nested_absent_or_late(self, read):
        text = (
            '{"at": {"x": 1}, "v": [1, 2.5], "on": true, "y": null}\n\n'
            + '{"at": {"x": "2"}, "v": [NaN, null], "on": false, "y": 7}\n' * 20
            + '{"late": "red", "y": 8}\n'
        )
        table = read(text, "t.log")
        assert table.features == {
            "at.x": [1, *[2] * 20, None],
            "v.1": [1, *[None] * 21],
            "v.2": [2.5, *[None] * 21],
            "on": ["true", *["false"] * 20, None],
            "late": [*[None] * 21, "red"],
        }
        assert table.labels == [None, *[7] * 20, 8]

    def test_rows_as_arrays(self, read):
        table = read('[1, 2, "a"]\n[3, 4, "b"]\n', "t.txt")
        assert (table.features, table.labels) == ({"c1": [1, 3], "c2": [2, 4]}, ["a", "b"])

    def test_keys_in_changing_order_need_a_target(self, read, refusal):
        text = '{"x": 1, "y": 0}\n{"y": 1, "x": 2}\n'
        assert "line 2 ends with the key 'x'" in refusal(text, "t.jsonl")
        assert read(text, "t.jsonl", target="Y").labels == [0, 1]

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            ('{"x": 1, "y": ', "line 21, character"),
            ("7", "line 21 is not one row"),
            ('[{"x": 1, "y": 0}]', "line 21 starts a JSON document"),
            ('{"x": Infinity, "y": 0}', "line 21, column 'x': 'Infinity' is infinite"),
            ('{"x": "high", "y": 0}', "line 21, column 'x': 'high' is not a number"),
            ('{"x": "\\ud800", "y": 0}', "line 21 holds half of"),
            ('{"x":' * 5000, "line 21 is nested too deeply"),
        ],
        ids=range(7),
    )
    def test_a_broken_row(self, refusal, row, message):
        assert message in refusal('{"x": 1, "y": 0}\n' * 20 + row, "t.jsonl")


def test_the_first_json_row_may_lack_its_label(read):
    assert read('{"x": 1}\n{"x": 2, "y": 7}\n', "t.jsonl").labels == [None, 7]


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=2)
    return file.getvalue()


class TestParquet:
    def test_stored_types(self, read):
        content = parquet(
            small=pa.array([1, None, 3], pa.int8()),
            single=pa.array([0.5, float("nan"), 2], pa.float32()),
            money=[decimal.Decimal("1.25"), None, decimal.Decimal("3.00")],
            kind=pa.array(["a", "b", "a"]).dictionary_encode(),
            on=[True, None, True],
            at=[{"x": 1}, None, {"x": 3}],
            v=[[1, 2], None, [3]],
            y=[1.0, float("nan"), 2.0],
        )
        table = read(content, "no-extension")
        assert table.features == {
            "small": [1, None, 3],
            "single": [0.5, None, 2],
            "money": [1.25, None, 3],
            "kind": ["a", "b", "a"],
            "on": ["true", None, "true"],
            "at.x": [1, None, 3],
            "v.1": [1, None, 3],
            "v.2": [2, None, None],
        }
        assert table.labels == [1, None, 2]

    def test_a_named_index_is_used_with_a_note(self, read):
        saved = pd.DataFrame({"k": [9, 4, 7], "x": [1, 2, 3], "y": list("aba")}).set_index("k").to_parquet()
        assert "'k' is the index of a pandas frame" in read(saved, "t.pq").notes
        assert read(saved, "t.pq", drop=("k",)).notes == ""

    def test_the_index_of_a_data_frame_is_not_the_target(self, read):
        table = read(pd.DataFrame({"x": [1, 2, 3], "y": list("aba")}, index=[9, 4, 7]).to_parquet(), "t.pq")
        assert (table.features, table.labels) == ({"x": [1, 2, 3]}, ["a", "b", "a"])

    @pytest.mark.parametrize(
        ("cells", "message"),
        [
            ([b"\xff", b"\xfe"], "neither numbers nor text"),
            ([1, float("inf")], "row 2, column 'odd': 'inf' is infinite"),
        ],
    )
    def test_a_column_that_cannot_be_used(self, read, refusal, cells, message):
        content = parquet(odd=cells, x=[1, 2], y=[0, 1])
        assert message in refusal(content, "t.parquet")
        assert read(content, "t.parquet", drop=("odd",), limit=1).features == {"x": [1]}

    def test_dates_are_left_out(self, read):
        at = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
        content = parquet(at=[at] * 3, day=[at.date()] * 3, x=[1, 2, 3], y=[0, 1, 0])
        assert read(content, "t.parquet").features == {"x": [1, 2, 3]}
        assert read(content, "t.parquet", limit=2).features == {"x": [1, 2]}

    def test_a_damaged_file(self, refusal):
        assert "cannot be read" in refusal(parquet(x=[1], y=[0])[:-9], "t.parquet")
        assert "cannot be read" in refusal("x,y\n1,0\n", "t.parquet", format="parquet")

    def test_stored_text_that_is_not_utf8(self, refusal):
        assert "cannot be read" in refusal(
            parquet(x=pa.array([b"\xff"]).view(pa.string()), y=[0]), "t.parquet"
        )


def test_na_is_a_value_where_the_format_has_a_null(read):
    frame = pd.DataFrame({"region": ["NA", "EU", None], "x": ["NA", "1", "2"], "y": ["NA", "EU", "EU"]})
    for content in (frame.to_parquet(), frame.to_json(orient="records", lines=True)):
        table = read(content)
        assert table.features == {"region": ["NA", "EU", None], "x": [None, 1, 2]}
        assert table.labels == ["NA", "EU", "EU"]


def test_a_data_frames_categorical_codes_stay_categories_in_parquet(read):
    frame = pd.DataFrame({"shop": [5411, None, 7011], "y": [0, 1, 0]}, dtype="Int64").astype("category")
    table = read(frame.to_parquet())
    assert (table.features, table.labels) == ({"shop": ["5411", None, "7011"]}, [0, 1, 0])
