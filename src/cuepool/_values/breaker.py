"""The settings of a circuit breaker."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from . import checks
from .checks import Duration
from .retry import ErrorTest, as_predicate


class DefaultGiveUp(int):
    """Tells the default `give_up` from the same number given on purpose."""


@dataclass(frozen=True)
class Breaker:
    """Holds work back during an outage, so that tasks do not use up their attempts.

    Pass it as `Pool(breaker=...)`; `Pool.for_http` has one already. An open breaker makes tasks
    wait, and does not fail them. Each change of its state is logged, and goes to the hook
    `on_breaker`.

    Give the pool's retries a delay. With none, the first tasks to fail can use up their attempts
    before the breaker has seen an outage.

    **It opens** when `failures` tasks in a row have failed, or when all that can start have failed,
    if those are three or more and untried work waits behind them. In a collection or a stream, once
    a few tasks in a row have failed, retries give way to untried items until one succeeds. Other
    retries give way to untried tasks of the same kind of call, but a single call with a deadline
    keeps its turn.

    **It counts** the errors that `when` names, and an attempt that hangs until its timeout or for
    half of its deadline. It does not count a 429 that names its wait, which only holds work back.
    Nor does it count a task or a key that failed while others succeeded, or an item that fails as
    its journal says it did before.

    **It probes** with one task at a time, at most 100 times in ten minutes, and never before a wait
    that the service named has ended. Each probe takes an untried item about twice as far ahead as
    the last, which gets past a run of bad items. A collection reads ahead for that, unless it has
    `buffer=` or a concurrency of 1. A stream keeps to its window, and a key to its order.

    **A probe costs its task no attempt**, if its retry policy would retry that error. Once a probe
    has failed, the attempts that failed since the service last answered are free too. Without
    retries, a task still runs only once. With no untried task left to probe with, the error
    decides. After no connection, a 502, 503, 504 or an overload, the tasks wait and take turns to
    probe. After any other error they use up their attempts. So may one or two tasks that are all
    that can start.

    **It closes** on one success. Work comes back in doubling steps, unless the previous outage
    ended less than a minute before.

    **It gives up** after `give_up` seconds of probing, or on `stop_on` errors. Tasks other than
    probes then fail with `BreakerOpenError`, and the pool's breaker stops collections and streams
    with it. New work probes again, and `Pool.clear_holds` closes it at once.

    Args:
        failures: How many tasks in a row must fail, by default 10. A key's breaker counts that
            key's tasks. The pool's counts tasks of different keys, or of none.
        when: The errors that suggest an outage: an exception class, a tuple of them, or a plain
            function as for `retry_if`. By default, all that `retry_if` does not turn down.
        stop_on: The errors that only a person can mend, such as a revoked API key, in the same
            forms. By default there are none. A key gives up after `failures` of them in a row, and
            other keys go on. Without keys, the pool gives up after `failures` probes have been
            denied, so a run of denied items does not stop a job.
        give_up: The seconds of probing after which it gives up: `None` for never, and 0 to fail
            fast. The default is 600, but a host that has never taken a connection, while others
            answer, gets only the time of one task's retries.
        scope: `"key"` keeps a breaker for each key, and `"pool"` one for the whole pool. By
            default, `"both"`.

    Raises:
        PoolValidationError: If an argument has a bad value.

    Example:
        ```python
        from cuepool import Breaker, Pool, Retry

        calls = []


        async def save(row):
            calls.append(row)
            if len(calls) <= 3:
                raise ConnectionRefusedError
            return row


        retry = Retry(attempts=2, min_delay=0.1)
        pool = Pool(1, retry=retry, breaker=Breaker(3, when=ConnectionError, give_up=60))
        assert await pool.map(save, range(10)) == list(range(10))
        ```
    """

    failures: int = 10
    _: KW_ONLY
    when: ErrorTest | None = None
    stop_on: ErrorTest | None = None
    give_up: Duration | None = DefaultGiveUp(600)  # noqa: RUF009  # it is immutable
    scope: Literal["both", "key", "pool"] = "both"

    def __post_init__(self) -> None:
        checks.count("failures", self.failures)
        checks.optional_duration("give_up", self.give_up)
        if self.scope not in ("both", "key", "pool"):
            raise checks.invalid("scope", '"both", "key" or "pool"', self.scope)
        for option, test in (("when", self.when), ("stop_on", self.stop_on)):
            as_predicate(option, test)
            if callable(test):
                checks.plain_function(option, test)
