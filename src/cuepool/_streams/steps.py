"""Operators that call a function of the user's on one record at a time."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from .._feed.sources import END, NOTHING, WAIT, Gap, Source
from .._values import checks
from .._values.callables import NEVER_AWAITABLE, asks_for, is_awaitable, name_of, takes_context
from .._values.errors import (
    FatalError,
    PoolCancelledError,
    add_note,
    chained,
    raisable,
    without_first_frame,
)
from .awaiter import Awaiter
from .failure import Failure, take_decisions
from .stages import Downstream, Head, Opener, Stage


class UserFunction(NamedTuple):
    fn: Callable[..., Any]
    wants_ctx: bool


def check_function(option: str, fn: Any, usage: str) -> UserFunction:
    checks.function(option, fn)
    if hasattr(fn, "__wrapped__"):  # a decorator may supply arguments of its own
        return UserFunction(fn, asks_for(fn, "ctx", 1))
    return UserFunction(fn, takes_context(option, fn, usage))


def record_error(error: BaseException, value: Any, where: str) -> Gap:
    """What an operator gives in place of `value` when its function raises. It raises if fatal."""
    if isinstance(error, asyncio.CancelledError):
        error = chained(PoolCancelledError(), error)
    error = raisable(error)
    add_note(error, f"cuepool: in {where}")
    if isinstance(error, FatalError):
        raise error
    return Gap(error, value)


class Step(Stage):
    """`map`, and the base of the others, which differ in what they `emit`."""

    name = "map"
    needs_context = False
    handles_errors = False
    emit: Callable[[Any, Any], Any] | None = None

    def __init__(
        self, function: UserFunction, open_upstream: Opener, downstream: Downstream
    ) -> None:
        before = Downstream(
            downstream.call,
            tracked=downstream.tracked or function.wants_ctx or self.needs_context,
            handled=downstream.handled or self.handles_errors,
        )
        super().__init__(open_upstream(before), before)
        self._fn, self._wants_ctx = function
        self._awaiter: Awaiter | None = None
        self._detour: Callable[[], Any] | None = None  # gives the rest of the current record
        self._value: Any = None
        self.record: Any = None
        self.closed = False
        self.pull = self._make_pull()  # type: ignore[method-assign]

    def _make_pull(self) -> Callable[[], Any]:
        # Every kind of step runs this code, and attributes of `self` would each be looked up the
        # slow way, since its class keeps changing. Closure variables cost the same for all.
        pull_upstream, call, fn, emit = self.upstream.pull, self.call, self._fn, self.emit
        handles_errors, tracked = self.handles_errors, self.tracked
        is_filter = type(self) is Filter

        def pull() -> Any:
            while True:
                if self._detour is not None:
                    value = None  # a `Failure`, whose error can keep this frame alive
                    output = self._detour()
                    if output is not NOTHING:
                        return output
                    continue
                value = pull_upstream()
                if type(value) is Gap:
                    if not handles_errors or value is WAIT or value is END:
                        return value
                    value = self.describe_failure(value)
                elif handles_errors:
                    return value
                try:
                    if tracked:
                        self.record = record = call.record
                        if self._wants_ctx:
                            record._signal = self.signal
                            result = fn(value, ctx=record)
                        else:
                            result = fn(value)
                        call.record = record  # it may have made a pool's stage read on
                    else:
                        result = fn(value)
                    if is_filter and result is True:
                        return value
                    if type(result) not in NEVER_AWAITABLE and is_awaitable(result):
                        self._await(value, result)
                        continue
                    if emit is None:
                        return result
                    output = emit(value, result)
                except (Exception, asyncio.CancelledError) as error:
                    output = self.failed(value, without_first_frame(error))
                if output is not NOTHING:
                    return output

        return pull

    def describe_failure(self, gap: Gap) -> Failure:
        raise NotImplementedError

    def failed(self, value: Any, error: BaseException) -> Any:
        self.call.failed += not self.handles_errors
        self.call.record = self.record
        return record_error(error, value, f"{self.name}({name_of(self._fn)})")

    def _await(self, value: Any, awaitable: Awaitable[Any]) -> None:
        if self._awaiter is None:
            self._awaiter = Awaiter(self.call, self, on_fatal=self._end_stream)
            if self.closed:
                self._awaiter.close(None)
        self._awaiter.send(awaitable)
        self._value = value
        self._detour = self._collect

    def _collect(self) -> Any:
        assert self._awaiter is not None
        outcome = self._awaiter.pull()
        if outcome is WAIT or outcome is END:
            return outcome
        (result, error), value = outcome, self._value
        self._detour = self._value = None
        self.call.record = self.record
        if error is not None:
            return self.failed(value, error)
        try:
            return result if self.emit is None else self.emit(value, result)
        except Exception as emit_error:
            return self.failed(value, emit_error)

    def _end_stream(self) -> None:
        """A full window would not pull the fatal error, and its calls would run on."""
        if self.call.groups and self._detour is not None and not self.closed:
            try:
                self._collect()
            except FatalError as error:
                self.call.doom(error)
                self.call.stop(error)

    def close(self, reason: object) -> None:
        self.closed = True
        if self._detour is not None:
            self.signal.abort(reason)
        if self._awaiter is not None:
            self._awaiter.close(reason)
        super().close(reason)


class Filter(Step):
    name = "filter"

    def emit(self, value: Any, result: Any) -> Any:
        return value if result else NOTHING


class TakeWhile(Step):
    name = "take_while"

    def emit(self, value: Any, result: Any) -> Any:
        if result:
            return value
        self.close(None)
        self._detour = lambda: END  # the stages before it may still have values in hand
        return END

    def close(self, reason: object) -> None:
        if not self.closed:
            super().close(reason)


class Tap(Step):
    name = "tap"

    def emit(self, value: Any, result: Any) -> Any:
        return value


class WithContext(Step):
    name = "with_context"
    needs_context = True

    def emit(self, value: Any, result: Any) -> Any:
        if not isinstance(result, Mapping):
            raise checks.wrong_type("the result of with_context", "a mapping of fields", result)
        for name, field in result.items():
            self.record[name] = field
        return value


class FlatMap(Step):
    name = "flat_map"
    _children: Source | None = None

    def emit(self, value: Any, result: Any) -> Any:
        checks.items("the result of flat_map", result)
        self._children = Head(result, Downstream(self.call))
        self._children.connect(self)
        if self.closed:
            self._children.close(None)
        self._value = value
        self._detour = self._next_child
        return NOTHING

    def _next_child(self) -> Any:
        assert self._children is not None
        try:
            child = self._children.pull()
        except (Exception, asyncio.CancelledError) as error:
            return self.failed(self._leave_record(), error)
        if child is END:
            self._leave_record()
            return NOTHING
        if self.tracked and child is not WAIT:
            self.call.record = copy.copy(self.record)
        return child

    def _leave_record(self) -> Any:
        value = self._value
        self._detour = self._children = self._value = None
        return value

    def close(self, reason: object) -> None:
        if self._children is not None:
            self._children.close(reason)
        super().close(reason)


class Errors(Step):
    """A step whose value is a `Failure`, and whose outputs are what the handler decided."""

    name = "errors"
    needs_context = handles_errors = True

    def describe_failure(self, gap: Gap) -> Failure:
        record = self.call.record
        record._signal = self.signal
        return Failure(gap.take_error(), gap.input, gap.attempt, record, can_retry=False)

    def emit(self, value: Failure, result: Any) -> Any:
        return self._give([output for _, output in take_decisions(value)])

    def failed(self, value: Failure, error: BaseException) -> Any:
        pushed = [output for kind, output in take_decisions(value) if kind == "push"]
        gap = super().failed(value.input, chained(error, value.error))
        gap.attempt = value.attempt
        return self._give([*pushed, gap])

    def _give(self, outputs: list[Any]) -> Gap:
        if outputs:
            self.call.added += len(outputs) - 1
            self._outputs = outputs[::-1]
            self._detour = self._next_output
        else:
            self.call.dropped += 1
        return NOTHING

    def _next_output(self) -> Any:
        output = self._outputs.pop()
        if type(output) is Gap and isinstance(output.error, FatalError):
            raise output.take_error()
        if self._outputs:
            self.call.record = copy.copy(self.record)
        else:
            self.call.record, self._detour = self.record, None
        return output
