"""What a function's compiled code does and names, apart from how its source is laid out.

Line breaks change the bytecode: the compiler merges instructions and shortens jumps only within a
line. So the digest is that of the flow graph, with those optimizations undone or completed.
"""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

from .digests import digest_of
from .secrets import is_secret, is_secret_name

_NO_EFFECT = {"NOP", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN"}
_GOTO = {"JUMP", "JUMP_NO_INTERRUPT"}
_EXITS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_CHECK": "LOAD_FAST"}
_OPPOSITES = {"POP_JUMP_IF_TRUE": "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_VARIABLES = {*dis.haslocal, *dis.hasfree}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_LOADS = {"LOAD_FAST", "LOAD_DEREF", "LOAD_ATTR", *_GLOBAL_LOADS}
_ASSIGNMENTS = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"}
_GROWING_METHODS = {"append", "appendleft", "extend", "add"}
_LAYOUT_NAMES = {"__doc__", "__firstlineno__", "__qualname__"}
_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_COROUTINE
_FORMAT_FIELD = re.compile(r"\{\w*\.([\w.]+)")


@dataclass(slots=True)
class Usage:
    """How code uses names. It follows no data flow: all variables of one name count as one."""

    globals: set[str] = field(default_factory=set)
    # ("settings", "model") for `settings.model`, and ("a", "b") and ("b", "c") for `a.b.c`.
    pairs: set[tuple[str, str]] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)  # those read from anything
    local_attributes: set[str] = field(default_factory=set)  # those read from a local variable
    escaping: set[str] = field(default_factory=set)  # passed on or called, so put to any use
    assigned: set[str] = field(default_factory=set)  # with "[]" for any `x[key] = ...`
    # ("stats", "errors") for `stats.errors += 1` or `.append(...)`, with "" for a variable.
    grown: set[tuple[str, str]] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    imports: set[tuple[int, str]] = field(default_factory=set)  # the leading dots, and the rest

    def add(self, other: Usage) -> None:
        for it in fields(self):
            getattr(self, it.name).update(getattr(other, it.name))

    def add_text(self, text: str) -> None:
        """A template such as "{settings.model}" names attributes too."""
        for chain in _FORMAT_FIELD.findall(text):
            self.attributes.update(chain.split("."))

    def size(self) -> int:
        return sum(len(getattr(self, it.name)) for it in fields(self))


@dataclass(slots=True, eq=False)
class _Step:
    op: str
    argument: Any = None
    next: _Step | None = None
    target: _Step | None = None  # of its jump
    handler: _Step | None = None  # of what it raises


@lru_cache(1024)
def analyse(code: CodeType) -> tuple[str, Usage]:
    """The digest and the usage of `code`, with the functions and classes that it defines."""
    all_steps = _steps(code)
    steps = [step for step in all_steps if step.op not in _NO_EFFECT]
    _blank_constants(steps)
    usage = _usage(code, steps)
    _apply_swaps(steps)
    # Parameters and locals count by their place, so renaming one changes nothing.
    places = {name: place for place, name in enumerate(code.co_varnames + code.co_cellvars)}
    for step in steps:
        if step.op == "LOAD_CONST":
            step.argument = _constant(step.argument, usage)
        elif dis.opmap.get(step.op) in _VARIABLES:
            step.argument = places.get(step.argument, step.argument)
    signature = code.co_argcount, code.co_kwonlyargcount, code.co_flags & _SIGNATURE_FLAGS
    return digest_of(ascii((signature, _flow_graph(all_steps)))), usage


def _steps(code: CodeType) -> list[_Step]:
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    at = {it.offset: list(_split(it, code)) for it in instructions}
    for it in instructions:
        if it.opcode in _JUMPS:
            at[it.offset][0].target = at[it.argval][0]
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2):
            for step in at.get(offset, ()):
                step.handler = at[entry.target][0]
    steps = [step for parts in at.values() for step in parts]
    for step, following in pairwise(steps):
        step.next = step.target if step.op in _GOTO else None if step.op in _EXITS else following
    return steps


