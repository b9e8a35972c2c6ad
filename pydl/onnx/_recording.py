"""Running a model on traced inputs, and making sure that the one run stands for all."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pydl._core.dispatch.op import Op
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves, map_leaves
from pydl.autograd import Function, no_grad
from pydl.errors import UnsupportedError
from pydl.nn._module.module import Module
from pydl.onnx import _methods, _rules, _substitutes  # noqa: F401
from pydl.onnx._dispatch import dtype_of, example_of, exporting
from pydl.onnx._graph import INT64, Value, cast, constant, emit, require
from pydl.onnx._mirror import ADVICE, Mirror, fingerprint, refusing_replaced_tensors, restoring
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
            example = given.detach().clone()
        value, sizes = Value(dtype_of(example), name=name), list(example.shape)
        for axis, label in free_axes.items():
            size = value.sizes().take(axis)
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
        found = constant([0], INT64).take(cast(~condition, INT64))
        found.name = f"requires {words}"
        zero = found if zero is None else zero + found
    if zero is None:
        return outputs
    return [shaped(each.reshape(emit("Add", each.sizes(), zero)), each.shape) for each in outputs]


def _call(job: Job, mirror: Mirror) -> Recording:
    tensors = _traced_inputs(job.inputs)
    inputs, rest = [each._read() for each in tensors], iter(tensors)
    args, kwargs = map_leaves(lambda each: next(rest) if isinstance(each, Tensor) else each, job.arguments)
    results = [adopted(each) for each in leaves(mirror.model(*args, **kwargs)) if each is not None]
    if not results:
        refuse("the model returns no tensor.")
    if failure := current().failure:
        refuse(f"the model catches an error that other inputs may not cause, and a graph cannot: {failure}")
    return Recording(inputs, list(map(_output, results)), mirror.weights, list(map(example_of, results)))


def _run(job: Job) -> Recording:
    mirror, trace = Mirror(job.model, job.weights_are_inputs), current()
    if job.training is not None:
        mirror.model.train(job.training)
    with restoring(mirror.shared):
        with refusing_replaced_tensors(mirror.modules):
            first = _call(job, mirror)
        checked, decisions = _checked(first.outputs), dict(trace.decisions)
        if trace.reversed_decision is None:
            second = _call(job, mirror)
            if fingerprint(first.inputs, first.outputs) != fingerprint(second.inputs, second.outputs):
                refuse(
                    "a second call of the model computes something else. It draws random numbers in Python or NumPy, "
                    f"or it keeps a count or a cache, but {ADVICE}"
                )
    trace.decisions = decisions
    return first._replace(outputs=checked)


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code, the layer or function that it calls, and the Function around it."""
    line_of_user = called = around = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if frame.f_code is Function.apply.__func__.__code__:  # type: ignore[attr-defined]
            around = f" inside the Function {frame.f_locals['cls'].__name__}"
        elif not file.startswith(_PACKAGE):
            if file.endswith((".py", ">")) and "contextlib" not in file:
                line_of_user, called = f" at {file}:{line}", ""
        elif name == "forward" and "self" in frame.f_locals:
            called = f" in {type(frame.f_locals['self']).__name__}"
        elif not called and name[0].isalpha() and isinstance(frame.f_globals.get(name), Op):
            called = f" in `{name}`"
    place = called + line_of_user + around
    return place and f" This happened{place}."


def _attempt(trace: Trace, run: Callable[[], Recording]) -> Recording:
    try:
        with exporting(trace):
            recording = run()
    except Exception as error:
        if trace.refusal is None and isinstance(error, TypeError) and "TracedTensor" in str(error):
            trace.refusal = UnsupportedError(
                f"onnx.export: a tensor was given to a function that is not an op, and so cannot be traced: {error}"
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
        with exporting(trace):
            _run(job)
    except Diverged:
        return False
    except Exception:
        return trace.has_reversed and trace.refusal is None
    return False


def record(job: Job) -> Recording:
    trace = Trace(job.opset)
    with no_grad():
        recording = _attempt(trace, lambda: _run(job))
        for decision, (_, words) in enumerate(trace.decisions.values()):
            if not _only_guards_an_error(job, decision):
                refuse(
                    f"what the model computes depends on whether `{words}`, and a graph cannot branch on a free size. "
                    "Compute it in one way for all sizes, as pydl.sym_min and sym_max do for min() and max(), or "
                    "leave that axis fixed."
                )
    return recording
