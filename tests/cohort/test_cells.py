import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmed.cohort.cells import parse_number


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("12,5", 12.5),
        ("0,125", 0.125),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1\u00a0234,5", 1234.5),
        ("1,234,567", 1234567),
        ("\u22123", -3),
        ("\uff11\uff12", 12),
        ("1.5E+3", 1500),
    ],
)
@pytest.mark.parametrize("decimal_comma", [False, True])
def test_numbers_with_one_reading(text, number, decimal_comma):
    assert parse_number(text, decimal_comma) == number


@pytest.mark.parametrize(("usual", "other", "comma"), [("1.234", "1,234", False), ("1,234", "1.234", True)])
def test_three_digits_after_the_other_mark_are_refused(usual, other, comma):
    assert parse_number(usual, comma) == 1.234
    with pytest.raises(ValueError, match="two ways"):
        parse_number(other, comma)


@pytest.mark.parametrize("text", ["inf", "1e999", "1_000", "12 mm", "<5", "1,2,3", "01.02.2024", ""])
def test_other_text_is_no_number(text):
    with pytest.raises(ValueError, match="not a number"):
        parse_number(text)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_number_reads_back_with_either_mark(number):
    assert parse_number(repr(number)) == number
    assert parse_number(repr(number).replace(".", ","), decimal_comma=True) == number
