"""Importing Lightning without the libraries that it imports but that `--help` or a wrong option never needs."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

_DEFERRED_IN_LIGHTNING = ("torch._dynamo", "torch.utils.flop_counter")


def import_lightning() -> None:
    """Import Lightning in about half of its usual time. Each library that is left out is imported on first use."""
    with _suspend_garbage_collection():
        import torch

        with _defer_imports(), _defer_compiler_decorator(torch.compiler):
            import lightning.pytorch.cli  # noqa: F401


def _is_deferred(importer: str | None, module_name: str, _: tuple[str, ...] | None) -> bool:
    """Return whether the statement in `importer` that imports `module_name` takes effect only on first use."""
    importer = importer or ""
    if importer.startswith("lightning."):
        return module_name in _DEFERRED_IN_LIGHTNING
    # Lightning needs one base class of torchmetrics, which imports transformers, Matplotlib, hundreds of metrics, and
    # through `scipy.signal` most of SciPy.
    if importer.startswith("scipy.signal"):
        return not module_name.startswith("scipy.signal")
    return importer.startswith("torchmetrics")


@contextmanager
def _defer_imports() -> Iterator[None]:
    if sys.version_info < (3, 15):
        yield
        return
    previous_mode = sys.get_lazy_imports()
    previous_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(_is_deferred)
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


@contextmanager
def _defer_compiler_decorator(compiler: Any) -> Iterator[None]:
    """Apply `@torch.compiler.disable`, which imports the whole compiler, on a decorated function's first call."""
    disable = compiler.disable

    def disable_on_first_call(function: Callable[..., Any] | None = None, *args: Any, **kwargs: Any) -> Any:
        if function is None:
            return disable(function, *args, **kwargs)
        get_disabled_function = cache(lambda: disable(function, *args, **kwargs))

        @wraps(function)
        def call_disabled_function(*call_args: Any, **call_kwargs: Any) -> Any:
            return get_disabled_function()(*call_args, **call_kwargs)

        return call_disabled_function

    compiler.disable = disable_on_first_call
    try:
        yield
    finally:
        compiler.disable = disable


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Exclude the objects that the block creates from collections. Imported objects live until the exit anyway."""
    atexit.register(_unfreeze_for_triton)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _unfreeze_for_triton() -> None:
    """Triton reports its objects as leaks if frozen ones still refer to them at the exit."""
    if "triton" in sys.modules:
        gc.unfreeze()
