"""One pool, everything that its users can do to it, and the checks between two steps."""

import asyncio
import contextvars
import random
from collections import Counter
from contextlib import aclosing, suppress
from functools import partial

from cuepool import (
    AbortSignal,
    AnyOf,
    Breaker,
    Fair,
    Fulfilled,
    Hooks,
    Overloaded,
    Pool,
    PoolError,
    PoolFullError,
    Rate,
    Retry,
    stream,
)

from ..loops import now
from .witness import (
    EXPECTED,
    GRACE,
    Flaky,
    Task,
    Witness,
    perform,
    perform_on_any_key,
    perform_with_ctx,
    produce,
    submitter,
)

TICK = 0.25
PROMPT = [(None, "return", "obey")]
PATIENCE = 10_000  # seconds, after which a history that has not ended is taken to hang
RATES = [None, Rate(2), Rate(4, burst=2), Rate(1, per=0.5)]


async def hesitate(error):
    await asyncio.sleep(TICK)
    return True


RETRIES = [
    False,
    False,
    2,
    Retry(attempts=3, min_delay=0.5),
    Retry(attempts=3, backoff="exponential", min_delay=0.25),
    Retry(attempts=2, retry_if=hesitate),
]
BREAKERS = [None] * 5 + [
    Breaker(1, give_up=3),
    Breaker(2, give_up=0),
    Breaker(2, stop_on=Overloaded, scope="key"),
    Breaker(1, give_up=None, scope="pool"),
]
CHOICES = [AnyOf("a", "b"), AnyOf("b", "c", "a", prefer_first=True), AnyOf("c")]
BOUNDS = [{}] * 4 + [{"max_queued": 0}, {"max_queued": 3}, {"max_queued_per_key": 1}]


