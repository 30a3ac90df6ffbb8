"""Runs a function, a coroutine or a generator inside a run or a step."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast

from opentelemetry import context

if TYPE_CHECKING:
    from tracekeep.agent.scope import Scope

F = TypeVar("F", bound=Callable[..., Any])

_DATA: Final = (str, bytes, int, float, list, tuple, dict, set, frozenset, type(None))


def decorated(function: F, make: Callable[[], "Scope"]) -> F:
    """The arguments are the input and the result is the output. What is yielded is not recorded."""
    signature = inspect.signature(function)

    def scope_for(args: Any, kwargs: Any) -> "Scope":
        scope = make()
        if scope.given is None:
            scope.given = _arguments(signature, args, kwargs)
        return scope

    def call(*args: Any, **kwargs: Any) -> Any:
        with scope_for(args, kwargs) as scope:
            return _returned(scope, function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        async with scope_for(args, kwargs) as scope:
            return _returned(scope, await function(*args, **kwargs))

    def generate(*args: Any, **kwargs: Any) -> Any:
        inner = function(*args, **kwargs)
        advance, sent = inner.send, None
        with scope_for(args, kwargs) as scope:
            while True:
                try:
                    item = advance(sent)
                except StopIteration as stop:
                    return _returned(scope, stop.value)
                try:
                    with _suspended(scope):
                        advance, sent = inner.send, (yield item)
                except BaseException as thrown:
                    advance, sent = inner.throw, thrown

    async def generate_async(*args: Any, **kwargs: Any) -> Any:
        inner = function(*args, **kwargs)
        advance, sent = inner.asend, None
        async with scope_for(args, kwargs) as scope:
            while True:
                try:
                    item = await advance(sent)
                except StopAsyncIteration:
                    return
                try:
                    with _suspended(scope):
                        advance, sent = inner.asend, (yield item)
                except BaseException as thrown:
                    advance, sent = inner.athrow, thrown

    wrapper: Callable[..., Any] = call
    if inspect.iscoroutinefunction(function):
        wrapper = call_async
    elif inspect.isgeneratorfunction(function):
        wrapper = generate
    elif inspect.isasyncgenfunction(function):
        wrapper = generate_async
    return cast(F, functools.wraps(function)(wrapper))


@contextmanager
def _suspended(scope: "Scope") -> Iterator[None]:
    """Between items, the consumer's own span is the current one, in whichever thread or task."""
    inside = context.get_current()
    context.detach(scope.token)
    try:
        yield
    finally:
        scope.token = context.attach(inside)


def _returned(scope: "Scope", result: Any) -> Any:
    if result is not None and scope.made is None:
        scope.output(_as_data(result))
    return result


def _arguments(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any] | None:
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError:  # the call itself will say what is wrong
        return None
    named = {name: _as_data(value) for name, value in bound.items() if name not in ("self", "cls")}
    return named or None


def _as_data(value: Any) -> Any:
    """A client or a lazy query is not content, and turning it into text could run its code."""
    is_data = isinstance(value, _DATA) or is_dataclass(value) or hasattr(type(value), "model_dump")
    return value if is_data or type(value).__module__ in _VALUE_MODULES else type(value).__name__


_VALUE_MODULES: Final = ("datetime", "decimal", "uuid", "pathlib")
