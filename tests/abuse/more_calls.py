"""Right calls of what has no row in the table: random draws, questions, factories, properties and optimizers."""

import numpy as np

import pydl
from abuse.calls import Call, Signature, frozen, function_call
from pydl import nn, optim
from support.optimizers import RULES

# fmt: off
TAKE_A_TENSOR = [
    "pydl.bernoulli", "pydl.empty_like", "pydl.is_floating_point", "pydl.is_tensor", "pydl.numel", "pydl.rand_like",
    "pydl.randn_like", "pydl.as_tensor", "pydl.tensor", "pydl.set_rng_state", "functional.gumbel_softmax",
    *(f"Tensor.{name}" for name in [
        "bernoulli_", "cpu", "data_ptr", "detach_", "dim", "element_size", "exponential_", "is_contiguous", "item",
        "ndimension", "nelement", "normal_", "numpy", "pin_memory", "random_", "requires_grad_", "retain_grad", "size",
        "stride", "tolist", "uniform_", "__bool__", "__float__", "__int__", "__index__", "__len__", "__repr__",
        "__iter__", "__reversed__", "__copy__",
    ]),
    "pydl.asarray", "Tensor.is_shared",
]
# They compute nothing from tensors. Files have tests/fuzz, and the others tests of their own.
NOT_ABUSED = {
    "load", "save", "summary", "tape", "compile", "cuda", "seed", "initial_seed", "get_rng_state", "is_grad_enabled",
    "is_anomaly_enabled", "is_inference_mode_enabled", "get_default_dtype", "set_default_dtype", "get_num_threads",
    "set_num_threads", "are_deterministic_algorithms_enabled", "use_deterministic_algorithms", "set_printoptions",
    "get_float32_matmul_precision", "set_float32_matmul_precision", "ModuleDict", "ModuleList", "ParameterDict",
    "ParameterList", "Sequential", "sym_max", "sym_min",
    "DataParallel", "get_autocast_dtype", "is_autocast_enabled", "share_memory_",
    "get_default_device", "set_default_device", "quantize",
}
# fmt: on


def _values(*shape):
    return pydl.from_numpy(np.random.default_rng(0).uniform(0.1, 0.9, shape).astype("float32"))


def _named(name):
    label, _, member = name.rpartition(".")
    owners = {"pydl": pydl, "Tensor": pydl.Tensor, "functional": nn.functional, "init": nn.init, "utils": nn.utils}
    return getattr(owners[label], member)


def _function_calls():
    x, one = _values(3, 4), _values(1).requires_grad_()
    given = [(name, x) for name in TAKE_A_TENSOR]
    given += [(f"Tensor.{name}", one.detach()) for name in ("item", "__bool__", "__float__", "__int__", "__index__")]
    given += [(f"pydl.{name}", 2, 3) for name in ("empty", "rand", "randn")]
    given += [(f"pydl.{name}", x, x) for name in ("allclose", "equal", "normal")]
    given += [
        ("pydl.broadcast_shapes", (2, 1), (3,)),
        ("pydl.from_dlpack", x),
        ("pydl.from_numpy", np.ones(3)),
        ("pydl.manual_seed", 1),
        ("pydl.multinomial", x, 2),
        ("pydl.multinomial", x, 2, True),
        ("pydl.normal", 0.0, 1.0, (2, 3)),
        ("pydl.promote_types", pydl.float32, pydl.int64),
        ("pydl.randint", 1, 5, (2, 3)),
        ("pydl.randint_like", x, 1, 5),
        ("pydl.randperm", 5),
        ("pydl.set_rng_state", pydl.get_rng_state()),
        ("pydl.tensor", [[1, 2.5], [3, 4]]),
        ("Tensor.__contains__", x, 1),
        ("Tensor.backward", one, one.detach()),
        ("Tensor.new_empty", x, 2, 3),
        ("Tensor.random_", x, 1, 5),
        ("utils.ctc_greedy_decode", _values(4, 2, 3).log(), [4, 2]),
        ("utils.ctc_beam_decode", _values(4, 2, 3).log(), [4, 2]),
        ("init.constant_", x, 0.5),
        ("init.sparse_", x, 0.5),
        ("init.dirac_", _values(2, 2, 3)),
        ("init.calculate_gain", "leaky_relu", 0.1),
    ]
    done = {name for name, *_ in given}
    given += [(f"init.{name}", x) for name in nn.init.__all__ if f"init.{name}" not in done]
    return [function_call(name, _named(name), *args) for name, *args in given]


