"""What the code around a line may do that no hook sees, or would have done on another schedule."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from ..activity.events import Line

_LOOK = re.compile(r"\b(exists|is_?dir|is_?file)\(")
_TRIMMING_CALL = re.compile(
    r"\b(set|dict|fromkeys|update|setdefault|pop|islice|filter|delete)$|uniq|dup|trunc|trim|pad"
)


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
    """As in `if not exists(folder): mkdir(folder)`, with no word on the rank after the look."""
    test = next((node.test for node in _around(act) if isinstance(node, ast.If)), None)
    if test is None or look[0] != act[0] or not _spans(test, look[1]):
        return False
    if isinstance(test, ast.BoolOp):
        return isinstance(test.op, ast.And) and bool(_LOOK.search(ast.unparse(test.values[-1])))
    return True


def _trims(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Slice) or not isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.Call):
        is_counting = ast.unparse(node).startswith("range(len(")
        return is_counting or bool(_TRIMMING_CALL.search(ast.unparse(node.func)))
    is_filter = isinstance(node, ast.comprehension) and bool(node.ifs)
    return is_filter or isinstance(node, ast.DictComp | ast.SetComp | ast.Break | ast.Continue)


@functools.cache
def may_trim_afterwards(place: Line) -> bool:
    """Whether the rest of its function, or a function of its file that this calls, could drop
    items from a list or an array."""
    nodes = list(ast.walk(_parsed(place[0])))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    scope = [nodes[0], *(each for each in functions if _spans(each, place[1]))][-1]
    statements = [n for n in ast.walk(scope) if isinstance(n, ast.stmt) and n.lineno >= place[1]]
    pending, uncalled = list(statements), set(functions)
    while pending:
        for node in ast.walk(pending.pop()):
            if _trims(node):
                return True
            name = getattr(node, "id", None) or getattr(node, "attr", None)
            called = {function for function in uncalled if function.name == name}
            pending, uncalled = [*pending, *called], uncalled - called
    return not statements
