import polars as pl
import pytest

from surestep._core import InputError

ROWS = [
    ("North", 3, 136),
    ("North", 8, 196),
    ("North", 5, 160),
    ("South", 9, 208),
    ("South", 4, 148),
]
TOTAL = ("Total", 29, 848)


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [("firm", "x", "y"), *rows])


def targets(table):
    return table.column("y").cells.cast(int).to_list()


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, TOTAL],
        [*ROWS, ("Gesamtergebnis", 29, 848)],
        [*ROWS, ("Yhteensä", 29, 848)],
        [*ROWS, ("", 29, 848)],
        [*ROWS, ("Grand total:", "", 848)],
        [*ROWS, ("Total", 5.8, 848)],
        [*ROWS, ("Total", 29, 849)],
        [*ROWS, TOTAL, ("Average", 5.8, 169.6)],
        [TOTAL, *ROWS],
        [*ROWS[:3], ("North Total", 16, 492), *ROWS[3:], ("South Total", 13, 356), TOTAL],
        [*ROWS[:4], ("Subtotal", 25, 700), ROWS[4], ("Subtotal", 4, 148), TOTAL],
    ],
)
def test_a_row_that_sums_the_others_is_no_data(load, rows):
    table = load(text(rows))
    assert targets(table) == [y for *_, y in ROWS]
    assert "a total of other rows" in table.notes[0]


@pytest.mark.parametrize("place", [0, 2, 5])
@pytest.mark.parametrize("firm", [("Total", 7, 184), ("Total", 700, 8500), ("Sum Foods", 7, 184)])
def test_a_firm_named_total_is_data_even_above_a_total(load, place, firm):
    rows = [*ROWS[:place], firm, *ROWS[place:]]
    assert targets(load(text(rows))) == [y for *_, y in rows]
    total = ("Total", 29 + firm[1], 848 + firm[2])
    assert targets(load(text([*rows, total]))) == [y for *_, y in rows]


def test_a_last_row_named_total_that_is_kept_gets_a_note(load):
    [note] = load(text([*ROWS, ("Total", 7, 184)])).notes
    assert note.startswith("Kept line 7, 'Total', as data")


def test_a_grade_named_average_is_data_even_where_it_happens_to_be_a_sum(load):
    rows = [("Average", x, y) for _, x, y in [*ROWS, TOTAL, *ROWS]]
    assert (len(table := load(text(rows))), table.notes) == (11, ())
    assert len(load(text([*rows, ("Total", 3 * 29, 3 * 848)]))) == 11


def test_a_doubling_series_is_data(load):
    rows = [("a", 2**k, 3 * 2**k) for k in range(15)]
    assert len(load(text(rows))) == 15


def test_a_doubtful_row_takes_the_option(load):
    content = text([("a", 1, 2), ("b", 2, 4), ("c", 4, 8), ("d", 7, 14)])
    with pytest.raises(InputError, match=r"line 5: this may be a total.*--doubtful-rows"):
        load(content)
    assert targets(load(content, doubtful_rows="keep")) == [2, 4, 8, 14]
    assert targets(load(content, doubtful_rows="skip")) == [2, 4, 8]


def test_amounts_are_summed_as_they_are_read(load):
    rows = [(firm, f"{x}.000,50 €", y) for firm, x, y in ROWS]
    assert len(load(text([*rows, ("Summe", "29.002,50 €", "")], ";"))) == 5


def test_a_label_may_stand_among_numbers_and_in_a_typed_file(load):
    assert len(load(text([*((k, x, y) for k, (_, x, y) in enumerate(ROWS)), TOTAL]))) == 5
    frame = pl.DataFrame([*ROWS, ("All", 29, 848)], ["firm", "x", "y"], orient="row")
    assert len(load(frame.write_ipc(None).getvalue())) == 5