def is_held(key):
    return key.held_for or key.breaker != "closed"


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.witness = witness = Witness(rng.choice([1, 2, 3, 8]), rng.choice([1, 1, 2]))
        witness.nest, witness.note_breakers = self.nest, self.note_breakers
        self.paced = rng.random() < 0.3
        self.keys = rng.choice([[None], [None, "a", "b"], ["a", "a", "b", "c"]])
        self.outcomes = Counter() if rng.random() < 0.5 else None
        self.breaker = rng.choice(BREAKERS)
        self.pool = Pool(
            witness.concurrency.value,
            per_key_concurrency=witness.per_key.value,
            grace=GRACE,
            breaker=self.breaker,
            fair=rng.choice([False, False, True, Fair(by=len, weight=lambda tenant: 2)]),
            **rng.choice(BOUNDS),
            hooks=None if self.outcomes is None else self.hooks(),
        )
        self.signal = AbortSignal()
        self.handles = {}
        self.callers = []
        self.kept = []
        self.open_sources = 0
        self.gates = 0  # calls in progress that may hold back their own tasks
        self.new_rates = None  # checked from the next quiet moment on
        self.rates_apply_from = 0
        self.ending = False

    def hooks(self):
        def meddle(event):
            if not self.ending and self.rng.random() < 0.05:
                self.act(self.rng.choice(MEDDLING), self.rng.getrandbits(32))

        def outcome(event):
            self.outcomes[event.id] += 1
            self.witness.require(self.outcomes[event.id] == 1, "a task had two outcomes")
            meddle(event)

        return Hooks(
            on_start=meddle,
            on_retry=meddle,
            on_success=outcome,
            on_error=outcome,
            on_cancel=outcome,
        )

    def act(self, action, seed):
        """Run an action as one of a few submitters, each with variables of its own."""
        rng = random.Random(seed)

        def as_submitter():
            if origin := rng.choice([None, None, "x", "y"]):
                submitter.set(origin)
            try:
                getattr(self, action)(rng)
            except Exception as error:
                self.witness.require(False, f"{action} raised {error!r}")

        contextvars.Context().run(as_submitter)

    # Work

    def options(self, rng):
        return {
            "timeout": rng.choice([None, None, None, 0, 0.5, 1]),
            "retry": rng.choice(RETRIES),
            "signal": rng.choice([None, None, self.signal]),
            "deadline": rng.choice([None] * 5 + [0, 1, 2.5]),
        }

    def task(self, rng, keys):
        return Task(self.witness, rng, rng.choice(keys), submitter.get())

    def add(self, rng):
        options, fn = self.options(rng), rng.choice([perform, perform_with_ctx])
        for _ in range(rng.choice([1, 1, 4])):
            task = self.task(rng, self.keys)
            priority = rng.choice([0, 0, 0, 1, -1])
            with suppress(PoolFullError):
                handle = self.pool.add(fn, task, key=task.submitted(), priority=priority, **options)
                self.handles[handle] = task

    def spread(self, rng):
        """Tasks with a choice of keys, which other tasks use as plain ones."""
        key, options = rng.choice(CHOICES), self.options(rng)
        tasks = [self.task(rng, [key]) for _ in range(rng.choice([1, 3, 6]))]

        async def by_wrap(task):
            task.caller = asyncio.current_task()
            task.script = [step for step in task.script if step[1] != "scribble"] or PROMPT
            await self.pool.wrap(perform_on_any_key, key=key, **options)(task)

        async def by_map():
            await self.pool.map_settled(perform_on_any_key, tasks, key=key, **options)

        way = rng.randrange(3)
        if way == 0:
            self.call(by_map())
        for task in tasks if way else ():
            if way == 1:
                self.call(by_wrap(task))
            else:
                with suppress(PoolFullError):
                    self.handles[self.pool.add(perform_on_any_key, task, key=key, **options)] = task

    def run(self, rng):
        async def caller():
            task = self.task(rng, self.keys)
            result = await self.pool.run(perform, task, key=task.submitted(), **self.options(rng))
            assert result is task

        self.call(caller())

    def wrap(self, rng):
        async def caller():
            task = self.task(rng, self.keys)
            task.caller = asyncio.current_task()
            wrapped = self.pool.wrap(perform, key=Task.submitted, **self.options(rng))
            task.script = [step for step in task.script if step[1] != "scribble"]
            if task.script:
                assert await wrapped(task) is task

        self.call(caller())

    def slot(self, rng):
        async def caller():
            task, options = self.task(rng, self.keys), self.options(rng)
            task.caller = asyncio.current_task()
            task.script = [step for step in task.script if step[1] != "scribble"]
            del options["timeout"], options["retry"]
            if task.script:
                async with self.pool.slot(key=task.submitted(), **options):
                    await perform(task)

        self.call(caller())

    def wrapped_generator(self, rng, items):
        task = self.task(rng, self.keys)
        task.caller = asyncio.current_task()
        task.script = [step for step in task.script if step[1] != "scribble"] or PROMPT
        wrapped = self.pool.wrap(produce, key=lambda task, _: task.submitted(), **self.options(rng))
        return task, wrapped(task, items)

    def read_generator(self, rng):
        async def caller():
            items, pause = range(rng.randrange(4)), rng.choice([0, TICK, 2])
            _, generator = self.wrapped_generator(rng, items)
            async with aclosing(generator):
                seen = [await asyncio.sleep(pause, item) async for item in generator]
            assert seen == list(items)

        self.call(caller())

    def abandon_generator(self, rng):
        """Its caller leaves it half read. The world keeps that task, and so its error."""

        async def caller():
            _, generator = self.wrapped_generator(rng, range(2))
            await anext(generator)
            await asyncio.sleep(rng.choice([0, TICK, 2]))
            if rng.random() < 0.7:
                raise Flaky

        self.call(caller())
        self.kept.append(self.callers[-1])

    def fan_out(self, rng):
        """A wrapped call or a task whose work is all in its children."""
        task, options = self.task(rng, self.keys), self.options(rng)
        task.script = [(rng.choice([None, TICK]), "nest", "obey")]

        async def caller():
            if rng.random() < 0.5:
                await self.pool.run(perform, task, key=task.submitted(), **options)
            else:
                task.caller = asyncio.current_task()
                await self.pool.wrap(perform, key=Task.submitted, **options)(task)

        self.call(caller())

    async def nest(self, outer):
        async def child(is_wrapped):
            task = self.task(self.rng, self.keys)
            task.script = [(TICK, "return", "obey")]
            if not is_wrapped:
                return await self.pool.run(perform, task, key=task.submitted())
            task.caller = asyncio.current_task()
            self.witness.cancelled_callers.add(task.caller)  # its parent owes it no grace
            return await self.pool.wrap(perform, key=Task.submitted)(task)

        way, kinds = self.rng.randrange(3), self.rng.choices([False, True], k=2)
        if way == 0:
            await child(False)
        elif way == 1:
            await asyncio.gather(*map(child, kinds))
        else:
            try:
                async with asyncio.TaskGroup() as group:
                    for is_wrapped in kinds:
                        group.create_task(child(is_wrapped))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    def collection(self, rng):
        """Tasks, an input of some kind that gives them, and options."""
        options = self.options(rng)
        keyed = rng.random() < 0.5
        tasks = [self.task(rng, self.keys if keyed else [None]) for _ in range(rng.randrange(9))]
        if keyed:
            options["key"] = Task.submitted
        if rng.random() < 0.15:
            options["priority"] = lambda task: len(task.script[0][1]) % 3
        sources = [list, self.generator, self.async_generator, partial(self.wrapped_input, rng)]
        return tasks, rng.choice(sources)(tasks), options

    def wrapped_input(self, rng, tasks):
        task, generator = self.wrapped_generator(rng, tasks)
        task.caller = object()  # the task that reads the input, which the call's end cancels
        self.witness.cancelled_callers.add(task.caller)
        task.script = [(rng.choice([None, 0, TICK]), "return", "obey") for _ in range(3)]
        return generator

    def generator(self, tasks):
        self.open_sources += 1
        try:
            yield from tasks
        finally:
            self.open_sources -= 1

    async def async_generator(self, tasks):
        self.open_sources += 1
        try:
            for index, task in enumerate(tasks):
                if index % 3 == 2:
                    await asyncio.sleep(TICK)
                yield task
        finally:
            self.open_sources -= 1

    def map(self, rng):
        async def caller():
            tasks, source, options = self.collection(rng)
            options["buffer"] = rng.choice([None, None, 1, 5])
            if rng.random() < 0.5:
                assert await self.pool.map(perform, source, **options) == tasks
                assert all(task.returned for task in tasks)
                return
            try:
                records = await self.pool.map_settled(perform_with_ctx, source, **options)
            except PoolError as error:
                raise (
                    error.__cause__ if type(error) is PoolError else error
                ) from None  # its input's
            assert [record.item for record in records] == tasks
            assert all(it.item.returned for it in records if isinstance(it, Fulfilled))

        self.call(caller())

    def each(self, rng):
        async def caller():
            tasks, source, options = self.collection(rng)
            options["buffer"] = rng.choice([None, None, 2])
            results = self.pool.each(perform, source, settled=rng.random() < 0.6, **options)
            gated = options["buffer"] is None
            seen = await self.consume(results, rng, gated)
            assert seen is None or sorted(it.index for it in seen) == list(range(len(tasks)))

        self.call(caller())

    def stream(self, rng):
        async def caller():
            tasks, source, options = self.collection(rng)
            ordered, handled = rng.random() < 0.5, rng.random() < 0.6
            concurrency, buffer = rng.choice([(..., None), (2, None), (1, 4)])
            chain = stream(source).map_async(
                rng.choice([perform, perform_with_ctx]),
                pool=self.pool,
                concurrency=concurrency,
                buffer=buffer,
                ordered=ordered,
                **options,
            )
            if handled:
                chain = chain.errors(lambda failure: failure.push(failure.input))
            if rng.random() < 0.4:
                chain = chain.map_async(lambda task: asyncio.sleep(TICK, task), concurrency=2)
            seen = await self.consume(chain, rng, gated=concurrency is not ...)
            if seen is not None:
                assert (seen if ordered else sorted(seen, key=tasks.index)) == tasks

        self.call(caller())

    async def consume(self, results, rng, gated):
        """All the results, or None if the consumer left early."""
        seen, patience, pause = [], rng.choice([1, 3, 99, 99]), rng.choice([0, 0, TICK, 2])
        self.gates += gated
        try:
            async with results:
                async for result in results:
                    seen.append(result)
                    if len(seen) == patience:
                        return None
                    if pause:
                        await asyncio.sleep(pause)
            return seen
        finally:
            self.gates -= gated

    def wait(self, rng):
        async def caller():
            signal = rng.choice([None, self.signal])
            if rng.random() < 0.5:
                await self.pool.wait_for_size_below(2, signal=signal)
                assert self.pool.stats().queued < 2
            else:
                await self.pool.drain(signal=signal)

        self.call(caller())

    def call(self, caller):
        self.callers.append(asyncio.ensure_future(caller))

    # Control

    def cancel_handle(self, rng):
        if self.handles:
            rng.choice(list(self.handles)).cancel("by its handle")

    def cancel_caller(self, rng):
        if self.callers:
            self.witness.cancelled_callers.add(caller := rng.choice(self.callers))
            caller.cancel()

    def cancel_pool(self, rng):
        self.pool.cancel("all")

    def cancel_key(self, rng):
        rng.choice([self.pool.cancel, self.pool.clear_queue])("its key", key=rng.choice("ab"))

    def clear_queue(self, rng):
        self.pool.clear_queue("cleared")

    def abort(self, rng):
        signal, self.signal = self.signal, AbortSignal()
        signal.abort("aborted")

    def resize(self, rng):
        witness = self.witness
        witness.concurrency.set(rng.choice([1, 2, 3, 8]))
        if witness.per_key.greatest > 1:
            witness.per_key.set(rng.choice([1, 2, 3]))
        self.pool.resize(
            concurrency=witness.concurrency.value, per_key_concurrency=witness.per_key.value
        )

    def set_rates(self, rng):
        if self.paced:
            witness = self.witness
            rate, key_rate = rng.choice(RATES), rng.choice(RATES)
            self.pool.resize(rate=rate, per_key_rate=key_rate)
            self.new_rates = rate, key_rate
            witness.rate = witness.key_rate = None

    def pause(self, rng):
        self.witness.unpaused.set(False)
        self.pool.pause()

    def pause_key(self, rng):
        self.witness.unpaused_keys[key := rng.choice("ab")].set(False)
        self.pool.pause(key=key)

    def resume_key(self, rng):
        self.witness.unpaused_keys[key := rng.choice("ab")].set(True)
        self.pool.resume(key=key)

    def resume(self, rng):
        for setting in (self.witness.unpaused, *self.witness.unpaused_keys.values()):
            setting.set(True)
        self.pool.resume()

    # Checks

    async def check(self):
        """The loop is quiet: everything that was to happen at this instant has."""
        witness, stats = self.witness, self.pool.stats()
        witness.settle()
        self.check_rates_from_here()
        await self.collect_finished()
        assert not witness.broken, witness.broken
        assert stats.running == witness.running.total()
        for key in stats.keys:
            assert key.running == witness.running[key.key]
            assert key.queued or key.running or key.retrying or is_held(key) or key.waiting_for
        assert stats.completed == stats.succeeded + stats.failed + stats.cancelled
        statuses = Counter(handle.status for handle in self.handles)
        for status in ("queued", "running", "retrying"):
            assert 0 <= statuses[status] <= getattr(stats, status)
        if self.outcomes is not None:
            # An overdue attempt is reported at once, and counted when it ends.
            assert stats.completed <= len(self.outcomes) <= stats.completed + stats.running
        self.note_breakers()
        if stats.running < stats.concurrency and witness.unpaused.value and not self.gates:
            assert not self.may_start(stats), "a slot stood idle while a task could start"

    def note_breakers(self):
        if self.breaker is not None:
            stats = self.pool.stats()
            if {stats.breaker, *(key.breaker for key in stats.keys)} != {"closed"}:
                self.rates_apply_from = now() + 3  # work comes back by degrees

    def may_start(self, stats):
        witness = self.witness
        if not witness.is_open(None) or now() < self.rates_apply_from:
            return False
        unkeyed = stats.queued - sum(key.queued for key in stats.keys)
        taken = Counter({key.key: key.running + key.retrying for key in stats.keys})

        def has_room(key):
            return taken[key] < witness.per_key.value and witness.is_open(key)

        def may_start_first(key):
            if not isinstance(key.key, AnyOf):
                return has_room(key.key)
            # A retry goes first, and may have a reason to shun a key.
            return any(map(has_room, key.key.keys)) and not (key.retrying and self.breaker)

        return unkeyed or any(key.queued and may_start_first(key) for key in stats.keys)

    def check_rates_from_here(self):
        if self.new_rates is not None:
            witness = self.witness
            (witness.rate, witness.key_rate), self.new_rates = self.new_rates, None
            witness.starts.clear()
            self.rates_apply_from = max(self.rates_apply_from, now() + 2)

    async def collect_finished(self):
        for handle, task in list(self.handles.items()):
            assert handle.status != "running" or task.running
            if handle.done():
                del self.handles[handle]
                try:
                    assert await handle is task and task.returned
                except EXPECTED:
                    assert handle.status in ("failed", "cancelled")
        for caller in [caller for caller in self.callers if caller.done()]:
            self.callers.remove(caller)
            if not caller.cancelled() and not isinstance(caller.exception(), EXPECTED):
                caller.result()

    async def end(self):
        self.ending = True
        self.resume(None)
        async with asyncio.timeout(PATIENCE):
            if self.callers:
                await asyncio.wait(self.callers)
            await self.pool.drain()
        await asyncio.sleep(TICK)
        await self.check()
        stats = self.pool.stats()
        assert (stats.queued, stats.running, stats.retrying) == (0, 0, 0)
        assert [key for key in stats.keys if not is_held(key)] == []
        assert not (self.handles or self.open_sources)
        assert self.outcomes is None or len(self.outcomes) == stats.completed
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert not list(asyncio.get_running_loop().timers())


