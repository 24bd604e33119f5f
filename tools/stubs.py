"""Writes the typed signatures of both fronts: `make stubs`. A test checks that they are current.

A result's type follows from a function that may be plain or async, with or without `ctx`. mypy
infers neither results nor lambdas through a union of those, so each needs an overload, and Python
cannot say "this class, with another element type", so each kind of chain repeats its operators.
The stubs subclass the real classes to add just that. Options come from their `TypedDict`s.
"""

import ast
import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import cuepool
import cuepool.blocking

PACKAGE = Path(__file__).parent.parent / "src" / "cuepool"

HEADER = """\
# Written by tools/stubs.py: change that, and run `make stubs`.
# mypy: disable-error-code="override, overload-overlap"
# pyright: reportIncompatibleMethodOverride=false, reportOverlappingOverload=false

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, Self, TypeGuard, Unpack, overload

from typing_extensions import TypeVar, TypeVarTuple
"""
VARIABLES = """
_T = TypeVar("_T")
_R = TypeVar("_R")
_In = TypeVar("_In", contravariant=True)
_Out = TypeVar("_Out", covariant=True)
_First = TypeVar("_First", default=Any)
_Args = TypeVarTuple("_Args")
_P = ParamSpec("_P")
_Async = TypeVar("_Async", bound=Coroutine[Any, Any, Any] | AsyncIterator[Any])
"""
# Protocols match `ctx` by its name. Concatenate would take any `object` or `Any` in its place.
WITH_CONTEXT = """
class _ContextFirst(Protocol[_P, _Out]):
    def __call__(self, ctx: TaskContext, *args: _P.args, **kwargs: _P.kwargs) -> _Out: ...
class _ContextSecond(Protocol[_In, _P, _Out]):
    def __call__(
        self, first: _In, /, ctx: TaskContext, *args: _P.args, **kwargs: _P.kwargs
    ) -> _Out: ...
"""
RESULTS = ("Awaitable[_R]", "_R")
BATCH_RESULTS = ("Awaitable[Iterable[_R]]", "Iterable[_R]")
FIELDS = "Mapping[str, Any] | Awaitable[Mapping[str, Any]]"


def docstring(of, indent):
    text = inspect.getdoc(of)
    text += "\n" if "\n" in text else ""
    return textwrap.indent(f'"""{text}"""\n', " " * indent)


def method(cls, name, forms):
    """The overloads of one method, each a pair of parameters and result.

    Only the first has the docstring, since an editor shows that one for the others too.
    """
    mark = "    @overload\n" if len(forms) > 1 else ""
    heads = [f"{mark}    def {name}(self, {given}) -> {got}:" for given, got in forms]
    first = f"{heads[0]}\n{docstring(getattr(cls, name), 8)}"
    return first + "".join(f"{head} ...\n" for head in heads[1:])


def item_functions(item):
    """Each argument and result of `fn`, the `batch` that goes with them, and an item's result."""
    batch = "batch: int | Batch, "
    return [
        *((item, result, "batch: None = None, ", "_R") for result in RESULTS),
        *((f"list[{item}]", result, batch, "_R") for result in BATCH_RESULTS),
        (f"list[{item}]", "Awaitable[None] | None", batch, "None"),
    ]


def pool_class(cls, wait):
    """`wait` turns the type of a result into that of the call which waits for it."""
    tasks = [
        f"{given}, **options: Unpack[TaskOptions]"
        for result in RESULTS
        for given in (
            f"fn: Callable[[*_Args], {result}], *args: *_Args",
            f"fn: Callable[[*_Args, TaskContext], {result}], *args: *_Args",
            f"fn: UnaryTaskFunction[_T, {result}], arg: _T, /",
            f"fn: TaskFunction[*_Args, {result}], *args: *_Args",
        )
    ]

    def collection(got, flag=""):
        given = "fn: {}, items: Items[_T], *, {}**options: Unpack[MapOptions[_T]]".format
        return [
            (given(fn, flag + batch), got.replace("_R", of_item))
            for item, result, batch, of_item in item_functions("_T")
            for fn in (f"Callable[[{item}], {result}]", f"ItemFunction[{item}, {result}]")
        ]

    methods = {
        "add": [(given, "TaskHandle[_R]") for given in tasks],
        "run": [(given, wait("_R")) for given in tasks],
        "map": collection(wait("list[_R]")),
        "map_settled": collection(wait("list[Settled[_T, _R]]")),
        "each": collection("Each[Fulfilled[_T, _R]]", "settled: Literal[False] = False, ")
        + collection("Each[Settled[_T, _R]]", "settled: bool, "),
    }
    # A `ctx` that comes first, or after `self`, is taken out of a wrapped function's signature.
    results = [("_R", "_R")] if wait is str else [("_Async", "_Async"), ("_R", wait("_R"))]
    wrapped = [
        (f"fn: {given}_P, {result}], /", f"Callable[{left}, {got}]")
        for result, got in results
        for given, left in (
            ("_ContextFirst[", "_P"),
            ("_ContextSecond[_T, ", "Concatenate[_T, _P]"),
            ("Callable[", "_P"),
        )
    ]
    options = "**options: Unpack[WrapOptions]"
    methods["wrap"] = [(f"{given}, {options}", got) for given, got in wrapped]
    methods["wrap"].append((options, "_Decorator"))
    methods["close"] = [("timeout: Duration | None = None", wait("list[TaskHandle[Any]]"))]
    calls = "".join(f"    @overload\n    def __call__(self, {a}) -> {b}: ...\n" for a, b in wrapped)
    return f"{WITH_CONTEXT}class _Decorator:\n{calls}" + subclass(cls, "Pool(_Pool)", methods)


