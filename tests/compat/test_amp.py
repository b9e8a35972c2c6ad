import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydl
from pydl import errors


def test_autocast_leaves_tensors_and_tiny_products_in_float32():
    layer, x = pydl.nn.Linear(9, 5), pydl.randn(3, 9)
    with pydl.autocast("cpu", dtype=pydl.bfloat16):
        inside = layer(x)
    assert inside.dtype is pydl.float32
    assert inside.equal(layer(x))


def test_autocast_nests_decorates_and_stays_on_its_thread(lib):
    def mode():
        return lib.is_autocast_enabled("cpu") and lib.get_autocast_dtype("cpu")

    with lib.autocast("cpu", dtype=lib.float16), ThreadPoolExecutor(1) as other:
        with lib.amp.autocast("cpu", enabled=False):
            assert mode() is False
        assert (mode(), other.submit(mode).result()) == (lib.half, False)
    assert (lib.autocast("cpu")(mode)(), mode()) == (lib.bfloat16, False)


@pytest.mark.parametrize("dtype", [pydl.float16, pydl.bfloat16], ids=str)
def test_no_tensor_holds_a_half(dtype):
    assert (dtype.itemsize, dtype.is_floating_point, pickle.loads(pickle.dumps(dtype))) == (2, True, dtype)
    x = pydl.ones(2)
    for make in (
        lambda: x.to(dtype),
        lambda: x.type(dtype),
        lambda: x.sum(dtype=dtype),
        lambda: x.softmax(0, dtype=dtype),
        lambda: x.cumsum(0, dtype=dtype),
        lambda: x.view(dtype),
        lambda: pydl.zeros(1, dtype=dtype),
        lambda: pydl.randn(1, dtype=dtype),
        lambda: pydl.tensor([1], dtype=dtype),
        lambda: pydl.asarray(x.numpy().astype("float16"), dtype=dtype),
        lambda: pydl.nn.Linear(1, 1).to(dtype),
        lambda: pydl.nn.Linear(1, 1, dtype=dtype),
        lambda: pydl.set_default_dtype(dtype),
    ):
        with pytest.raises(pydl.PydlError):
            make()


@pytest.mark.parametrize(("name", "eps", "largest"), [("float16", 2**-10, 65504), ("bfloat16", 2**-7, 2**128 - 2**120)])
def test_the_limits_of_a_half_are_its_own(lib, name, eps, largest):
    limits = lib.finfo(getattr(lib, name))
    assert (limits.bits, limits.eps, limits.max, limits.min) == (16, eps, largest, -largest)


def test_the_scaler_skips_a_step_that_overflows_and_grows_after_sound_ones(lib):
    table = lib.nn.Embedding.from_pretrained(lib.zeros(2, 1), freeze=False, sparse=lib is pydl)
    optimizer, scaler = lib.optim.SGD(table.parameters(), lr=1), lib.amp.GradScaler("cpu", 8, growth_interval=2)
    seen = []
    for slope in (1, math.inf, 2, 3, math.nan):
        optimizer.zero_grad()
        scaler.scale(table(lib.tensor([1])).sum() * slope).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append((table.weight[1].item(), scaler.get_scale()))
    assert seen == [(-1, 8), (-1, 4), (-3, 4), (-6, 8), (-6, 4)]
    restored = lib.amp.GradScaler("cpu")
    restored.load_state_dict(scaler.state_dict())
    expected = {"scale": 4, "growth_factor": 2, "backoff_factor": 0.5, "growth_interval": 2, "_growth_tracker": 0}
    assert restored.state_dict() == expected


def test_gradients_are_unscaled_once():
    weight, scaler = pydl.zeros(1, requires_grad=True), pydl.GradScaler("cpu")
    optimizer = pydl.optim.SGD([weight], lr=1)
    scaler.scale(weight * 3).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(errors.ArgumentError, match="have been unscaled"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert weight.item() == -3


@pytest.mark.skipif(pydl.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_those_for_cuda_say_that_they_are_off():
    with pytest.warns(UserWarning, match="GradScaler: CUDA is not available"):
        scaler = pydl.cuda.amp.GradScaler()
    with pytest.warns(UserWarning, match="autocast: CUDA is not available"), pydl.cuda.amp.autocast():
        assert not pydl.is_autocast_enabled()
    assert (scaler.scale(loss := pydl.ones(())) is loss, scaler.state_dict(), scaler.get_scale()) == (True, {}, 1)


def test_a_functions_backward_runs_in_the_mode_of_its_forward(lib):
    class Noting(lib.autograd.Function):
        @staticmethod
        @lib.amp.custom_fwd(device_type="cpu")
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        @lib.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            return grad * lib.is_autocast_enabled("cpu")

    x = lib.ones((), requires_grad=True)
    with lib.autocast("cpu"):
        y = Noting.apply(x)
    (y + 2 * Noting.apply(x)).backward()
    assert x.grad == 1
