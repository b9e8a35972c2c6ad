"""The sparse layers and their gates give the CPU's results, and need not wait for the GPU."""

import pytest

import pydl
from pydl import nn
from pydl.errors import IndexRangeError
from support.devices import assert_same_on_both


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("sizes", "batch"), [((9, 70, 7, 11), 4), ((2, 3, 2, 40), 9), ((2, 3, 2, 4), 0)])
def test_block_sparse(sizes, batch, sparse):
    def run(layer, device):
        x = pydl.randn(batch, 2, layer.in_block_size, device=device, requires_grad=True)
        indices = [pydl.randint(blocks, (batch, 2), device=device) for blocks in (layer.in_blocks, layer.out_blocks)]
        y = layer(x, *indices)
        return y, *pydl.autograd.grad(y, x, pydl.randn_like(y), retain_graph=True)

    assert_same_on_both(nn.BlockSparse(*sizes, sparse=sparse), run)


def block_mixture():
    gater = nn.Sequential(
        nn.Linear(6, 9), nn.Softmax(1), nn.Balance(9, num_batches=2), nn.NoisyReLU(9), nn.LazyKBest(2)
    )
    return nn.BlockMixture([nn.BlockSparse(1, 6, 9, 4), nn.BlockSparse(9, 4, 1, 3)], gater)


def window_mixture(gate):
    gater = nn.Sequential(nn.Linear(6, 10), nn.Softmax(1), gate)
    return nn.WindowMixture(nn.WindowSparse(6, 30, 6, block_size=4), gater)


MIXTURES = {
    "blocks": block_mixture,
    "WindowGate": lambda: window_mixture(nn.WindowGate(6, 30)),
    "WindowGate with a target": lambda: window_mixture(nn.WindowGate(6, 30, gradient="target")),
    "WindowGate2": lambda: window_mixture(nn.WindowGate2(6, 30)),
}


def step(model, optimizer, x):
    optimizer.zero_grad()
    output = model(x)
    (output[0] if isinstance(output, tuple) else output).square().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("name", MIXTURES)
def test_training_with_noise_and_state(name):
    def run(model, device):
        optimizer = pydl.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.1)
        for _ in range(3):
            step(model, optimizer, pydl.randn(5, 6, device=device, dtype=pydl.float64))
        return []

    assert_same_on_both(MIXTURES[name]().double(), run, 1e-9)


@pytest.mark.parametrize("name", MIXTURES)
def test_a_step_need_not_wait(emulated, name):
    model, x = MIXTURES[name]().cuda(), pydl.randn(5, 6, device="cuda")
    with pydl.cuda.deferred_checks():
        before = emulated.waits
        step(model, pydl.optim.SGD(model.parameters()), x)
        assert emulated.waits == before


@pytest.mark.parametrize("stray", [-1, 9])
def test_an_index_out_of_range_is_reported_and_harmless(stray):
    layer, x = nn.BlockSparse(1, 6, 9, 4, device="cuda"), pydl.randn(1, 6, device="cuda")
    indices = pydl.tensor([[2, stray]], device="cuda")
    with pytest.raises(IndexRangeError, match=f"`out_indices` holds {stray}"):
        layer(x, None, indices)
    with pytest.raises(IndexRangeError, match=str(stray)), pydl.cuda.deferred_checks():
        layer(x, None, indices).sum().backward()
