"""Generic bases for streams and pipelines. `typed.pyi` gives their operators' types."""

from typing import Generic, TypeVar

from .operators import Blueprint, Operators

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)


class StreamOperators(Operators, Generic[Out]):
    __slots__ = ()


class PipelineOperators(Blueprint, Generic[In, Out]):
    __slots__ = ()
