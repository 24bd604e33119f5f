"""Random pipelines give what a plain sequential model gives."""

from asyncio import sleep
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from cuepool import MapAsyncTimeoutError, Pool, Retry, pipeline, stream

from .. import loops
from .probes import Boom, Input, by_loop, by_to_list


@dataclass(frozen=True)
class Bad:
    """The model's record error."""

    code: int


@dataclass(frozen=True)
class Rule:
    """How a function treats each value: how long it takes, and whether it fails."""

    delays: tuple | None
    fails_every: int

    def fails(self, value):
        return bool(self.fails_every) and value % self.fails_every == 0

    def around(self, fn):
        def checked(value):
            if self.fails(value):
                raise Boom(value)
            return fn(value)

        async def later(value):
            await sleep(self.delays[value % len(self.delays)])
            return checked(value)

        return checked if self.delays is None else later


def scramble(value):
    return (value * 7 + 3) % 23


def children(value):
    return [value + n for n in range(value % 3)]


def code_of(error):
    return -1 if isinstance(error, MapAsyncTimeoutError) else error.args[0]


# Each stage below has `build`, which adds it to a pipeline, and `model`, which maps a list of
# (value or Bad, input) to another.


@dataclass(frozen=True)
class Plain:
    operator: str
    rule: Rule

    def build(self, chain, pool):
        fn = {
            "map": scramble,
            "filter": lambda value: value % 2,
            "tap": scramble,
            "flat_map": children,
            "with_context": lambda value: {"seen": value},
        }[self.operator]
        return getattr(chain, self.operator)(self.rule.around(fn))

    def outputs(self, value):
        if self.rule.fails(value):
            return [Bad(value)]
        return {
            "map": [scramble(value)],
            "filter": [value] * (value % 2),
            "flat_map": children(value),
        }.get(self.operator, [value])

    def model(self, records):
        for value, origin in records:
            for output in [value] if isinstance(value, Bad) else self.outputs(value):
                yield output, origin


@dataclass(frozen=True)
class MapAsync:
    rule: Rule
    concurrency: int
    extra_buffer: int
    ordered: bool
    recovery: str
    keys: int
    shared: bool

    def build(self, chain, pool):
        attempt = self.rule.around(scramble)

        def second_time_lucky(value, ctx):
            return attempt(value) if ctx.attempt == 1 else scramble(value)

        def hang(value):
            return sleep(99) if self.rule.fails(value) else attempt(value)

        fn, options = {
            "none": (attempt, {}),
            "futile retry": (attempt, {"retry": 1}),
            "retry": (second_time_lucky, {"retry": Retry(retries=1, min_delay=2)}),
            "push": (attempt, {"on_fail": lambda failure: failure.push(scramble(failure.input))}),
            "timeout": (hang, {"timeout": 5}),
        }[self.recovery]
        return chain.map_async(
            fn,
            concurrency=self.concurrency,
            buffer=self.concurrency + self.extra_buffer,
            ordered=self.ordered,
            key=(lambda value: value % self.keys) if self.keys else None,
            pool=pool if self.shared else None,
            **options,
        )

    def model(self, records):
        for value, origin in records:
            if isinstance(value, Bad):
                yield value, origin
            elif self.rule.fails(value) and self.recovery not in ("retry", "push"):
                yield Bad(-1 if self.recovery == "timeout" else value), origin
            else:
                yield scramble(value), origin


@dataclass(frozen=True)
class Errors:
    pushes: int
    passes_on: bool
    waits: bool

    def build(self, chain, pool):
        def decide(failure):
            for _ in range(self.pushes):
                failure.push(code_of(failure.error) + 1)
            if self.passes_on:
                failure.fail()

        async def decide_later(failure):
            await sleep(1)
            decide(failure)

        return chain.errors(decide_later if self.waits else decide)

    def model(self, records):
        for value, origin in records:
            if isinstance(value, Bad):
                yield from [(value.code + 1, origin)] * self.pushes
            if not isinstance(value, Bad) or self.passes_on:
                yield value, origin


