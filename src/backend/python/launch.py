"""The program on the interpreter's standard input. The server appends a call of start().

This folder's files are built into the server, and run on Python 3.8 or later with only numpy.
"""

from __future__ import annotations

import sys

# The working folder, from which nothing is to be imported by accident.
if sys.path and not sys.path[0]:
    del sys.path[0]
sys.dont_write_bytecode = True

import importlib.machinery  # noqa: E402
import linecache  # noqa: E402
import types  # noqa: E402


class BuiltIn:
    """Imports modules from the text that the server sent."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self._sources:
            return None
        return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        source = self._sources[module.__name__]
        file = f"<rateio>/{module.__name__}.py"
        # So that a traceback shows its lines.
        linecache.cache[file] = (len(source), None, source.splitlines(True), file)
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))


def start(sources: dict[str, str], plan: str) -> None:
    sys.meta_path.insert(0, BuiltIn(sources))
    # multiprocessing would look for a file named "<stdin>".
    globals().pop("__file__", None)
    importlib.import_module("rateio_worker").main(plan)
