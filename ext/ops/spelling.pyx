"""Second names for keyword arguments."""
from functools import update_wrapper

from pydl.errors import DTypeError


def also_spelled(**usual_names):
    """Decorator: accept each key of `usual_names` in place of the keyword that it maps to."""

    def decorate(function):
        def respelled(*args, **kwargs):
            if not kwargs:
                return function(*args)
            for name in kwargs:
                if name in usual_names:
                    break
            else:
                return function(*args, **kwargs)
            usual = {usual_names.get(name, name): value for name, value in kwargs.items()}
            if len(usual) < len(kwargs):
                raise DTypeError(f"{function.__name__}: two of {', '.join(kwargs)} name the same argument.")
            return function(*args, **usual)

        return update_wrapper(respelled, function)

    return decorate


numpy_spelling = also_spelled(axis="dim", keepdims="keepdim")
