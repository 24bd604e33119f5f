"""OpenTelemetry for a pool: `Pool(10, hooks=cuepool.otel.hooks())`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._values.extras import require

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from ._values.hooks import Hooks

__all__ = ["hooks"]


def hooks(
    name: str | None = None,
    *,
    keys: bool = False,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> Hooks:
    """Return hooks that export a pool's metrics, and a span for each attempt.

    An attempt's span is a child of its submitter's, and is the current span while it runs.

    Args:
        name: Tells pools apart, as the attribute `cuepool.pool`. By default, the pool's own name.
        keys: Whether spans carry their task's key. Keys are often addresses or tokens, so the
            default is `False`.
        tracer_provider: By default, the global one.
        meter_provider: By default, the global one.

    Raises:
        PoolValidationError: If the `otel` extra is not installed.

    Example:
        ```python
        from cuepool import Pool, otel

        pool = Pool(10, hooks=otel.hooks("search"))
        ```
    """
    require("opentelemetry.trace", extra="otel", feature="cuepool.otel")
    from ._watching.telemetry import Telemetry

    return Telemetry(name, keys, tracer_provider, meter_provider)