MEDDLING = ["add", "cancel_handle", "cancel_pool", "clear_queue", "abort", "resize", "map"]
ACTIONS = [
    *["add", "add", "run", "wrap", "slot", "map", "map", "each", "each", "stream", "stream"],
    *["cancel_handle", "cancel_caller", "cancel_key", "cancel_pool", "clear_queue", "abort"],
    *["wait", "resize", "set_rates", "pause", "resume", "resume"],
    *["read_generator", "abandon_generator", "fan_out", "pause_key", "resume_key", "spread"],
    "spread",
]


def history_of(seed, length):
    """Every other one keeps to a few kinds of step, so that rare pairs of them meet often."""
    rng = random.Random(seed)
    actions = ACTIONS if seed % 2 else [*rng.sample(ACTIONS, 7), "add", "resume"]
    return [(rng.choice(actions), rng.getrandbits(32)) for _ in range(length)]


async def simulate(seed, steps):
    """Each step is an action and a seed, which also picks its instant and its turn of the loop."""
    loop = asyncio.get_running_loop()
    errors = []
    loop.set_exception_handler(lambda loop, context: errors.append(context))
    world = World(seed)
    instant = 0

    def after_turns(turns, action, step_seed):
        if turns:
            loop.call_soon(after_turns, turns - 1, action, step_seed)
        else:
            world.act(action, step_seed)

    async def until_quiet():
        # Virtual time moves only when nothing is left to do at the current instant.
        await asyncio.sleep(instant + 1e-7 - loop.time())
        await world.check()

    for action, step_seed in steps:
        rng = random.Random(step_seed + 1)
        loop.call_at(instant + TICK, after_turns, rng.randrange(5), action, step_seed)
        # Some steps share an instant with the next, so that their actions race.
        for _ in range(rng.choice([0, 0, 1, 1, 2, 4])):
            instant += TICK
            await until_quiet()
    instant += TICK
    await until_quiet()
    await world.end()
    assert not errors, errors
