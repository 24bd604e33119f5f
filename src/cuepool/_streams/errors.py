"""The `errors` operator."""

from __future__ import annotations

import copy
from typing import Any

from .._fronts.sources import Gap
from .._values.errors import FatalError, chained
from .failure import Failure, take_decisions
from .steps import NOTHING, Step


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
