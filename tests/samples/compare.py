"""Prints a verdict for each entry of PyTorch's `op_db` and `module_db`: `python -m samples.compare [PATTERN]`.

An entry's samples are all its float32 ones and, for an op, all its int64 ones. A module runs in training and, where
that differs, in evaluation, from PyTorch's weights. Samples that PyTorch itself refuses are left out. The verdict is
the worst among the rest:

    agrees    Each result, each tensor argument after the call, and each gradient has PyTorch's shape, dtype and values.
    random    The shapes and dtypes are right, but the values are random or unset, so nothing more is known.
    refused   pydl raises an error of its own, or has no such argument.
    missing   pydl has no such function, layer or dtype. So it is for an entry with only complex or CUDA samples.
    differs   pydl gives another result.
    crashes   pydl raises an error that is not its own.

Integers must be equal. A float may be off by 1e-4 of its size and 1e-5 of its tensor's largest. It may also be that
close to what PyTorch gives in float64, as PyTorch's own rounding is sometimes worse.

Where PyTorch leaves a choice open, only what is fixed is compared: the absolute values of eigenvectors and singular
vectors; of a full SVD's further vectors, only that they are orthonormal; and for a position among equal integers from
`topk`, `kthvalue` or `mode`, the element that it names.
"""

import collections
import copy
import faulthandler
import random
import re
import sys
import traceback
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

import pydl
from samples.translation import is_glue, mapped, named, rebound, remember_constructions, translated

VERDICTS = ("agrees", "random", "refused", "missing", "differs", "crashes")
UNSET = re.compile("empty|resize")
WRONG_SIGNATURE = re.compile(r"\w+\(\) (takes|missing|got) ")


def leaves(value):
    found = []
    mapped(lambda leaf: found.extend(leaf) if isinstance(leaf, tuple) else found.append(leaf), value)
    return found


def snapshot(value):
    if not hasattr(value, "requires_grad"):
        return np.array(value)
    return (value.to_dense() if value.is_sparse else value).numpy(force=True).copy()


def gradients(lib, results, inputs):
    """Of a fixed weighted sum. An input that is not reached has zeros."""
    total = 0
    for result in (each for each in results if getattr(each, "requires_grad", False)):
        result = result.to_dense() if result.is_sparse else result
        weights = np.cos(np.arange(result.numel(), dtype="float32")).reshape(result.shape)
        total = total + (result * lib.from_numpy(weights)).sum()
    found = [None] * len(inputs) if type(total) is int else lib.autograd.grad(total, inputs, allow_unused=True)
    return [lib.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, found, strict=True)]


def observed(lib, call, arguments, has_gradients):
    """What a call gives and leaves behind, by name. `call` returns its results, and any tensors that it owns."""
    results, owned = call(lib, *arguments)
    results, tensors = leaves(results), [x for x in leaves([arguments, owned]) if isinstance(x, lib.Tensor)]
    found = {f"result {at}": snapshot(each) for at, each in enumerate(results) if each is not None}
    found |= {f"tensor {at}": snapshot(each) for at, each in enumerate(tensors)}
    tracked = [each for each in tensors if each.requires_grad]
    if has_gradients and tracked:
        found |= {f"gradient {at}": snapshot(each) for at, each in enumerate(gradients(lib, results, tracked))}
    return found


def are_close(ours, theirs):
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    return np.allclose(ours, theirs, rtol=1e-4, atol=1e-5 * scale, equal_nan=True)


def _own_copy(value, dtype=torch.float32):
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return value._replace(data=_own_copy(value.data, dtype))
    if not isinstance(value, torch.Tensor):
        return value
    return (
        value.detach()
        .to(dtype if value.dtype == torch.float32 else value.dtype, copy=True)
        .requires_grad_(value.requires_grad)
    )


def _in_torch(call, arguments, has_gradients, dtype=torch.float32):
    """None if PyTorch refuses the sample. A gradient that it refuses is left out."""
    for with_gradients in dict.fromkeys([has_gradients, False]):
        try:
            return observed(torch, call, mapped(lambda each: _own_copy(each, dtype), arguments), with_gradients)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            continue
    return None


def _failure(error):
    where = traceback.extract_tb(error.__traceback__)[-1].filename
    if isinstance(error, pydl.PydlError) or (type(error) is TypeError and WRONG_SIGNATURE.search(str(error))):
        return "refused", str(error)
    if type(error) is AttributeError and re.search("samples/|torch/testing/|_exports.py", where):
        return "missing", str(error)
    return "crashes", f"{type(error).__name__} in {where}: {error}"


