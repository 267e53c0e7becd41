from hypothesis import example, given
from hypothesis import strategies as st

from fedmed.protocol.statistics import Estimate, Note, Rate
from fedmed.report import cells
from fedmed.report.blocks import Table
from fedmed.report.wording import spans


def test_a_rate_reads_as_in_the_pfls_supplement():
    assert cells.as_text(cells.rate(Rate(count=101, total=195, low=0.4, high=0.6))) == "0.518 (101/195)"


@given(st.floats(0, 1))
@example(0.0496)
@example(0.049999999)
@example(0.05)
def test_a_rounded_p_lies_on_the_same_side_of_five_percent(p):
    shown = cells.p_text(p)
    assert (shown.startswith("<") or float(shown) < 0.05) == (p < 0.05)


@given(st.sets(st.integers(1, 30), min_size=1))
def test_spans_name_exactly_the_given_rounds(rounds):
    runs = [list(map(int, run.split(" to "))) for run in spans(sorted(rounds)).split(", ")]
    assert {number for run in runs for number in range(run[0], run[-1] + 1)} == rounds
    assert len(runs) == sum(number - 1 not in rounds for number in rounds)


def test_the_csv_gives_each_number_its_own_column_in_full():
    found = [Estimate(note=Note.WITHHELD), Estimate(value=-0.12345, low=-0.2, high=0.1)]
    rows = [[center, cells.estimate(estimate)] for center, estimate in zip("AB", found, strict=True)]
    assert Table("name", "Title", "", ["Centre", "IDI"], rows).flattened() == (
        ["Centre", "IDI", "IDI: low", "IDI: high"],
        [["A", "withheld", None, None], ["B", -0.12345, -0.2, 0.1]],
    )