def _split(instruction: dis.Instruction, code: CodeType) -> Iterator[_Step]:
    op = re.sub("_BORROW|_FORWARD|_BACKWARD", "", instruction.opname)
    op = _SYNONYMS.get(op, op)
    if instruction.opcode in dis.hasconst:
        yield _Step("LOAD_CONST", code.co_consts[instruction.arg or 0])
        if op != "LOAD_CONST":
            yield _Step(op)
    elif op == "LOAD_SMALL_INT":
        yield _Step("LOAD_CONST", instruction.arg)
    elif op.count("_FAST") == 2:  # two in one, such as STORE_FAST_LOAD_FAST
        yield from map(_Step, re.findall("[A-Z]+_FAST", op), instruction.argval)
    elif instruction.opcode in dis.hasname or instruction.opcode in _VARIABLES:
        yield _Step(op, instruction.argval)
    else:
        yield _Step(op, None if instruction.opcode in _JUMPS else instruction.arg)


def _blank_constants(steps: list[_Step]) -> None:
    """Those of `api_key = "..."` and `f(api_key="...")`, and a class's line and docstring."""
    for place, step in enumerate(steps[:-1]):
        following = steps[place + 1]
        if step.op != "LOAD_CONST":
            continue
        if following.op.startswith("STORE_"):
            if following.argument in _LAYOUT_NAMES or is_secret(following.argument, step.argument):
                step.argument = None
        elif following.op in ("KW_NAMES", "CALL_KW", "BUILD_CONST_KEY_MAP"):
            _blank_keywords(step.argument, reversed(steps[max(place - 100, 0) : place]))
        elif type(step.argument) is str and _is_entry(steps, place):
            following.argument = None


def _blank_keywords(names: tuple[Any, ...], earlier: Iterator[_Step]) -> None:
    """From the last argument back, for as long as each is a constant or a dotted name."""
    loads = (step for step in earlier if step.op != "LOAD_ATTR")
    for name, step in zip(reversed(names), loads, strict=False):
        if not step.op.startswith("LOAD_"):
            return
        if step.op == "LOAD_CONST" and is_secret(name, step.argument):
            step.argument = None


def _is_entry(steps: list[_Step], place: int) -> bool:
    """Whether this and the next constant are a dict's last entry, and a secret one."""
    ops = [step.op for step in steps[place + 1 : place + 3]]
    return ops == ["LOAD_CONST", "BUILD_MAP"] and is_secret_name(steps[place].argument)


def _apply_swaps(steps: list[_Step]) -> None:
    """In place of a SWAP before stores, exchange the stores, as the compiler does within a line."""
    stores: list[_Step] = []  # those that come next, the nearest last
    for step in reversed(steps):
        if step.op in ("STORE_FAST", "POP_TOP"):
            stores.append(step)
        elif step.op == "SWAP" and step.argument <= len(stores):
            a, b = stores[-1], stores[-step.argument]
            a.op, a.argument, b.op, b.argument = b.op, b.argument, a.op, a.argument
            step.op = "NOP"
        else:
            stores = []


def _usage(code: CodeType, steps: list[_Step]) -> Usage:
    usage = Usage(grown=set(_grown(code, steps)))
    cells = {*code.co_cellvars, *code.co_freevars}
    receiver = code.co_varnames[0] if code.co_argcount else ""
    steps = [step for step in steps if (step.op, step.argument) != ("COPY", 1)]  # as in `a.b += 1`
    for place, step in enumerate(steps[:-1]):
        op, name, following = step.op, step.argument, steps[place + 1]
        if op in _GLOBAL_LOADS:
            usage.globals.add(name)
        elif op in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            usage.attributes.add(name)
        elif op in _ASSIGNMENTS:
            usage.assigned.add(name)
        elif op in ("STORE_SUBSCR", "STORE_SLICE"):
            usage.assigned.add("[]")
        elif op == "IMPORT_NAME":
            level, members = steps[place - 2].argument, steps[place - 1].argument or ()
            modules = [name, *(f"{name}.{member}".lstrip(".") for member in members)]
            usage.imports.update((level, module) for module in modules)
        if op not in _LOADS or (op == "LOAD_FAST" and name in cells):  # that only makes a closure
            continue
        if following.op == "LOAD_ATTR":
            usage.pairs.add((name, following.argument))
            if op in ("LOAD_FAST", "LOAD_DEREF") and name not in ("self", "cls"):
                usage.local_attributes.add(following.argument)
        elif following.op != "STORE_ATTR":
            usage.escaping.add(receiver if name == "super" else name)
    return usage


