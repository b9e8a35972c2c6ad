"""What the table has no row for gives the CPU's results too: random draws, integers, and the tools around autograd."""

import pytest

import pydl
from pydl import models, nn
from pydl._core.tensor.sparse_rows import summed_rows
from pydl.nn import functional as F
from support.checks import assert_close


def hooked(x):
    x.requires_grad_().register_hook(lambda grad: grad * 2)
    with pydl.autograd.detect_anomaly():
        x.square().sum().backward()
    return x.grad


class Cube(pydl.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, grad):
        return 3 * context.saved_tensors[0] ** 2 * grad


def checked(x):
    x = x.double().requires_grad_()
    assert pydl.autograd.gradcheck(Cube.apply, (x,))
    return pydl.autograd.grad(Cube.apply(x).sum(), x)[0]


def stepped_by_hand(x):
    table = nn.Embedding.from_pretrained(x, freeze=False, sparse=True)
    for _ in range(2):
        table(pydl.tensor([2, 0, 2], device=x.device)).sum().backward()
    with pydl.no_grad():
        table.weight -= 0.1 * table.weight.grad
    return table.weight


def moved_with_gradients(x):
    layer = nn.Linear(4, 2)
    layer(x.cpu()).sum().backward()
    return layer.to(x.device).weight.grad


def solved_for_a_batch(x):
    a = (x[:, :3] + 4 * pydl.eye(3, device=x.device)).requires_grad_()
    solution = pydl.linalg.solve(a, x.view(2, 3, 2))
    return pydl.cat([solution.flatten(), pydl.autograd.grad(solution.square().sum(), a)[0].flatten()])


def overwritten_where_spent(x):
    weight = x.clone().requires_grad_()
    logits = F.linear(weight.repeat(100, 1).tanh(), weight)
    targets, gated = logits.argmin(1), logits.sigmoid() * logits
    (F.cross_entropy(logits, targets) + F.cross_entropy(gated + gated.relu(), targets)).backward()
    return pydl.cat([weight.grad.flatten(), logits.detach().flatten()])


CALLS = {
    "like": lambda x: pydl.rand_like(x) + pydl.randn_like(x) + pydl.randint_like(x, 5),
    "bernoulli": lambda x: x.bernoulli() + x.clone().bernoulli_(0.3),
    "multinomial": lambda x: x.multinomial(2),
    "normal": lambda x: pydl.normal(x, x) + x.clone().normal_() + x.clone().uniform_() + x.clone().exponential_(),
    "randperm": lambda x: x[pydl.randperm(3, device=x.device)],
    "initialisers": lambda x: (
        nn.init.orthogonal_(x.clone()) + nn.init.trunc_normal_(x.clone()) + nn.init.sparse_(x, 0.3)
    ),
    "channel dropout": lambda x: F.dropout2d(x.view(1, 3, 2, 2)),
    "integer arithmetic": lambda x: (
        ((x * 9).long() // 2 % 3 << 1).pow(2).abs().clamp(1, 9).cumsum(1) @ x.T.ceil().long()
    ),
    "small integers": lambda x: (x * 99).byte().sum(0) + (x * 99).char().max(0).values + (~(x > 0.5)).sum(0),
    "counting": lambda x: pydl.cat(
        [(x * 3).long().view(-1).bincount(), (x * 3).long().unique(), (x > 0.5).nonzero()[0]]
    ),
    "integer scatter": lambda x: x.new_zeros(4, dtype=pydl.uint8).index_add(0, x.argmax(1), (x[:, 0] * 9).byte()),
    "one_hot": lambda x: F.one_hot(x.argmax(1)),
    "host scalars": lambda x: (pydl.tensor(2.0) * x).add_(pydl.tensor(1)).masked_fill(x > 0.5, pydl.tensor(7.0)),
    "an overlapping copy": lambda x: x[1:].copy_(x[:-1]),
    "one matrix solved for a batch": solved_for_a_batch,
    "distinct rows of bools": lambda x: (x > 0.5).repeat(2, 1).unique(dim=0),
    "distinct columns of int8": lambda x: (x * 250 - 125).char().repeat(1, 2).unique(dim=1),
    "the top few, with a NaN": lambda x: (x - 0.1).log().view(-1).topk(3).indices,
    "summed rows": lambda x: summed_rows(pydl.tensor([2, 0, 2, 1], device=x.device), x.T, 5).to_dense(),
    "hooks": hooked,
    "overwritten gradients": overwritten_where_spent,
    "functions": checked,
    "a sparse step by hand": stepped_by_hand,
    "a module with gradients": moved_with_gradients,
    "drawing": lambda x: models.DRAW(6, 6, steps=2, hidden=5, latent=3).to(x.device).sample(2),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    results = []
    for device in ("cuda", "cpu"):
        pydl.manual_seed(0)
        results.append(CALLS[name](pydl.rand(3, 4, device=device)))
        assert results[-1].device.type == device
    assert results[0].dtype == results[1].dtype
    assert_close(*results)


def test_a_model_on_the_gpu_is_exported():
    pytest.importorskip("onnxruntime")
    model = models.StackedLSTM(9, 3, hidden=4).cuda()
    pydl.onnx.export(model, (pydl.tensor([1, 2, 3]).cuda(), pydl.tensor([2, 0, 1]).cuda()), verify=True)
