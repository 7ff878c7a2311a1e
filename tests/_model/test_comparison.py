import re

import maketables
import pandas as pd
import pytest

import surestep

LINE = pd.DataFrame({"x": range(30, 90)}).eval("y = 100 + 20 * x + 10 * (x % 3 - 1)")


def test_a_table_by_hand():
    """The errors are statsmodels'."""
    model = surestep.fit("y ~ x", LINE, errors="HC1")
    latex = surestep.compare({"OLS": model}, labels={"x": "Area"}, digits=2).to_latex()
    assert latex.splitlines()[:10] == [
        r"\begin{tabular}{lc}",
        r"\toprule",
        r" & OLS \\",
        r" & y \\",
        r"\midrule",
        r"Area & $20.022^{***}$ \\",
        r" & $(0.062)$ \\",
        r"Intercept & $98.68^{***}$ \\",
        r" & $(3.82)$ \\",
        r"\midrule",
    ]
    assert r"Rows & $60$ \\" in latex


def test_each_fit_has_a_column_and_large_factors_a_line(people):
    models = [
        surestep.fit("y ~ x + C(firm)", people),
        surestep.fit("y ~ x + z | town", people, quantile=[0.25, 0.75], cluster="firm"),
    ]
    text = surestep.compare(models).to_markdown()
    assert "|  | y | quantile 0.25 | quantile 0.75 |" in text
    assert "| C(firm) | yes |  |  |\n| town |  | yes | yes |" in text
    assert re.search(r"\n\| z \|  \| -?\d", text)
    assert "40 clusters of 'firm' for (2)" in text
    with pytest.raises(ValueError, match="no model has the term 'w'"):
        surestep.compare(models, terms=["w"])


def test_the_users_names_stay_text_in_every_form():
    name = r"<b>\input{a}|$x_1$ & 5%#[y]*"
    table = surestep.compare([surestep.fit("y ~ .", LINE.rename(columns={"x": name}))])
    assert name in table
    assert r"&lt;b&gt;\input{a}|$x_1$ &amp; 5%" in table.to_html()
    assert r"\<b\>\\input{a}\|\$x\_1\$ \& 5%\#\[y\]\*" in table.to_markdown()
    assert (
        r"\textless{}b\textgreater{}\textbackslash{}input\{a\}\textbar{}\$x\_1\$ \& 5\%\#{[}y{]}{*}"
    ) in table.to_latex()


def test_maketables_takes_a_model(people):
    model = surestep.fit("y ~ x | firm", people)
    [x] = model.tidy().itertuples()
    latex = maketables.ETable([model]).make("tex")
    assert all(each in latex for each in (f"{x.estimate:.3f}", f"{x.std_error:.3f}", "firm", "800"))
