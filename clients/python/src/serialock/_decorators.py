"""Helpers of the context managers and decorators."""

import inspect
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

type KeySource[K] = K | Callable[..., K]
"""A key, or a function that computes it from the arguments of the decorated function."""


def compute_key[K](source: KeySource[K], args: tuple[Any, ...], kwargs: dict[str, Any]) -> K:
    return source(*args, **kwargs) if callable(source) else source


def require_plain_function(function: Callable[..., object]) -> None:
    """Refuses a function whose body would run after the decorator has released its grant."""
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{function!r} is a coroutine function: use serialock.asyncio")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function!r} is a generator function: use a with block inside it")


@contextmanager
def bind_variable[T](variable: ContextVar[T | None], value: T | None) -> Generator[None]:
    """Unlike `ContextVar.reset`, it allows the block to end in another context.

    Web frameworks run the two halves of a dependency on different threads.
    """
    previous = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(previous)
