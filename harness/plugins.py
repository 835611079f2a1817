"""Importing what ``plugins=`` names, and any other object that a config names."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness import registry
from harness.errors import HarnessError, suggest

_loaded: dict[Path, str] = {}  # file -> module name
_sources: dict[str, bytes] = {}  # module name -> what it was run from


def is_file(plugin: str) -> bool:
    return plugin.endswith(".py") or "/" in plugin or "\\" in plugin


def load(plugins: Iterable[str]) -> list[str]:
    """Import each file or module, and return them with the files' paths made absolute.

    A file is run again only if it has been edited. One that raises is noted in ``registry.broken``, which
    breaks only the runs that need it.
    """
    resolved = []
    for given in plugins:
        plugin = str(Path(given).expanduser().resolve()) if is_file(given) else given
        resolved.append(plugin)
        if is_file(plugin) and not Path(plugin).is_file():
            nearby = (file.name for file in Path(plugin).parent.glob("*.py"))
            raise HarnessError(f"plugins={given}: there is no such file. {suggest(Path(given).name, nearby)}")
        try:
            if is_file(plugin):
                _import_file(Path(plugin))
            else:
                importlib.import_module(plugin)
            registry.broken.pop(plugin, None)
        except registry.DuplicateName:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == plugin:
                raise HarnessError(f"plugins={given}: no such module. A file's name ends in .py.") from error
            registry.broken[plugin] = registry.import_failure(error)
    return resolved


def refuse_if_broken(kind: str, name: str) -> None:
    """Refuse to run a built-in in place of the user's class of that name, which failed to import."""
    for plugin in filter(is_file, registry.broken):
        source = Path(plugin).read_bytes() if Path(plugin).is_file() else b""
        if any(f"{quote}{name}{quote}".encode() in source for quote in "'\""):
            raise HarnessError(f"{kind}={name} may be your own. {registry.failures([plugin])[0]}")


def _import_file(path: Path) -> None:
    content = path.read_bytes()
    if path in _loaded:
        if _sources.get(_loaded[path]) == content:
            return
        _unload(_loaded.pop(path))
    for module in map(sys.modules.get, (path.stem, "__main__")):
        other = getattr(module, "__file__", None)
        if other and Path(other).is_file() and Path(other).read_bytes() == content:
            return  # the user's script imported it, or this is a run folder's copy of it
    # Its own name lets configs say `stem:Class`; a file called `random.py` must not replace the real one.
    name = path.stem
    if not name.isidentifier() or name in sys.modules or _names_another_module(name, path):
        name = f"harness_plugin_{hashlib.sha256(path.name.encode() + content).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None:
            raise ImportError(f"{path} is not a Python file")
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for the helpers beside it
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # From these very bytes: cached bytecode misses an edit within a second that keeps the size.
            exec(compile(content, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            _unload(name)
            raise
    _loaded[path], _sources[name] = name, content


def _unload(module: str) -> None:
    sys.modules.pop(module, None)
    for classes in registry.REGISTRIES.values():
        classes.forget(module)


def _names_another_module(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and (spec.origin is None or Path(spec.origin).resolve() != path)


def module_name(name: str) -> str:
    """The name under which a module, or a plugin file with this stem, is imported."""
    return next((real for file, real in _loaded.items() if file.stem == name), name)


def locate(target: str, key: str) -> Any:
    """The object that ``module:name`` (or ``module.name``) stands for. ``key`` is for messages."""
    source, _, name = target.rpartition(":" if ":" in target else ".")
    if not source:
        raise HarnessError(f"{key} must look like module:name, not '{target}'.")
    try:
        module = importlib.import_module(module_name(source))
    except ModuleNotFoundError as error:
        raise HarnessError(f"{key}={target}: {error}. Install it, or add plugins=FILE.py.") from error
    if not hasattr(module, name):
        raise HarnessError(f"{key}={target}: {source} has no '{name}'. {suggest(name, dir(module))}")
    return getattr(module, name)
