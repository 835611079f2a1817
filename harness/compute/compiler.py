"""Compiles a function of tensors with AOTInductor, and caches the result on disk.

The key is the list of torch calls that the function makes. It changes when the code would, a plugin's
included, and finding it needs none of the compiler's slow imports.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import logging
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness import archive
from harness.compute import rewrites

_READS_DATA = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}


class CannotCompile(Exception):
    pass


def available() -> bool:
    default = "clang++" if platform.system() == "Darwin" else "g++"
    return shutil.which(os.environ.get("CXX", default)) is not None


def cpu() -> dict[str, str]:
    """The CPU's model and features. Compiled code is built for them, and rounding depends on them."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().split("\n\n")[0].splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {
        "model": fields.get("model name") or platform.processor() or platform.machine(),
        "features": fields.get("flags") or fields.get("Features") or torch.backends.cpu.get_cpu_capability(),
    }


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HARNESS_CACHE") or home / "replay-harness")


class _Recorder(TorchFunctionMode):
    def __init__(self, arguments: Sequence[Tensor], forbidden: Sequence[Tensor]) -> None:
        super().__init__()
        self.tensors = {
            id(tensor): (i, tensor) for i, tensor in enumerate(arguments)
        }  # held, so ids stay unique
        self.forbidden = {id(tensor) for tensor in forbidden}
        self.lines = [repr([(tensor.dtype, tensor.shape) for tensor in arguments])]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", None), "__name__", "") + getattr(func, "__name__", "")
        if name in _READS_DATA:
            raise CannotCompile(f"it reads a tensor's value in Python ({name})")
        self.lines.append(f"{getattr(func, '__module__', '')}.{name}{self._describe([args, kwargs or {}])}")
        result = func(*args, **kwargs or {})
        for item in result if isinstance(result, tuple | list) else [result]:
            if isinstance(item, Tensor):
                self.tensors.setdefault(id(item), (len(self.tensors), item))
        return result

    def _describe(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._describe(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return [self._describe(item) for item in value]
        if isinstance(value, Tensor):
            if id(value) in self.tensors:
                return f"t{self.tensors[id(value)][0]}"
            if id(value) in self.forbidden:
                raise CannotCompile("it reaches the state other than as state[NAME]")
            value = value.detach().numpy()  # a constant, which is compiled in
        if hasattr(value, "tobytes"):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        return value


def _key(
    function: Callable[..., Any], tensors: Sequence[Tensor], forbidden: Sequence[Tensor], source: str
) -> str:
    def calls() -> list[str]:
        copies = [tensor.clone() for tensor in tensors]
        with _Recorder(copies, forbidden) as recorder:
            function(*copies)
        return recorder.lines

    with torch.random.fork_rng([]):
        before = torch.get_rng_state()
        first, second = calls(), calls()
        if not torch.equal(before, torch.get_rng_state()):
            raise CannotCompile("it draws from torch's generator, not from context.uniform or context.normal")
    if first != second:
        raise CannotCompile("it does something else on each call")
    setting = [
        torch.__version__,
        torch.get_num_threads(),
        cpu(),
        platform.libc_ver(),
        inspect.getsource(rewrites),
        source,
    ]
    return hashlib.sha256(repr([first, setting]).encode()).hexdigest()[:32]


def load(
    function: Callable[..., Any], tensors: Sequence[Tensor], forbidden: Sequence[Tensor], source: str
) -> Callable[[list[Tensor]], Any]:
    """``function`` as native code for a list like ``tensors``. It must not close over ``forbidden``."""
    key = _key(function, tensors, forbidden, source)
    try:
        folder = cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        # The system frees the lock of a killed process. An entry's name holds its checksum.
        with FileLock(folder / f"{key}.lock"):
            for entry in folder.glob(f"{key}-*.pt2"):
                if entry.stem == f"{key}-{_checksum(entry.read_bytes())}":
                    break
                entry.unlink()
            else:
                package = _build(function, tensors)
                entry = folder / f"{key}-{_checksum(package)}.pt2"
                with archive.atomic(entry) as file:
                    file.write(package)
            return torch._C._aoti.AOTIModelPackageLoader(str(entry), "model", True, 1, -1).run
    except (OSError, RuntimeError, TypeError) as error:
        raise CannotCompile(f"its cache cannot be used ({_brief(error)}); HARNESS_CACHE moves it") from error


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"


def _build(function: Callable[..., Any], tensors: Sequence[Tensor]) -> bytes:
    from torch._inductor import aoti_compile_and_package
    from torch._inductor.utils import fresh_cache

    logging.getLogger("torch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = tuple(tensor.clone() for tensor in tensors)
        try:
            graph = rewrites.trace(function, example)
        except Exception as error:
            raise CannotCompile(f"it does not trace ({_brief(error)})") from error
        # Inductor keeps files of its own, which a kill can tear. The second try starts without them.
        package = Path(scratch, "code.pt2")
        for inductor_cache in (contextlib.nullcontext, fresh_cache):
            try:
                with inductor_cache():
                    program = torch.export.export(graph, example)
                    aoti_compile_and_package(
                        program, package_path=str(package), inductor_configs=dict(rewrites.OPTIONS)
                    )
                return package.read_bytes()
            except Exception as error:
                failure = error
        raise CannotCompile(f"the compiler failed ({_brief(failure)})") from failure
