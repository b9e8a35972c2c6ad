"""Running a model on traced inputs, and making sure that the one run stands for all."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pydl._core.tensor import Tensor
from pydl.autograd import Function, no_grad
from pydl.errors import UnsupportedError
from pydl.nn._module import Module
from pydl.onnx import _rules, _substitutes  # noqa: F401
from pydl.onnx._dispatch import dtype_of, example_of
from pydl.onnx._graph import INT64, Value, cast, constant, emit, require, reshape, shape_of, take
from pydl.onnx._intercepting import intercepting
from pydl.onnx._mirror import Mirror, check_stateless
from pydl.onnx._nested import leaves, mapped
from pydl.onnx._sizes import Number, Symbol, shaped, unknown
from pydl.onnx._tensors import TracedTensor, adopted, is_traced
from pydl.onnx._trace import Diverged, Trace, current, refuse, tracing

_PACKAGE = str(Path(__file__).parents[1])


class Input(NamedTuple):
    name: str
    example: Tensor
    free_axes: dict[int, str]


class Recording(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]
    weights: list[Value]  # Those that are inputs too.
    examples: list[Any]  # Of the outputs.


@dataclass
class Job:
    """`inputs` describes the tensors within `arguments`, in order. A `training` of None keeps each layer's mode."""

    model: Module
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    inputs: list[Input]
    opset: int
    training: bool | None
    weights_are_inputs: bool


def _traced_inputs(inputs: list[Input]) -> list[TracedTensor]:
    symbols: dict[str, Symbol] = {}
    tensors = []
    for name, given, free_axes in inputs:
        with tracing(None):
            example = given.detach().to("cpu", copy=True)
        value, sizes = Value(dtype_of(example), name=name), list(example.shape)
        for axis, label in free_axes.items():
            size = take(shape_of(value), axis)
            if label in symbols:  # Runtimes do not check that axes of one name agree.
                require(size.equals(symbols[label]), f"axis {axis} of {name} == {label}")
            else:
                symbols[label] = unknown(size, label, sizes[axis], is_input=True)
            sizes[axis] = symbols[label]  # type: ignore[call-overload]
        tensors.append(TracedTensor(example, shaped(value, sizes)))
    return tensors


def _output(result: Any) -> Value:
    if is_traced(result):
        value: Value = result._read()
        return value
    if isinstance(result, Number):
        return shaped(result.value, ())
    if not isinstance(result, int | float | np.number):
        refuse(f"the model returns a {type(result).__name__}, not tensors or tuples, lists and dicts of them.")
    return constant(result)


def _checked(outputs: list[Value]) -> list[Value]:
    """ONNX has no assertion. A Gather fails instead, and is named after the requirement, which runtimes then print."""
    zero = None
    for condition, words in current().requirements.items():
        found = take(constant([0], INT64), cast(~condition, INT64))
        found.name = f"requires {words}"
        zero = found if zero is None else zero + found
    if zero is None:
        return outputs
    return [shaped(reshape(each, emit("Add", shape_of(each), zero)), each.shape) for each in outputs]


def _call(job: Job, model: Module) -> tuple[list[Value], list[Any]]:
    tensors = _traced_inputs(job.inputs)
    inputs, rest = [each._read() for each in tensors], iter(tensors)
    args, kwargs = mapped(lambda each: next(rest) if isinstance(each, Tensor) else each, job.arguments)
    return inputs, [adopted(each) for each in leaves(model(*args, **kwargs)) if each is not None]


def _run(job: Job) -> Recording:
    mirror, trace = Mirror(job.model, job.weights_are_inputs), current()
    if job.training is not None:
        mirror.model.train(job.training)
    before = mirror.held()
    inputs, results = _call(job, mirror.model)
    if not results:
        refuse("the model returns no tensor.")
    outputs = _checked([_output(each) for each in results])
    check_stateless(before)
    after, old = mirror.held(), {id(each.tensor) for each in before}
    if trace.reversed_decision is None and any(id(each.tensor) not in old for each in after):
        decisions = dict(trace.decisions)  # Only a second call shows if what the first has left behind is state.
        _call(job, mirror.model)
        check_stateless(after)
        trace.decisions = decisions
    return Recording(inputs, outputs, mirror.weights, [example_of(each) for each in results])


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code, and the Function that it is part of."""
    place = inside = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code is Function.apply.__func__.__code__:  # type: ignore[attr-defined]
            inside = f" inside the Function {frame.f_locals['cls'].__name__}"
        elif frame.f_code.co_name == "forward" and not place.startswith(" at") and "self" in frame.f_locals:
            place = f" in {type(frame.f_locals['self']).__name__}"
        if frame.f_code.co_filename.endswith((".py", ">")) and not frame.f_code.co_filename.startswith(_PACKAGE):
            place = place if "contextlib" in frame.f_code.co_filename else f" at {frame.f_code.co_filename}:{line}"
    return f" This happened{place}{inside}." if place or inside else ""


def _attempt(trace: Trace, run: Callable[[], Recording]) -> Recording:
    try:
        with tracing(trace):
            recording = run()
    except Exception as error:
        if trace.refusal is None and isinstance(error, TypeError) and "TracedTensor" in str(error):
            trace.refusal = UnsupportedError(
                f"onnx.export: an op was reached in a way that cannot be traced ({error}) Call it as `pydl.name(...)` "
                "or as a method, and keep tensors as attributes of the model."
            ).with_traceback(error.__traceback__)
        if trace.refusal is None:
            raise
    if trace.refusal is not None:
        trace.refusal.args = (f"{trace.refusal}{_place(trace.refusal)}",)
        raise trace.refusal from None
    return recording


def _only_guards_an_error(job: Job, decision: int) -> bool:
    """Whether the model, given the other answer, raises at once. The graph's requirement then does the same."""
    trace = Trace(job.opset, decision)
    try:
        with tracing(trace):
            _run(job)
    except Diverged:
        return False
    except Exception:
        return trace.has_reversed and trace.refusal is None
    return False


def record(job: Job) -> Recording:
    trace = Trace(job.opset)
    with no_grad(), intercepting({type(each) for each in job.model.modules()}):
        recording = _attempt(trace, lambda: _run(job))
        for decision, (_, words) in enumerate(trace.decisions.values()):
            if not _only_guards_an_error(job, decision):
                refuse(
                    f"what the model computes depends on whether `{words}`, and a graph cannot branch on a free size. "
                    "Compute it in one way for all sizes, or leave that axis fixed."
                )
    return recording