def chain_class(cls, heading, element, of, *, is_empty=False):
    """`of` turns an element type into the type of a chain with those elements."""

    def steps(results, got, rest=""):
        return [
            (f"fn: {fn}{rest}", of(got))
            for result in results
            for fn in (f"Callable[[{element}], {result}]", f"RecordFunction[{element}, {result}]")
        ]

    guard = [] if is_empty else [(f"fn: Callable[[{element}], TypeGuard[_R]]", of("_R"))]
    nothing = [] if is_empty else [("pipeline: _EmptyPipeline", of(element))]
    batches = "Pipeline[Any, list[Any]]" if is_empty else of(f"list[{element}]")
    grouping = (
        f"weight: Callable[[{element}], float] | None = None, max_weight: float | None = None, "
        f"key: Callable[[{element}], TaskKey] | None = None"
    )
    handlers = ("Callable[[Failure], object]", "RecordFunction[Failure, object]")
    methods = {
        "map_async": [
            (f"fn: {fn}, *, {batch}**options: Unpack[MapAsyncOptions[{element}]]", of(got))
            for item, result, batch, got in item_functions(element)
            for fn in (f"Callable[[{item}], {result}]", f"RecordFunction[{item}, {result}]")
        ],
        "map": steps(RESULTS, "_R"),
        "flat_map": steps(["Awaitable[Items[_R]]", "Items[_R]"], "_R"),
        "filter": guard + steps(["object"], element),
        "tap": steps(["object"], element),
        "with_context": steps([FIELDS], element),
        "errors": [(f"handler: {handler}", "Self") for handler in handlers],
        "batch": [(f"size: int, *, max_wait: Duration | None = None, {grouping}", batches)],
        "take_while": steps(["object"], element),
        "through": [*nothing, (f"pipeline: Pipeline[{element}, _R]", of("_R"))],
    }
    return subclass(cls, heading, methods)


def documented_on_import(cls, overloaded):
    """The other methods whose docstring an editor cannot find, as the source has none."""
    for node in ast.parse(inspect.getsource(cls)).body[0].body:
        is_public = isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
        if is_public and node.name not in overloaded and not ast.get_docstring(node):
            node.body = []
            head = textwrap.indent(ast.unparse(node).replace("T_co", "_Out"), "    ")
            yield f"{head}\n{docstring(getattr(cls, node.name), 8)}"


def subclass(cls, heading, methods):
    body = "".join(method(cls, name, forms) for name, forms in methods.items())
    body += "".join(documented_on_import(cls, methods))
    return f"class {heading}:\n{docstring(cls, 4)}{body}"


def streams(front):
    return chain_class(front.Stream, "Stream(_Stream[_Out])", "_Out", "Stream[{}]".format) + (
        f"def stream(source: Items[_T]) -> Stream[_T]:\n{docstring(front.stream, 4)}"
        f"def merge(*sources: Items[_T]) -> Stream[_T]:\n{docstring(front.merge, 4)}"
    )


def imports(front):
    """Re-export every public name, but for those that the stub declares itself."""
    lines = []
    for name in front.__all__:
        home = cuepool._HOME_OF[name] if front is cuepool else getattr(front, name).__module__
        if name in ("Pool", "Stream", "Pipeline"):
            lines.append(f"from {home.removeprefix(front.__name__)} import {name} as _{name}")
        elif name not in ("stream", "merge", "pipeline"):
            lines.append(f"from {home.removeprefix(front.__name__)} import {name} as {name}")
    return "\n".join([*lines, f"__all__ = {front.__all__!r}\n"])


def async_stub():
    pipeline = cuepool.Pipeline
    return [
        HEADER + imports(cuepool) + VARIABLES,
        pool_class(cuepool.Pool, "Coroutine[Any, Any, {}]".format),
        streams(cuepool),
        chain_class(pipeline, "Pipeline(_Pipeline[_In, _Out])", "_Out", "Pipeline[_In, {}]".format),
        "# A pipeline whose input type its first function will decide.",
        chain_class(
            pipeline,
            "_EmptyPipeline(_Pipeline[Any, Any])",
            "_First",
            "Pipeline[_First, {}]".format,
            is_empty=True,
        ),
        f"def pipeline() -> _EmptyPipeline:\n{docstring(cuepool.pipeline, 4)}",
    ]


def blocking_stub():
    shared = sorted(set(cuepool.__all__) - set(cuepool.blocking.__all__))
    return [
        f"{HEADER}from .. import _EmptyPipeline, {', '.join(shared)}",
        "from .._fronts.options import ResizeOptions",
        imports(cuepool.blocking) + VARIABLES,
        pool_class(cuepool.blocking.Pool, str),
        streams(cuepool.blocking),
    ]


def tidied(parts, path):
    """Sorted and formatted, and without the imports and variables that this stub does not use."""
    text = "\n".join(parts)
    for command in (["check", "--fix", "--unsafe-fixes", "--select", "I,F401,PYI018"], ["format"]):
        text = subprocess.run(
            [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", path],
            input=text,
            capture_output=True,
            text=True,
        ).stdout
    return text


def stubs():
    parts = {"__init__.pyi": async_stub(), "blocking/__init__.pyi": blocking_stub()}
    return {PACKAGE / name: tidied(it, PACKAGE / name) for name, it in parts.items()}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
