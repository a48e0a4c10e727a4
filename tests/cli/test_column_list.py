import pytest

from driftknn.core.errors import InputError
from driftknn_cli.column_list import parse_columns, refuse_slips

OLD = ("amount", "hour", "price, net", " b", "lag1")
AWKWARD = '"price, net"," b"'


def test_any_name_can_be_listed():
    assert parse_columns('a , "price, net"," b",5" disk') == ("a", "price, net", " b", '5" disk')


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "empty"),
        ("amount,", "empty"),
        ("amount\nhour", "one line"),
        ("amount,amount", "'amount' is listed twice"),
        (f"amount,huor,{AWKWARD}", "would drop 'hour'"),
        (f"AMOUNT,hour,{AWKWARD}", "would drop 'amount'"),
        ("amount,hour,price, net", 'double quotes: "price, net"'),
        ("amount,hour, b", 'double quotes: " b"'),
    ],
)
def test_a_slip_drops_no_column(text, said):
    with pytest.raises(InputError, match=said):
        refuse_slips(OLD, parse_columns(text))


@pytest.mark.parametrize("text", ["amount,channel", "amount,lag2", "hour,hours", f"amount,{AWKWARD}"])
def test_a_change_that_is_meant_passes(text):
    assert refuse_slips(OLD, parse_columns(text)) is None
