"""Break each term and constant of some modules in turn, and list the changes that no test notices.

Usage: .venv/bin/python scripts/mutate.py [SOURCE_FILE ...]     (by default, all the rules)

No file is changed: each mutant lives in a forked process. It needs a POSIX system.
"""

import ast
import copy
import importlib.machinery
import os
import signal
import sys
from pathlib import Path

import pytest
import scipy.optimize  # noqa: F401 (imported once here, and not in every fork)

SOURCE = Path(__file__).resolve().parents[1] / "src" / "surestep"
DEFAULTS = ["_adaptive_clip.py", "_automatic.py", "_dog.py"]
RULES = ["_rules/*.py", "_losses/*.py", *(f"methods/{name}" for name in DEFAULTS)]
TWINS = "tests/methods/test_twins.py"
TESTS = {"_rules": ["tests/_rules", TWINS], "_losses": ["tests/_losses"], "methods": [TWINS]}
SECONDS = 60
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
NEGATIONS = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt, ast.Eq: ast.NotEq}
WRAPPERS = {"abs", "at_least", "at_most", "blend", "clamp", "max", "min", "or_else", "root"}


def changed_number(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int) or value == 0:
        return value + 1
    # A guard against overflow has no one right value, so it is made tight enough to matter.
    return 1.1 * value if 1e-10 < value < 1e10 else value ** (1 / 50)


def replacements(node):
    match node:
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.BitOr):
            # A factor of 1.0 only changes a type.
            if ast.unparse(left) != "1.0":
                yield left
                if type(operator) in (ast.Add, ast.Mult):
                    yield right
            if type(operator) in SWAPS:
                yield ast.BinOp(left, SWAPS[type(operator)](), right)
        case ast.UnaryOp(ast.USub() | ast.Not(), operand):
            yield operand
        case ast.Compare(left, [operator], rights) if type(operator) in NEGATIONS:
            yield ast.Compare(left, [NEGATIONS[type(operator)]()], rights)
        case ast.BoolOp(_, values):
            yield from values
        case ast.IfExp(_, body, otherwise):
            yield from (body, otherwise)
        case ast.Call(ast.Name(name), arguments) if name in WRAPPERS:
            yield from arguments[:2]
        case ast.Constant(int() | float() as value):
            yield ast.Constant(changed_number(value))


def mutants(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        for replacement in replacements(node):
            mutant = copy.deepcopy(tree, {id(node): replacement})
            change = f"{node.lineno}: {ast.unparse(node)}  ->  {ast.unparse(replacement)}"
            yield change, ast.fix_missing_locations(mutant)


def survives(path, tree):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    loader = importlib.machinery.SourceFileLoader
    get_code, code = loader.get_code, compile(tree, path, "exec")
    loader.get_code = lambda self, name: code if self.path == str(path) else get_code(self, name)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    signal.alarm(SECONDS)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # The project's warning filters name scikit-learn, which takes seconds to import.
    options = [
        "-x",
        "--tb=no",
        "--assert=plain",
        "-p",
        "no:cacheprovider",
        "-o",
        "filterwarnings=error",
    ]
    os._exit(pytest.main([*options, *TESTS[path.parent.name]]))


def main():
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    paths = paths or [path for pattern in RULES for path in sorted(SOURCE.glob(pattern))]
    if not survives(paths[0], ast.parse(paths[0].read_text(encoding="utf-8"))):
        sys.exit("The tests fail without any mutation.")
    tried = survivors = 0
    for path in paths:
        for change, tree in mutants(path):
            tried += 1
            if survives(path, tree):
                survivors += 1
                print(f"{path.name}:{change}", flush=True)
    print(f"{survivors} of {tried} mutants survived.")
    sys.exit(survivors > 0)


if __name__ == "__main__":
    main()
