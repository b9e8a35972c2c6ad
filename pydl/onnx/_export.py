"""`export`, with the arguments of PyTorch's."""

import tempfile
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import IO, Any

import numpy as np

from pydl._core.tensor.tensor import Tensor
from pydl._extras import import_extra
from pydl.errors import ArgumentError, DTypeError, UnsupportedError
from pydl.io._files import PathArgument
from pydl.nn._int8.quantize import is_quantized
from pydl.nn._module.module import Module
from pydl.onnx._program import ONNXProgram, build, import_onnx
from pydl.onnx._recording import Job, Recording, record
from pydl.onnx._signature import described_inputs, listed_axes, renamed

OPSETS, DEFAULT_OPSET = range(14, 24), 18
_TOLERANCE = 1e-3  # Of `verify`, as a share of an output's largest value.


class TrainingMode(Enum):
    """The mode to export a model in. PRESERVE leaves each layer in the one that it has."""

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


def _verify(program: ONNXProgram, job: Job, recording: Recording) -> None:
    runtime = import_extra("onnxruntime", "onnx", "onnx.export with verify=True")
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "model.onnx"))
        session = runtime.InferenceSession(str(Path(folder, "model.onnx")), providers=["CPUExecutionProvider"])
        given = {each.name: each.array for each in recording.weights}
        given |= {each.name: each.example.numpy(force=True) for each in job.inputs}
        results = session.run(None, {each.name: given[each.name] for each in session.get_inputs()})
    for output, found, example in zip(session.get_outputs(), results, recording.examples, strict=True):
        wanted = np.asarray(example.numpy(force=True) if isinstance(example, Tensor) else example, np.float64)
        room = _TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=0) * (found.dtype.kind == "f")
        if found.shape != wanted.shape or not np.allclose(found, wanted, 0, room, equal_nan=True):
            raise UnsupportedError(f"onnx.export: ONNX Runtime and pydl disagree about the output `{output.name}`.")


def export(
    model: Module,
    args: tuple[Any, ...] | Tensor = (),
    f: PathArgument | IO[bytes] | None = None,
    *,
    kwargs: dict[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    external_data: bool | None = None,
    dynamic_shapes: dict[str, Any] | tuple[Any, ...] | list[Any] | None = None,
    custom_translation_table: None = None,
    report: bool = False,
    optimize: bool = True,
    verify: bool = False,
    profile: bool = False,
    dump_exported_program: bool = False,
    artifacts_dir: PathArgument = ".",
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    operator_export_type: None = None,
    do_constant_folding: bool = True,
    custom_opsets: None = None,
    export_modules_as_functions: bool = False,
    autograd_inlining: bool = True,
) -> ONNXProgram:
    """Record `model(*args, **kwargs)` as an ONNX graph, and write it to `f` if that is given.

    The tensors among the arguments become the graph's inputs. The axes named in `dynamic_shapes` or `dynamic_axes` may
    then have any size. What a graph cannot reproduce raises UnsupportedError, and nothing is written.

    `dynamo`, `optimize`, `do_constant_folding` and `artifacts_dir` are hints that change nothing.
    """
    onnx = import_onnx()
    unsupported = {
        "custom_translation_table": custom_translation_table,
        "report": report,
        "profile": profile,
        "dump_exported_program": dump_exported_program,
        "operator_export_type": operator_export_type is not None,
        "custom_opsets": custom_opsets,
        "export_modules_as_functions": export_modules_as_functions,
        "autograd_inlining": not autograd_inlining,
    }
    if asked := [name for name, is_asked in unsupported.items() if is_asked]:
        raise UnsupportedError(f"onnx.export: `{asked[0]}` is not supported. Leave it out.")
    for name, given, kind in (("model", model, Module), ("training", training, TrainingMode)):
        if not isinstance(given, kind):
            raise DTypeError(f"onnx.export: `{name}` must be a {kind.__name__}, not {type(given).__name__}.")
    if is_quantized(model):
        raise UnsupportedError("onnx.export: a quantised model has no ONNX form. Export the one that it was made from.")
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    opsets = range(OPSETS.start, min(OPSETS.stop, onnx.defs.onnx_opset_version() + 1))
    if type(opset) is not int or opset not in opsets:
        raise ArgumentError(f"onnx.export: `opset_version` must be from {opsets[0]} to {opsets[-1]}, not {opset!r}.")
    if not isinstance(dynamic_axes, Mapping | None) or (dynamic_axes and dynamic_shapes is not None):
        raise ArgumentError("onnx.export: give either `dynamic_shapes`, or `dynamic_axes` as a dict by name.")

    arguments, axes = (tuple(args) if type(args) in (tuple, list) else (args,), dict(kwargs or {})), dynamic_axes or {}
    inputs = described_inputs(model, *arguments, input_names, axes, dynamic_shapes)
    mode = None if training is TrainingMode.PRESERVE else training is TrainingMode.TRAINING
    job = Job(model, arguments, inputs, opset, mode, keep_initializers_as_inputs or not export_params)
    recording = record(job)
    count, taken = len(recording.outputs), [each.name for each in inputs]
    defaults = ["output"] if count == 1 else [f"output_{at}" for at in range(count)]
    names = renamed("output_names", defaults, output_names, taken)
    if strays := sorted(axes.keys() - {*names, *taken}):
        raise ArgumentError(f"onnx.export: `dynamic_axes` has {strays[0]!r}, which is not one of {taken + names}.")
    outputs = {name: listed_axes(axes, name, each.ndim) for name, each in zip(names, recording.outputs, strict=True)}
    for (name, labels), value in zip(outputs.items(), recording.outputs, strict=True):
        if fixed := [axis for axis in labels if type(value.shape[axis]) is int]:
            raise ArgumentError(
                f"onnx.export: axis {fixed[0]} of `{name}` is always {value.shape[fixed[0]]}, but `dynamic_axes` lists "
                "it. List the input's axis that it comes from too."
            )
    program = build(recording, type(model).__name__, outputs, opset, export_params)
    if verbose:
        print(onnx.printer.to_text(program._proto.graph))
    if verify:
        _verify(program, job, recording)
    if f is not None:
        program.save(f, external_data=external_data)
    return program
