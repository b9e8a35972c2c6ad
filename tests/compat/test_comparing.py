"""`testing.assert_close` and `asarray`. Those with `lib` hold in PyTorch too."""

import math

import numpy as np
import pytest

import pydl

T = np.float32


@pytest.mark.parametrize(
    ("actual", "expected", "options", "is_close"),
    [
        (T([1, 100]), T([1 + 5e-6, 100.0001]), {}, True),
        (T([1]), T([1 + 2e-5]), {}, False),
        (np.float64([1]), np.float64([1 + 1e-6]), {}, False),
        (T([1]), T([2]), {"rtol": 0.5, "atol": 0}, True),
        (T([2]), T([1]), {"rtol": 0.5, "atol": 0}, False),
        (T([math.inf]), T([math.inf]), {}, True),
        (T([1]), T([math.inf]), {"rtol": 1, "atol": 1}, False),
        (T([math.nan]), T([math.nan]), {}, False),
        (T([math.nan]), T([math.nan]), {"equal_nan": True}, True),
        (np.int64([2**62]), np.int64([2**62 + 1]), {}, False),
        (np.array([True]), np.array([False]), {}, False),
        (T([1]), T([[1]]), {}, False),
        (T([]), T([]), {}, True),
        (T([1]), np.float64([1]), {}, False),
        (T([1]), np.float64([1 + 1e-6]), {"check_dtype": False}, True),
        (np.ones((2, 2)).T, np.ones((2, 2)), {"check_stride": True}, False),
    ],
)
def test_what_is_close(lib, actual, expected, options, is_close):
    def nested(values):
        return {"a": [1.0, None, (lib.from_numpy(values),)]}

    if is_close:
        lib.testing.assert_close(nested(actual), nested(expected), **options)
    else:
        with pytest.raises(AssertionError, match=r"\['a'\]\[2\]\[0\]"):
            lib.testing.assert_close(nested(actual), nested(expected), **options)


@pytest.mark.parametrize(("actual", "expected"), [([1], [1, 2]), ({"a": 1}, {"b": 1}), (1, 2)])
def test_containers_and_numbers_that_differ(lib, actual, expected):
    with pytest.raises(AssertionError, match=r"length|keys|not (equal|close)"):
        lib.testing.assert_close(actual, expected)


def test_the_message_names_the_worst_element():
    with pytest.raises(AssertionError, match=r"(?s)in 2 of 4 elements.*absolute difference is 3 .*index \(1, 0\)"):
        pydl.testing.assert_close(pydl.tensor([[1.0, 2], [7, 5]]), pydl.tensor([[1.0, 1], [4, 5]]))
    with pytest.raises(AssertionError, match=r"^Mine: The values"):
        pydl.testing.assert_close(1, 2, msg=lambda message: f"Mine: {message}")


def test_what_cannot_be_compared(lib):
    with pytest.raises(TypeError):
        lib.testing.assert_close(lib.ones(()), 1.0)
    with pytest.raises(ValueError, match="rtol"):
        lib.testing.assert_close(1, 1, rtol=1)


def test_asarray_shares_when_it_can(lib):
    array, buffer = np.zeros(2), bytearray(4)
    made = [lib.asarray(array), lib.asarray(array, copy=False), lib.asarray(array, copy=True)]
    made += [lib.asarray(array, dtype=lib.float32), lib.asarray(buffer, dtype=lib.int16), lib.asarray(buffer)]
    array[0] = buffer[0] = 1
    assert [each[0].item() for each in made] == [1, 1, 0, 0, 1, 2.0**-149]
    assert [lib.asarray(each).dtype for each in ([1.5], 1, np.float64(1))] == [lib.float32, lib.int64, lib.float64]
    for source, dtype in ((array, lib.float32), ([1], None)):
        with pytest.raises(ValueError, match=r"cop|alias"):
            lib.asarray(source, dtype=dtype, copy=False)
    with pytest.raises(ValueError, match="buffer"):
        lib.asarray(bytearray(3))


@pytest.mark.filterwarnings("ignore:torch.asarray")
def test_asarray_keeps_the_history_unless_told_not_to(lib):
    x = lib.ones(2, requires_grad=True)
    lib.asarray(x * 2, copy=True).sum().backward()
    assert x.grad.tolist() == [2, 2]
    assert not lib.asarray(x, requires_grad=False).requires_grad
    assert x.requires_grad or lib is not pydl  # PyTorch changes the tensor that it was given.
    assert lib.asarray([1.0], requires_grad=True).requires_grad
