"""The compiled kernels of h4m-fast, and the choice among their SIMD builds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def _load(name: str) -> ModuleType:
    try:
        return import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise ImportError(
            "the compiled kernels of h4m-fast are missing: run `pip install .` in its checkout"
        ) from error


def available() -> tuple[str, ...]:
    """Return the builds that this machine can run, fastest last."""
    supported = _load("baseline").supported_builds()
    return ("baseline", *(name for name in supported if find_spec(f"{__name__}.{name}")))


def _choose(name: str) -> ModuleType:
    if name not in available():
        raise ImportError(
            f"H4M_SIMD asks for the {name!r} build; this machine runs {', '.join(available())}"
        )
    return _load(name)


_active = _choose(os.environ.get("H4M_SIMD", "").lower() or available()[-1])


def active() -> ModuleType:
    """Return the build in use."""
    return _active


def active_name() -> str:
    """Return the name of the build in use."""
    return _active.__name__.rpartition(".")[2]


@contextmanager
def using(name: str) -> Iterator[None]:
    """Switch the whole process to another build, for tests and benchmarks."""
    global _active
    previous, _active = _active, _choose(name)
    try:
        yield
    finally:
        _active = previous
