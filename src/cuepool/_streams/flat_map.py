"""The `flat_map` operator."""

from __future__ import annotations

import asyncio
import copy
from typing import Any

from .._fronts.sources import END, WAIT, Source
from .._values import checks
from .scope import Scope
from .stages import Head
from .steps import NOTHING, Step


class FlatMap(Step):
    name = "flat_map"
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
