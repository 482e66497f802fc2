"""Pickling functions and classes that another process cannot import: those of a notebook or of the
main script, lambdas, and those made inside a function. Their code goes in place of their names."""

import builtins
import dataclasses
import dis
import enum
import functools
import importlib
import io
import marshal
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any, TypeVar

_OF_A_FUNCTION = ("__defaults__", "__kwdefaults__", "__qualname__", "__module__", "__doc__")
_MADE_WITH_A_CLASS = ("__dict__", "__weakref__", "_abc_impl")
_MARKS = ("MISSING", "KW_ONLY", "_FIELD", "_FIELD_CLASSVAR", "_FIELD_INITVAR")  # of dataclasses
_CACHED = type(functools.cache(len))


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _globals_read_by(function: types.FunctionType) -> dict[str, Any]:
    steps = (step for code in _codes_in(function.__code__) for step in dis.get_instructions(code))
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _submodules_read_by(function: types.FunctionType, values: list[Any]) -> list[str]:
    """After `import a.b`, the function knows only of `a`."""
    names = {name for code in _codes_in(function.__code__) for name in code.co_names}
    found = [value.__name__ for value in values if isinstance(value, types.ModuleType)]
    known = len(found)
    for parent in found:
        found += sorted(f"{parent}.{name}" for name in names if f"{parent}.{name}" in sys.modules)
    return found[known:]


def _new_globals(name: str, package: str | None) -> dict[str, Any]:
    space: dict[str, Any] = vars(sys.modules[name]) if name == "__main__" else {"__name__": name}
    space.update(__builtins__=builtins, __package__=package)
    return space


class _Globals:
    """Stands for a module's, so that the functions which share them still do."""

    def __init__(self, space: dict[str, Any]):
        self._names = space.get("__name__", "<unknown>"), space.get("__package__")

    def __reduce__(self) -> Any:
        return _new_globals, self._names


def _new_function(code: bytes, space: dict[str, Any], cells: Any) -> types.FunctionType:
    return types.FunctionType(marshal.loads(code), space, closure=cells)


def _fill_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    attributes, read, submodules = state
    function.__globals__.update(read)
    for name in submodules:
        importlib.import_module(name)
    for name, value in attributes.items():
        setattr(function, name, value)


def _new_cell() -> types.CellType:
    return types.CellType()


def _contents_of(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # its variable has no value yet
        return []


def _fill_cell(cell: types.CellType, contents: list[Any]) -> None:
    for cell.cell_contents in contents:
        pass


def _new_class(kind: type, name: str, bases: tuple[type, ...], first: dict[str, Any]) -> type:
    def fill(space: dict[str, Any]) -> None:
        for key, value in first.items():  # an enum's space notes each assignment
            space[key] = value

    made = types.new_class(name, bases, {"metaclass": kind}, fill)
    if made.__module__ == "__main__" and made.__qualname__ == name:
        setattr(sys.modules["__main__"], name, made)  # so that torch.save can name it
    return made


def _fill_class(made: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if name not in vars(made) or not isinstance(made, enum.EnumMeta):
            setattr(made, name, value)
            if isinstance(value, functools.cached_property):
                value.__set_name__(made, name)


def _new_mapping_proxy(mapping: dict[Any, Any]) -> Any:
    return types.MappingProxyType(mapping)


def _new_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _new_type_variable(name: str) -> Any:
    return TypeVar(name)


class Pickler(pickle.Pickler):
    sends_main = True

    def __init__(self, file: io.BytesIO):
        super().__init__(file)
        self._globals: dict[int, _Globals] = {}

    def _can_import(self, thing: Any) -> bool:
        module = sys.modules.get(thing.__module__)
        if thing.__module__ == "__main__" and self.sends_main:
            return False
        if thing.__module__.partition(".")[0] in sys.stdlib_module_names and isinstance(
            thing, type
        ):
            return True  # pickle knows better, as for NoneType
        path = getattr(thing, "__qualname__", thing.__name__).split(".")
        found = functools.reduce(lambda owner, name: getattr(owner, name, None), path, module)
        return found is thing and (not self.sends_main or _is_on_search_path(thing.__module__))

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.FunctionType | type | TypeVar) or type(thing) is _CACHED:
            if thing.__module__ and self._can_import(thing):
                return NotImplemented
            if isinstance(thing, types.FunctionType):
                return self._reduce_function(thing)
            if isinstance(thing, type):
                return _reduce_class(thing)
            if isinstance(thing, TypeVar):
                return _new_type_variable, (thing.__name__,)
            return _new_cached, (thing.__wrapped__, thing.cache_parameters())
        return _reduce_part(thing)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        space = self._globals.setdefault(id(function.__globals__), _Globals(function.__globals__))
        read, cells = _globals_read_by(function), function.__closure__
        values = [*read.values(), *(value for cell in cells or () for value in _contents_of(cell))]
        attributes = {name: getattr(function, name) for name in _OF_A_FUNCTION} | vars(function)
        # Its cells are filled after it is made, since they may hold it.
        empty = marshal.dumps(function.__code__), space, cells
        state = attributes, read, _submodules_read_by(function, values)
        return _new_function, empty, state, None, None, _fill_function


def _is_on_search_path(module: str) -> bool:
    """Not so one that was loaded from its file, as pytest may load a test's."""
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or any(
        finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec")
    )


def _reduce_class(original: type) -> Any:
    own = {name: value for name, value in vars(original).items() if name not in _MADE_WITH_A_CLASS}
    own = {k: v for k, v in own.items() if not isinstance(v, types.MemberDescriptorType)}
    first = {name: own.pop(name) for name in ("__module__", "__doc__", "__slots__") if name in own}
    first["__qualname__"] = original.__qualname__
    if isinstance(original, enum.EnumMeta):
        members: Any = original.__members__
        first |= {name: member.value for name, member in members.items()}
        own = {k: v for k, v in own.items() if isinstance(v, types.FunctionType | property)}
        own = {k: v for k, v in own.items() if k not in members}
    empty = type(original), original.__name__, original.__bases__, first
    return _new_class, empty, own, None, None, _fill_class


def _reduce_part(thing: Any) -> Any:
    """What functions and classes are made of."""
    if isinstance(thing, types.ModuleType):
        return importlib.import_module, (thing.__name__,)
    if isinstance(thing, types.CellType):
        return _new_cell, (), _contents_of(thing), None, None, _fill_cell
    if type(thing) in (staticmethod, classmethod):
        return type(thing), (thing.__func__,)
    if type(thing) is property:
        return property, (thing.fget, thing.fset, thing.fdel)
    if type(thing) is functools.cached_property:
        return functools.cached_property, (thing.func,)
    if isinstance(thing, types.MappingProxyType):
        return _new_mapping_proxy, (dict(thing),)
    if type(thing).__module__ == "dataclasses":
        for name in _MARKS:
            if thing is getattr(dataclasses, name):
                return getattr, (dataclasses, name)
    return NotImplemented


def dumps(thing: object) -> bytes:
    file = io.BytesIO()
    Pickler(file).dump(thing)
    return file.getvalue()