def _grown(code: CodeType, steps: list[_Step]) -> Iterator[tuple[str, str]]:
    """What the code counts with, as in `n += 1`, or collects in, as in `failed[item] = error`."""
    for place, step in enumerate(steps):
        match [(it.op, it.argument) for it in steps[place + 1 : place + 4]]:
            case [("COPY", 1), ("LOAD_ATTR", name), *_] if step.op in _LOADS:
                yield step.argument, name
            case [("LOAD_CONST", str(name)), ("COPY", 2), ("COPY", 2)] if step.op in _LOADS:
                yield step.argument, name
            case [("STORE_GLOBAL" | "STORE_DEREF", name), *_] if step.op == "BINARY_OP":
                yield "?" if name in code.co_cellvars else "", name
            case [("LOAD_FAST", _), ("STORE_SUBSCR", _), *_] if step.op in _LOADS:
                yield _holder(steps, place), step.argument
            case [("LOAD_ATTR", name), *_] if name in _GROWING_METHODS and step.op in _LOADS:
                yield _holder(steps, place), step.argument


def _holder(steps: list[_Step], place: int) -> str:
    """The `a` of `a.b`, "" for a global or a closure's variable, and "?" for a local."""
    if steps[place].op == "LOAD_ATTR":
        return str(steps[place - 1].argument)
    return "?" if steps[place].op == "LOAD_FAST" else ""


def _constant(value: Any, usage: Usage) -> object:
    """Something whose `ascii` is the same in every process."""
    if type(value) is CodeType:
        digest, inner = analyse(value)
        usage.add(inner)
        return ["code", digest]
    if type(value) is tuple:
        return tuple(_constant(part, usage) for part in value)
    if type(value) is frozenset:
        return ["set", *sorted(ascii(_constant(part, usage)) for part in value)]
    if type(value) is str:
        usage.strings.add(value)
        usage.add_text(value)
    return value


def _flow_graph(steps: list[_Step]) -> list[tuple[object, ...]]:
    """Each step that can be reached, with the numbers of those that may follow it."""
    first = _effective(steps[0])
    for step in steps:
        step.next, step.target = _effective(step.next), _effective(step.target)
        step.handler = _effective(step.handler)
    for step in reversed(steps):
        _shorten_condition(step)
    for step in steps:
        if step.op in _OPPOSITES:
            step.op, step.next, step.target = _OPPOSITES[step.op], step.target, step.next
    _merge_copies(steps)
    numbers: dict[_Step | None, int] = {None: -1, first: 0}
    reached = [first]
    graph: list[tuple[object, ...]] = []
    for it in reached:
        if it is None:
            break
        for following in (it.next, it.target, it.handler):
            if following not in numbers:
                numbers[following] = len(reached)
                reached.append(following)
        graph.append(
            (it.op, it.argument, numbers[it.next], numbers[it.target], numbers[it.handler])
        )
    return graph


def _effective(step: _Step | None) -> _Step | None:
    """The first step from here on that does something. None in an empty endless loop."""
    seen = set()
    while step is not None and (step.op in _NO_EFFECT or step.op in _GOTO):
        if step in seen:
            return None
        seen.add(step)
        step = step.next
    return step


def _shorten_condition(step: _Step) -> None:
    """In Python 3.11, `a and b or c` tests a false `a` once on one line, and twice on several."""
    while step.op.endswith("_OR_POP") and (again := step.target) is not None:
        test = re.fullmatch("(?:POP_)?JUMP_IF_(TRUE|FALSE)(_OR_POP)?", again.op)
        if test is None:
            return
        is_taken = test[1] in step.op
        step.target = again.target if is_taken else again.next
        if not (is_taken and test[2]):
            step.op = "POP_" + step.op.removesuffix("_OR_POP")


def _merge_copies(steps: list[_Step]) -> None:
    """The compiler may copy a short ending in place of a jump to it."""
    originals: dict[_Step | None, _Step] = {}
    count = -1
    while count < len(originals):
        count = len(originals)
        known: dict[object, _Step] = {}
        for step in reversed(steps):
            if step in originals:
                continue
            step.next = originals.get(step.next, step.next)
            step.target = originals.get(step.target, step.target)
            step.handler = originals.get(step.handler, step.handler)
            content = step.op, ascii(step.argument), step.next, step.target, step.handler
            if known.setdefault(content, step) is not step:
                originals[step] = known[content]
