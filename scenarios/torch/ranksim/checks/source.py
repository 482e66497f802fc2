"""What the code around a line would have done, had another rank come first."""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

from ..activity.events import Line


@functools.lru_cache(maxsize=64)
def _parsed(path: str) -> ast.AST:
    try:
        return ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def _spans(node: ast.AST, line: int) -> bool:
    return bool(getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0))


def _around(place: Line) -> Iterator[ast.stmt]:
    """The statements that hold it, from the inside out, as far as its function."""
    nodes = [
        n for n in ast.walk(_parsed(place[0])) if isinstance(n, ast.stmt) and _spans(n, place[1])
    ]
    for node in reversed(nodes):
        if isinstance(node, ast.FunctionDef):
            return
        yield node


@functools.cache
def catches_errors(place: Line) -> bool:
    return any(
        (isinstance(node, ast.Try) and node.handlers)
        or (isinstance(node, ast.With) and "suppress" in ast.unparse(node.items[0]))
        for node in _around(place)
    )


@functools.cache
def polls(look: Line) -> bool:
    return any(
        (isinstance(node, ast.While) and _spans(node.test, look[1]))
        or (isinstance(node, ast.While | ast.For) and _sleeps(node))
        for node in _around(look)
    )


def _sleeps(loop: ast.While | ast.For) -> bool:
    calls = (each.value for each in loop.body if isinstance(each, ast.Expr))
    return any(isinstance(c, ast.Call) and ast.unparse(c.func).endswith("sleep") for c in calls)


@functools.cache
def alone_decides(look: Line, act: Line) -> bool:
    """As in `if not exists(folder): mkdir(folder)`, with no word on the rank."""
    test = next((node for node in _around(act) if isinstance(node, ast.If)), None)
    is_same_test = look[0] == act[0] and test is not None and _spans(test.test, look[1])
    return is_same_test and isinstance(test, ast.If) and not isinstance(test.test, ast.BoolOp)
