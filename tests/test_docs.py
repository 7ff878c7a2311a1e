import re
from pathlib import Path

from surestep import methods


def test_the_reference_has_a_working_example_of_every_method():
    page = (Path(__file__).parents[1] / "docs" / "methods.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    for example in re.findall(r"`((?:minimize|solve_vi)\(.*?\))`", page):
        assert eval(example, names).status == "completed", example
    assert all(re.search(rf"\b{name}\b", page) for name in {*methods.__all__} - {"Method"})