def judged(call, arguments, has_gradients=True, is_unset=False):
    """The verdict on one sample and its reason, or None if PyTorch refuses it."""
    state = torch.get_rng_state()
    if (theirs := _in_torch(call, arguments, has_gradients)) is None:
        return None
    is_random = is_unset or not torch.equal(state, torch.get_rng_state())
    try:
        ours = observed(pydl, call, translated(arguments), "gradient 0" in theirs)
    except Exception as error:
        return _failure(error)
    if ours.keys() != theirs.keys():
        return "differs", f"there are {list(ours)}, not {list(theirs)}"
    for key, expected in theirs.items():
        got = ours[key]
        if (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return "differs", f"{key} is {got.dtype} {got.shape}, not {expected.dtype} {expected.shape}"
        if not is_random and not are_close(got, expected):
            precise = (_in_torch(call, arguments, has_gradients, torch.float64) or theirs).get(key, expected)
            if not are_close(got, precise):
                return "differs", f"{key} is {got.ravel()[:8]}, not {expected.ravel()[:8]}"
    return "random" if is_random else "agrees", ""


def what_is_fixed(name, results, args, kwargs):
    if name == "linalg.eigh":
        return results[0], abs(results[1])
    if name in ("svd", "linalg.svd"):
        bases, count = (results[0], results[2] if name == "svd" else results[2].mT), results[1].size(-1)
        return results[1], [(abs(basis[..., :count]), (basis.mT @ basis).detach()) for basis in bases]
    if name in ("topk", "kthvalue", "mode") and not args[0].is_floating_point():
        (values, positions), at = results, 1 if name == "mode" else 2
        dim = args[at] if len(args) > at else kwargs.get("dim", -1)
        kept = positions if positions.ndim == args[0].ndim else positions.unsqueeze(dim)
        return values, args[0].gather(dim, kept).reshape(positions.shape)
    return results


def op_verdicts(op):
    if is_glue(op.op):
        functions = {lib: rebound(op.op, lib) for lib in (torch, pydl)}
    else:
        functions = {torch: op.op, pydl: named(op.name)}

    def call(lib, args, kwargs):
        return what_is_fixed(op.name, functions[lib](*args, **kwargs), args, kwargs), []

    for dtype in (torch.float32, torch.int64):
        has_gradients = op.supports_autograd and dtype.is_floating_point
        for sample in op.sample_inputs("cpu", dtype, has_gradients) if op.supports_dtype(dtype, "cpu") else ():
            arguments = (sample.input, *sample.args), dict(sample.kwargs)
            yield judged(call, arguments, has_gradients, bool(UNSET.search(op.name))), arguments


def _module_call(entry, sample, training):
    construction = sample.constructor_input.args, sample.constructor_input.kwargs
    original = entry.module_cls(*construction[0], **construction[1]).train(training)
    if entry.is_lazy:
        original(*sample.forward_input.args, **sample.forward_input.kwargs)

    def call(lib, args, kwargs):
        if lib is torch:
            is_precise = any(getattr(each, "dtype", None) == torch.float64 for each in leaves(args))
            module = copy.deepcopy(original).double() if is_precise else copy.deepcopy(original)
        else:
            settings, named_settings = translated(construction)
            module = named(entry.name)(*settings, **named_settings).train(training)
            module.load_state_dict(translated(dict(original.state_dict())))
        return module(*args, **kwargs), list(module.state_dict(keep_vars=True).values())

    return call


def module_verdicts(entry):
    named(entry.name)
    for training in (True, False)[: 1 + entry.train_and_eval_differ]:
        for sample in entry.module_inputs_func(entry, "cpu", torch.float32, requires_grad=True, training=training):
            arguments = sample.forward_input.args, sample.forward_input.kwargs
            yield judged(_module_call(entry, sample, training), arguments), arguments


def _described(value):
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else value


def verdict_on(verdicts):
    """The worst, with the reason and the sample for it."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    try:
        found = [(*verdict, arguments) for verdict, arguments in verdicts if verdict is not None]
    except AttributeError as error:
        return _failure(error)
    if not found:
        return "missing", "it has no real samples for the CPU"
    verdict, reason, arguments = max(found, key=lambda each: VERDICTS.index(each[0]))
    return verdict, reason and f"{reason} For {mapped(_described, arguments)}"


def main(pattern=""):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    remember_constructions()
    entries = [(op.full_name, op_verdicts(op)) for op in op_db]
    entries += [(entry.name, module_verdicts(entry)) for entry in module_db]
    counts = collections.Counter()
    for name, verdicts in entries:
        if re.search(pattern, name):
            verdict, reason = verdict_on(verdicts)
            counts[verdict] += 1
            print(verdict, name, " ".join(reason.split()), flush=True)
    print(f"Of {counts.total()}:", ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))


if __name__ == "__main__":
    main(*sys.argv[1:])
