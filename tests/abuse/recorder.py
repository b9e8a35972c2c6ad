"""Taking right calls from the table's rows, by watching them run."""

import functools
import inspect

import pydl
from abuse.calls import function_call, layer_call
from table.public import public_functions, public_layers

# Those that op families attach. Python's own slots, such as __len__, are in more_calls.py.
OPERATORS = [
    name
    for name, member in vars(pydl.Tensor).items()
    if name.startswith("__") and name != "__init__" and isinstance(member, type(pydl.matmul) | type(lambda: None))
]
NOT_CALLS = {*dir(pydl.nn.Module), "reset_parameters", "reset_running_stats", "flatten_parameters"} - {"forward"}


class Recorder:
    """Wraps all that is public, for good. It notes a row's own calls, and the functionals that its layers call."""

    def __init__(self):
        self.noted, self.constructions = None, {}
        self.running = []  # The label of each wrapped call in progress.
        operators = [("Tensor", pydl.Tensor, name, getattr(pydl.Tensor, name)) for name in OPERATORS]
        for label, namespace, name, function in [*public_functions(), *operators]:
            self._wrap(label, namespace, name, functools.partial(self._note_function, f"{label}.{name}", function))
        for kind in {base for layer in public_layers().values() for base in layer.__mro__}:
            for name, member in list(vars(kind).items()):
                if inspect.isfunction(member) and name == "__init__":
                    self._wrap("nn", kind, name, functools.partial(self._note_construction, member))
                elif inspect.isfunction(member) and name[0] != "_" and name not in NOT_CALLS:
                    self._wrap("nn", kind, name, functools.partial(self._note_method, name))

    def _wrap(self, label, owner, name, note):
        function = getattr(owner, name)

        @functools.wraps(function)
        def noting(*args, **kwargs):
            if self.noted is None:
                return function(*args, **kwargs)
            is_noted = not self.running or (label == "functional" and set(self.running) == {"nn"})
            self.running.append(label)
            try:
                if is_noted:
                    note(args, kwargs)
                return function(*args, **kwargs)
            finally:
                self.running.pop()

        setattr(owner, name, noting)

    def _note_function(self, name, function, args, kwargs):
        self.noted.append(function_call(name, function, *args, **kwargs))

    def _note_construction(self, function, args, kwargs):
        self.constructions[args[0]] = function, (None, *args[1:]), kwargs

    def _note_method(self, name, args, kwargs):
        if args[0] in self.constructions and type(args[0]) in public_layers().values():
            self.noted.append(layer_call(args[0], self.constructions[args[0]], name, args[1:], kwargs))

    def calls_of(self, row, inputs):
        tensors = [pydl.from_numpy(each.astype("float32") if each.dtype.kind == "f" else each) for each in inputs]
        tensors = [each.requires_grad_(each.is_floating_point()) for each in tensors]
        self.noted = calls = []
        try:
            row.run(pydl, *tensors)
        finally:
            self.noted, self.constructions = None, {}
        return calls
