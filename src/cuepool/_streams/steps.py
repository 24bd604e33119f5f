"""Operators that call a function of the user's on one record at a time."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Final, NamedTuple

from .._fronts.sources import END, WAIT, Gap, Source
from .._values import checks
from .._values.callables import NEVER_AWAITABLE, is_awaitable, takes_context
from .._values.errors import FatalError, PoolCancelledError, chained, raisable, without_first_frame
from .errand import Errand
from .failure import Failure, take_decisions
from .scope import Opener, Scope
from .stages import Head, Stage

NOTHING: Final = Gap()  # this record gave no output: go on to the next


class UserFunction(NamedTuple):
    fn: Callable[..., Any]
    wants_ctx: bool


def check_function(option: str, fn: Any, usage: str) -> UserFunction:
    return UserFunction(fn, takes_context(option, checks.function(option, fn), usage))


class Step(Stage):
    """`map`, and the base of the others, which differ in what they `emit`."""

    needs_context = False
    handles_errors = False
    emit: Callable[[Any, Any], Any] | None = None

    def __init__(self, function: UserFunction, open_upstream: Opener, scope: Scope) -> None:
        before = Scope(
            scope.call,
            tracked=scope.tracked or function.wants_ctx or self.needs_context,
            handled=scope.handled or self.handles_errors,
        )
        super().__init__(open_upstream(before), before)
        self._fn, self._wants_ctx = function
        self._errand: Errand | None = None
        self._detour: Callable[[], Any] | None = None  # gives the rest of the current record
        self._value: Any = None
        self.record: Any = None
        self.closed = False

    def pull(self) -> Any:
        while True:
            if self._detour is not None:
                output = self._detour()
                if output is not NOTHING:
                    return output
                continue
            value = self.upstream.pull()
            if type(value) is Gap:
                if not self.handles_errors or value is WAIT or value is END:
                    return value
                value = self.describe_failure(value)
            elif self.handles_errors:
                return value
            try:
                if self.tracked:
                    self.record = record = self.call.record
                    record._signal = self.signal
                    result = self._fn(value, ctx=record) if self._wants_ctx else self._fn(value)
                else:
                    result = self._fn(value)
                if type(result) not in NEVER_AWAITABLE and is_awaitable(result):
                    self._await(value, result)
                    continue
                if self.emit is None:
                    return result
                output = self.emit(value, result)
            except (Exception, asyncio.CancelledError) as error:
                # This frame is in the traceback, and must not lead back to the error.
                return self.failed(value, without_first_frame(error))
            if output is not NOTHING:
                return output

    def describe_failure(self, gap: Gap) -> Failure:
        raise NotImplementedError

    def failed(self, value: Any, error: BaseException) -> Any:
        if isinstance(error, FatalError):
            raise error
        if isinstance(error, asyncio.CancelledError):
            error = chained(PoolCancelledError(), error)
        return Gap(raisable(error), value)

    def _await(self, value: Any, awaitable: Awaitable[Any]) -> None:
        if self._errand is None:
            self._errand = Errand(self.call, self)
            if self.closed:
                self._errand.close(None)
        self._errand.send(awaitable)
        self._value = value
        self._detour = self._collect

    def _collect(self) -> Any:
        assert self._errand is not None
        outcome = self._errand.pull()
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

    def close(self, reason: object) -> None:
        self.closed = True
        if self._detour is not None:
            self.signal.abort(reason)
        if self._errand is not None:
            self._errand.close(reason)
        super().close(reason)


class Filter(Step):
    def emit(self, value: Any, result: Any) -> Any:
        return value if result else NOTHING


class Tap(Step):
    def emit(self, value: Any, result: Any) -> Any:
        return value


class WithContext(Step):
    needs_context = True

    def emit(self, value: Any, result: Any) -> Any:
        if not isinstance(result, Mapping):
            raise checks.wrong_type("the result of with_context", "a mapping of fields", result)
        for name, field in result.items():
            self.record[name] = field
        return value


class FlatMap(Step):
    _children: Source | None = None

    def emit(self, value: Any, result: Any) -> Any:
        checks.items("the result of flat_map", result)
        self._children = Head(result, Scope(self.call))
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
        except Exception as error:
            self.call.record = self.record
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
    needs_context = handles_errors = True

    def describe_failure(self, gap: Gap) -> Failure:
        return Failure(gap.error, gap.input, gap.attempt, self.call.record, can_retry=False)

    def emit(self, value: Failure, result: Any) -> Any:
        self._outputs = [output for _, output in reversed(take_decisions(value))]
        self._detour = self._next_output
        return NOTHING

    def failed(self, value: Failure, error: BaseException) -> Any:
        gap = super().failed(value.input, chained(error, value.error))
        gap.attempt = value.attempt
        pushed = [output for kind, output in take_decisions(value) if kind == "push"]
        self._outputs = [gap, *reversed(pushed)]
        self._detour = self._next_output
        return self._next_output()

    def _next_output(self) -> Any:
        if not self._outputs:
            self._detour = None
            return NOTHING
        output = self._outputs.pop()
        if type(output) is Gap and isinstance(output.error, FatalError):
            raise output.error
        self.call.record = copy.copy(self.record) if self._outputs else self.record
        return output