def _assignment(name, value):
    def run(arguments):
        setattr(arguments["self"], name, arguments["value"])
        return arguments["self"] * 2, arguments["value"]

    arguments = frozen({"self": _values(3, 4).requires_grad_(), "value": value})
    return Call(f"Tensor.{name} = value", name, run, arguments, {("self",)})


def _hooked(name):
    """The hook gives a gradient of its own."""
    register = getattr(pydl.Tensor, name)

    def run(arguments):
        gradient, hook = arguments["gradient"], arguments["hook"]
        register(arguments["self"], (lambda _: gradient) if hook is print else hook)
        return arguments["self"] * 2, gradient

    arguments = frozen({"self": _values(3, 4).requires_grad_(), "hook": print, "gradient": _values(3, 4)})
    return Call(f"Tensor.{name}", register, run, arguments, {("self",)})


def _custom_function():
    """Its backward gives a gradient of its own, for the input of an op with a kernel."""

    class Replace(pydl.autograd.Function):
        @staticmethod
        def forward(ctx, x, gradient):
            ctx.gradient = gradient
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return ctx.gradient, None

    def run(arguments):
        return Replace.apply(arguments["x"].softmax(-1), arguments["gradient"]), arguments["gradient"]

    arguments = frozen({"x": _values(3, 4).requires_grad_(), "gradient": _values(3, 4)})
    return Call("autograd.Function", Replace, run, arguments, {("x",)})


def _give_gradient(parameter, grad, is_sparse):
    """`grad` comes by way of `.data`, which checks nothing against the parameter."""
    parameter.grad = None
    if is_sparse:
        nn.functional.embedding(pydl.tensor([0, 2]), parameter, sparse=True).sum().backward()
    else:
        parameter.grad = pydl.zeros_like(parameter)
        parameter.grad.data = grad.detach()


def _clipping(name, is_sparse, *args):
    function = getattr(nn.utils, name)
    signature = Signature(function, (None, *args), {})

    def run(arguments):
        parameter = nn.Parameter(_values(3, 4))
        _give_gradient(parameter, arguments["grad"], is_sparse)
        return signature.call(function, {**arguments, "parameters": [parameter]}), parameter.grad

    arguments = {**signature.arguments, "grad": frozen(_values(3, 4))}
    del arguments["parameters"]
    return Call(f"utils.{name}{', sparse' * is_sparse}", function, run, arguments, {("grad",)})


def _optimizer_call(name, options, is_sparse):
    """A first step as it should be, and a second with another parameter, gradient, state and group."""
    kind = getattr(optim, name)
    signature = Signature(kind, ([],), options)

    def stepped(options, grad):
        parameter = nn.Parameter(_values(3, 4))
        optimizer = signature.call(kind, {**options, "params": [parameter]})
        _give_gradient(parameter, _values(3, 4), is_sparse)
        optimizer.step(lambda: pydl.tensor(2.0))
        _give_gradient(parameter, grad, is_sparse)
        return parameter, optimizer

    def run(arguments):
        parameter, optimizer = stepped(arguments["init"], arguments["grad"])
        parameter.data = arguments["parameter"].detach()
        optimizer.state[parameter].update(arguments["state"])
        optimizer.param_groups[0].update(arguments["group"])
        optimizer.step(lambda: pydl.tensor(1.0))

    options = {key: value for key, value in signature.arguments.items() if key != "params"}
    parameter, optimizer = stepped(options, _values(3, 4))
    state = {key: value for key, value in optimizer.state[parameter].items() if isinstance(value, pydl.Tensor)}
    group = {key: value for key, value in optimizer.param_groups[0].items() if key != "params"}
    arguments = {"init": options, "parameter": _values(3, 4), "grad": _values(3, 4), "state": state, "group": group}
    fixed = {(key,) for key in arguments}
    return Call(f"optim.{name}{', sparse' * is_sparse}", kind, run, frozen(arguments), fixed)


def more_calls():
    rules = [*RULES, ("LBFGS", {"max_iter": 2})]
    return [
        *_function_calls(),
        *map(_hooked, ("register_hook", "register_post_accumulate_grad_hook")),
        _custom_function(),
        *map(_assignment, ("data", "grad", "requires_grad"), (_values(3, 4), _values(3, 4), True)),
        *(_clipping(name, sparse, 0.5) for name in ("clip_grad_norm_", "clip_grad_value_") for sparse in (False, True)),
        *(_optimizer_call(name, options, name == "SparseAdam") for name, options in rules),
        *(_optimizer_call(name, {}, True) for name in ("SGD", "Adam", "Adagrad", "Adadelta", "RMSprop")),
    ]
