"""Names for buffer and agent classes, and where they come from.

A module in the package or an entry point is imported only when one of its names is wanted. That keeps
torch out of ``--help``, and keeps one broken plugin from breaking runs that do not choose it.
"""

import ast
import functools
import importlib.metadata
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from harness.errors import HarnessError, suggest

Class = TypeVar("Class", bound=type)
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")

broken: dict[str, str] = {}
"""Plugins that failed to import, each with its traceback."""


def import_failure(error: BaseException) -> str:
    """The traceback of a failed import, without the importer's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    ours = str(Path(__file__).parent)
    summary.stack[:] = [
        frame
        for frame in summary.stack
        if "importlib" not in frame.filename and str(Path(frame.filename).parent) != ours
    ]
    return "".join(summary.format()).rstrip()


def failures() -> list[str]:
    return [f"The plugin {source} failed to import:\n{why}" for source, why in broken.items()]


class DuplicateName(HarnessError):
    pass


class Registry:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.package = f"harness.{kind}s"  # also the entry point group
        self._classes: dict[str, type] = {}

    def register(self, name: str) -> Callable[[Class], Class]:
        """Class decorator that makes ``name`` a choice of ``buffer=`` or ``agent=``."""
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise HarnessError(
                f"{name!r} cannot name a {self.kind}. Use letters, digits and underscores, "
                'as in @register("my_idea").'
            )

        def decorate(cls: Class) -> Class:
            module, earlier = cls.__module__, self._classes.get(name)
            # The same class defined again (a notebook cell, a reload) replaces itself.
            if earlier and (earlier.__module__, earlier.__qualname__) != (module, cls.__qualname__):
                raise self._duplicate(name, _where(earlier), _where(cls))
            for source in self._declared.get(name, []):
                if source != module and not module.startswith(f"{source}."):
                    raise self._duplicate(name, source, _where(cls))
            self._classes[name] = cls
            return cls

        return decorate

    def names(self) -> list[str]:
        return sorted({*self._declared, *self._classes})

    def get(self, name: str) -> type:
        sources = self._declared.get(name, [])
        if len(sources) > 1:
            raise self._duplicate(name, *sources[:2])
        if sources and name not in self._classes:
            self._import(name, sources[0])
        if name not in self._classes:
            raise self.unknown(name, self.names())
        return self._classes[name]

    def unknown(self, name: str, choices: list[str]) -> HarnessError:
        advice = f"{suggest(name, choices)} For one of your own, add plugins=FILE.py."
        return HarnessError("\n".join([f"Unknown {self.kind} '{name}'. {advice}", *failures()]))

    def _import(self, name: str, module: str) -> None:
        try:
            importlib.import_module(module)
            entry = next((e for e in self._entry_points if e.name == name and e.attr), None)
            if entry and name not in self._classes:  # a class named by its entry point needs no decorator
                self._classes[name] = entry.load()
        except DuplicateName:
            raise
        except Exception as error:
            why = import_failure(error)
            raise HarnessError(f"The {self.kind} '{name}' ({module}) failed to import:\n{why}") from error
        if name not in self._classes:
            raise HarnessError(f'{module} should register the {self.kind} "{name}", but does not.')

    @functools.cached_property
    def _entry_points(self) -> importlib.metadata.EntryPoints:
        return importlib.metadata.entry_points(group=self.package)

    @functools.cached_property
    def _declared(self) -> dict[str, list[str]]:
        """For each name, the modules that claim it, found without importing them."""
        found: dict[str, list[str]] = {}
        for root in sys.modules["harness"].__path__:
            for file in sorted(Path(root, f"{self.kind}s").glob("*.py")):
                for name in _names_in(file):
                    found.setdefault(name, []).append(f"{self.package}.{file.stem}")
        for entry in self._entry_points:
            found.setdefault(entry.name, []).append(entry.module)
        return found

    def _duplicate(self, name: str, first: str, second: str) -> DuplicateName:
        return DuplicateName(f"Two {self.kind}s are named '{name}': {first} and {second}. Rename one.")


def _names_in(file: Path) -> list[str]:
    """What a file's classes are registered as. One that does not parse claims its own name."""
    try:
        classes = [node for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.ClassDef)]
    except SyntaxError:
        return [file.stem]
    calls = [call for cls in classes for call in cls.decorator_list if isinstance(call, ast.Call)]
    firsts = [call.args[0] for call in calls if call.args and ast.unparse(call.func).endswith("register")]
    return [str(first.value) for first in firsts if isinstance(first, ast.Constant)]


def _where(cls: type) -> str:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return f"{cls.__qualname__} in {file or cls.__module__}"


BUFFERS = Registry("buffer")
AGENTS = Registry("agent")
