"""Every small fault that can be planted in a source file."""

import ast
import copy
from typing import NamedTuple

NEIGHBOURS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}


class Fault(NamedTuple):
    line: int
    name: str  # the function and the change, which outlive edits elsewhere in the file
    source: str


def faults_in(source):
    for function in ast.walk(ast.parse(source)):
        is_function = isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        if not is_function or function.name in ("__init__", "__repr__"):
            continue
        for node in ast.walk(function):
            for change, replacement in _changes(node):
                if "NotImplementedError" not in change:
                    name = f"{function.name}: {change}"
                    yield Fault(node.lineno, name, _replaced(source, node, replacement))


def _changes(node):
    def short(part):
        return ast.unparse(part).splitlines()[0][:70]

    if (
        isinstance(node, ast.AugAssign | ast.Raise)
        or (isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant))
        or (isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute))
    ):
        yield f"drop `{short(node)}`", "pass"
    elif isinstance(node, ast.BoolOp):
        for index, operand in enumerate(node.values):
            rest = copy.copy(node)
            rest.values = node.values[:index] + node.values[index + 1 :]
            yield f"ignore `{short(operand)}`", f"({ast.unparse(rest)})"
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in NEIGHBOURS:
        shifted = copy.copy(node)
        shifted.ops = [NEIGHBOURS[type(node.ops[0])](), *node.ops[1:]]
        yield f"off by one `{short(node)}`", f"({ast.unparse(shifted)})"


def _replaced(source, node, text):
    lines = source.encode().splitlines(keepends=True)
    before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    return before.decode() + text + after.decode()