@dataclass(frozen=True)
class Batch:
    size: int

    def build(self, chain, pool):
        return chain.batch(self.size).map(sum)

    def model(self, records):
        batch = []
        for record in [*records, None]:
            is_value = record is not None and not isinstance(record[0], Bad)
            if is_value:
                batch.append(record[0])
            if batch and (len(batch) == self.size or not is_value):
                yield sum(batch), str(batch)
                batch = []
            if record is not None and not is_value:
                yield record


@dataclass(frozen=True)
class Take:
    count: int

    def build(self, chain, pool):
        return chain.take(self.count)

    def model(self, records):
        left = self.count
        for record in records:
            yield record
            left -= not isinstance(record[0], Bad)
            if not left:
                return


rules = st.builds(
    Rule,
    st.none() | st.lists(st.integers(0, 3), min_size=1, max_size=4).map(tuple),
    st.sampled_from([0, 0, 2, 5, 11]),
)
operators = st.sampled_from(["map", "filter", "tap", "flat_map", "with_context"])
errors = st.builds(Errors, st.integers(0, 2), st.booleans(), st.booleans())


def stages(ordered):
    """Any stage whose output does not depend on the order of its input."""
    map_async = st.builds(
        MapAsync,
        rules,
        st.integers(1, 4),
        st.integers(0, 2),
        ordered,
        st.sampled_from(["none", "futile retry", "retry", "push", "timeout"]),
        st.integers(0, 3),
        st.booleans(),
    )
    return st.one_of(map_async, st.builds(Plain, operators, rules), errors)


ordered_stages = st.one_of(
    stages(st.just(True)), st.builds(Batch, st.integers(1, 4)), st.builds(Take, st.integers(1, 9))
)
inputs = st.lists(st.integers(0, 22), max_size=25)
runs = st.fixed_dictionaries(
    {
        "source": st.sampled_from(["list", "sync", "async", "slow"]),
        "consume": st.sampled_from([by_loop, by_to_list]),
        "slots": st.integers(1, 4),
        "with_inputs": st.booleans(),
    }
)


def expected(items, chain, with_inputs):
    records = [(item, str(item)) for item in items]
    for stage in chain:
        records = list(stage.model(records))
    outputs = []
    for value, origin in records:
        if isinstance(value, Bad):
            return [*outputs, value]
        outputs.append((value, origin) if with_inputs else value)
    return outputs


async def actual(items, chain, *, source, consume, slots, with_inputs):
    pool, built, outputs = Pool(slots), pipeline(), []
    for stage in chain:
        built = stage.build(built, pool)
    if with_inputs:
        built = built.map(lambda value, ctx: (value, str(ctx.input)))
    probe = Input(items, "sync" if source == "sync" else "async", source == "slow")
    try:
        await consume(
            stream(items if source == "list" else probe.source).through(built), outputs.append
        )
    except (Boom, MapAsyncTimeoutError) as error:
        outputs.append(Bad(code_of(error)))
    stats = pool.stats()
    assert not probe.is_open and (stats.running, stats.queued, stats.keys) == (0, 0, ())
    return outputs


each_loop = pytest.mark.parametrize("loop", loops.VIRTUAL)
quick = settings(max_examples=200, deadline=None, database=None)


@each_loop
@seed(1)
@quick
@given(items=inputs, chain=st.lists(ordered_stages, min_size=1, max_size=6), run=runs)
def test_an_ordered_pipeline_gives_the_models_outputs_in_order(loop, items, chain, run):
    outputs = loops.run(actual(items, chain, **run), loops.VIRTUAL[loop])
    assert outputs == expected(items, chain, run["with_inputs"])


@each_loop
@seed(2)
@quick
@given(items=inputs, chain=st.lists(stages(st.booleans()), min_size=1, max_size=6), run=runs)
def test_an_unordered_pipeline_gives_the_models_outputs_in_some_order(loop, items, chain, run):
    chain = [*chain, Errors(pushes=1, passes_on=False, waits=False)]
    outputs = loops.run(actual(items, chain, **run), loops.VIRTUAL[loop])
    assert Counter(outputs) == Counter(expected(items, chain, run["with_inputs"]))
