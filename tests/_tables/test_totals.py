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
    return table["y"]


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
def test_a_row_that_sums_the_others_is_no_data(read, rows):
    table = read(text(rows))
    assert targets(table) == [y for *_, y in ROWS]
    assert "a total of other rows" in table.notes[0]


@pytest.mark.parametrize("place", [0, 2, 5])
@pytest.mark.parametrize("firm", [("Total", 7, 184), ("Sum Foods", 7, 184)])
def test_a_firm_named_total_is_data_even_above_a_total(read, place, firm):
    rows = [*ROWS[:place], firm, *ROWS[place:]]
    assert targets(read(text(rows))) == [y for *_, y in rows]
    total = ("Total", 29 + firm[1], 848 + firm[2])
    assert targets(read(text([*rows, total]))) == [y for *_, y in rows]


def test_a_last_row_named_total_that_is_kept_gets_a_note(read):
    [note] = read(text([*ROWS, ("Total", 7, 184)])).notes
    assert note.startswith("Kept line 7, 'Total', as data")


def test_a_grade_named_average_is_data_even_where_it_happens_to_be_a_sum(read):
    rows = [("Average", x, y) for _, x, y in [*ROWS, TOTAL, *ROWS]]
    assert (len(targets(table := read(text(rows)))), table.notes) == (11, [])
    assert len(read(text([*rows, ("Total", 3 * 29, 3 * 848)])).lines) == 11


@pytest.mark.parametrize("grade", ["Average", "Max"])
def test_a_grade_is_no_total_though_small_counts_add_up(read, grade):
    rows = [("Good", 1, 1), ("Poor", 1, 1), (grade, 2, 2), ("Good", 3, 1), (grade, 1, 2)]
    assert len(read(text(rows)).lines) == 5


def test_a_doubling_series_is_data(read):
    rows = [("a", 2**k, 3 * 2**k) for k in range(15)]
    assert len(read(text(rows)).lines) == 15


def test_a_doubtful_row_takes_the_option(read):
    content = text([("a", 1, 2), ("b", 2, 4), ("c", 4, 8), ("d", 7, 14)])
    with pytest.raises(InputError, match=r"line 5: this may be a total.*doubtful_rows="):
        read(content)
    assert targets(read(content, doubtful_rows="keep")) == [2, 4, 8, 14]
    assert targets(read(content, doubtful_rows="skip")) == [2, 4, 8]


def test_amounts_are_summed_as_they_are_read(read):
    rows = [(firm, f"{x}.000,50 €", y) for firm, x, y in ROWS]
    assert len(read(text([*rows, ("Summe", "29.002,50 €", "")], ";")).lines) == 5


def test_a_label_may_stand_among_numbers(read):
    assert len(read(text([*((k, x, y) for k, (_, x, y) in enumerate(ROWS)), TOTAL])).lines) == 5


@pytest.mark.parametrize("place", [0, 2])
def test_a_large_firm_named_total_is_data(read, place):
    rows = [*ROWS[:place], ("Total", 700, 8500), *ROWS[place:]]
    assert targets(read(text(rows))) == [y for *_, y in rows]


MANY = [("ab"[k % 2], 1 + k * 7 % 10, 3 + k * 11 % 29) for k in range(200)]


@pytest.mark.parametrize(
    "below",
    [
        [("Count", 200, 200)],
        [("Lukumäärä", 200, 200)],
        [("a", 200, 200)],
        [("Median", 5, 16)],
        [("N", 199, 198)],
        [("SD", 2.9, 8.4), ("N", 200, 200)],
        [("Min", 1, 3), ("Max", 10, 31)],
        [("Std. dev.", 2.9, 8.4)],
        [("Total", 700, 8500)],
        [("Budget", 500, 9000)],
    ],
)
def test_a_last_row_unlike_the_rest_is_asked_about(read, below):
    with pytest.raises(InputError, match=r"line 202: this may be a total.*doubtful_rows='skip'"):
        read(content := text(MANY + below))
    assert len(read(content, doubtful_rows="skip").lines) == 200
    assert len(read(content, doubtful_rows="keep").lines) == 200 + len(below)


def test_a_total_on_top_needs_no_label(read):
    total = ("United States", *(sum(row[j] for row in MANY) for j in (1, 2)))
    assert read(text([total, *MANY])).lines[0] == 3
    assert read(text([("Texas", 90, 700), *MANY, ("N", 1, 3), ("N", 1, 3)])).notes == []


def test_the_largest_row_of_a_sorted_skewed_table_is_data(read):
    assert len(read(text([*MANY, ("a", 90, 700)])).lines) == 201


def test_a_few_new_rows_may_end_in_a_grade_named_average(read):
    fitted = read(text([("Average", *row[1:]) for row in MANY[:9]] + MANY))
    assert read("firm,x,y\nAverage,3,4\n")["firm"] == ["Average"]
    assert len(read(text([*MANY, ("Average", 3, 4)]), like=fitted).lines) == 201


def test_a_total_is_found_by_columns_that_are_not_wanted(read):
    assert read(text([*ROWS, TOTAL]), ["firm"])["firm"] == [firm for firm, *_ in ROWS]
    assert targets(read(text([*ROWS, TOTAL]), ["y"])) == [y for *_, y in ROWS]
