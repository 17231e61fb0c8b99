"""What a function's code does and which values it reads, without line numbers, comments or file names."""

import argparse
import dis
import importlib.util
import inspect
import os
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)))
)
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def _attribute(module: str, name: str) -> Any:
    """Looks without `getattr`, which makes some modules import things or warn."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def is_library(module: str | None) -> bool:
    """Whether a module is known by its name and version, where the user's own are known by their code."""
    if module == "__main__" or module not in sys.modules:
        return False
    for name in (module, module.partition(".")[0]):
        if path := _attribute(name, "__file__"):
            return is_installed(path)
    return module.partition(".")[0] in sys.stdlib_module_names


@cache
def _edition(module: str) -> tuple[str, int]:
    """A library's version, and a checksum of one module, which may have been edited or installed again."""
    version = str(_attribute(module.partition(".")[0], "__version__"))
    if is_library(module) and (path := _attribute(module, "__file__") or "").endswith(".py"):
        with suppress(OSError):
            return version, zlib.crc32(Path(path).read_bytes())
    return version, 0


def library_name(module: str, name: str = "") -> tuple[Any, ...]:
    return module, name, *_edition(module)


def source_of(module: str) -> bytes | None:
    """The file of one of the user's modules, whether or not it has been imported."""
    with suppress(ImportError, ValueError, OSError):
        package = importlib.util.find_spec(module.partition(".")[0])
        if package and not is_installed(package.origin or ""):
            spec = importlib.util.find_spec(module)
            if spec and spec.origin and spec.has_location:
                return Path(spec.origin).read_bytes()
    return None


@cache
def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def behaviour(code: CodeType) -> tuple[Any, ...]:
    """A code object's arguments and instructions, with the names and constants that they use."""
    count = code.co_argcount + code.co_kwonlyargcount
    steps = [
        (step.opname, code.co_consts[step.arg or 0])
        if step.opcode in dis.hasconst
        else (step.opname, step.arg, step.argval if isinstance(step.argval, str) else None)
        for step in _steps(code)
    ]
    handlers = getattr(code, "co_exceptiontable", b"")
    return code.co_argcount, code.co_varnames[:count], code.co_flags & _CALLING_FLAGS, steps, handlers


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def texts(code: CodeType) -> list[str]:
    return [constant for constant in code.co_consts if isinstance(constant, str)]


def cells(function: FunctionType) -> dict[str, Any]:
    """The variables of a function's closure that have a value."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _is_namespace(value: object) -> bool:
    if isinstance(value, ModuleType):
        return not is_library(value.__name__)
    return type(value) in (argparse.Namespace, SimpleNamespace)


def _narrowed(name: str, value: Any, following: Iterator[dis.Instruction]) -> tuple[str, Any]:
    """Follows `args.size` to the size, so that the other arguments of a script do not count."""
    for step in following:
        if not (_is_namespace(value) and step.opname in ("LOAD_ATTR", "LOAD_METHOD")):
            break
        if step.argval not in vars(value):
            break
        name, value = f"{name}.{step.argval}", vars(value)[step.argval]
    return name, value


def inputs(function: FunctionType) -> dict[str, Any]:
    """The globals and closure variables that a function reads, and the user's modules that it imports."""
    scopes = dict.fromkeys(_GLOBAL_LOADS, function.__globals__) | dict.fromkeys(_CELL_LOADS, cells(function))
    found: dict[str, Any] = {}
    for code in _with_inner(function.__code__):
        steps = _steps(code)
        for at, step in enumerate(steps):
            if step.opname in scopes and step.argval in scopes[step.opname]:
                following = map(steps.__getitem__, range(at + 1, len(steps)))
                name, value = _narrowed(step.argval, scopes[step.opname][step.argval], following)
                found[f"{step.opname} {name}"] = value
            elif step.opname == "IMPORT_NAME":
                level, members = steps[at - 2].argval, steps[at - 1].argval or ()
                with suppress(ImportError):
                    package = function.__globals__.get("__package__")
                    module = importlib.util.resolve_name("." * level + step.argval, package)
                    for name in (module, *(f"{module}.{member}" for member in members)):
                        found[f"import {name}"] = source_of(name)
    return found
