import copy

import numpy as np
import pytest

import pydl
from pydl import Tree, nn
from support.checks import assert_close
from support.modules import fill_weights
from support.trees import TREES, zipf


def uniform_hierarchy(**options):
    return fill_weights(nn.SoftmaxTree(2, TREES["hierarchy"](), **options), weight=0, bias=0)


def test_uniform_choices_and_an_inner_target():
    log_probs = uniform_hierarchy()(pydl.ones(5, 2), pydl.tensor([20, 24, 30, 8, 29]))
    assert_close(log_probs, -np.log([27, 45, 3, 9, 1]))


@pytest.mark.parametrize(("reduction", "expected"), [("none", [27, 1, 3]), ("sum", 81), ("mean", 9)])
def test_loss_leaves_out_ignored_targets(reduction, expected):
    loss = uniform_hierarchy(ignore_index=24).loss(pydl.ones(3, 2), pydl.tensor([20, 24, 30]), reduction)
    assert_close(loss, np.log(expected))


@pytest.mark.parametrize("build", [Tree.from_counts, Tree.huffman])
def test_one_class(build, tmp_path):
    layer, x = nn.SoftmaxTree(3, build([5])), pydl.randn(2, 3, requires_grad=True)
    pydl.save(layer.state_dict(), tmp_path / "layer")
    layer.load_state_dict(pydl.load(tmp_path / "layer"))
    loss = layer.loss(x, pydl.tensor([0, 0]))
    loss.backward()
    assert (loss.item(), x.grad.any().item(), layer.log_prob(x).tolist()) == (0, False, [[0], [0]])
    assert [part.tolist() for part in layer.topk(x, 3)] == [[[0], [0]], [[0], [0]]]
    assert layer.sample(x).tolist() == [0, 0]


def test_a_saturated_choice_is_still_a_distribution():
    layer = nn.SoftmaxTree(1, Tree.from_hierarchy({9: [0, 1]}, 9), bias=False)
    layer.weight.data = pydl.tensor([[30.0], [0.0]])
    x = pydl.ones(2, 1)
    for log_probs in (layer(x, pydl.tensor([0, 1])), layer.log_prob(x)[0], layer.topk(x, 2)[0][0]):
        assert log_probs.tolist() == pytest.approx([0, -30], abs=1e-6)
        assert log_probs[0] <= 0


@pytest.mark.parametrize("build", [Tree.from_counts, Tree.huffman])
def test_every_k_is_the_start_of_the_sorted_distribution(build):
    layer, x = nn.SoftmaxTree(8, build(zipf(50))), pydl.randn(2, 8)
    nn.init.normal_(layer.weight, std=5)
    full = layer.log_prob(x).detach().numpy()
    assert_close(np.exp(full).sum(1), [1, 1], 1e-5)
    for k in range(1, 51):
        log_probs, classes = layer.topk(x, k)
        assert_close(classes, np.argsort(-full)[:, :k])
        assert_close(log_probs, -np.sort(-full)[:, :k])
    assert_close(layer.sample(x, temperature=0), full.argmax(1))


@pytest.mark.parametrize("leading", [(), (1,), (2, 3), (2, 0, 3)])
def test_leading_dimensions(leading, rng):
    layer, x = nn.SoftmaxTree(4, TREES["huffman"]()), pydl.randn(*leading, 4, requires_grad=True)
    ids = pydl.tensor(rng.integers(50, size=(*leading, 3)))

    def results(x, ids):
        pydl.manual_seed(0)
        drawn = layer.sample(x, 0.7, exclude=ids), layer.sample(x, top_k=4)
        return layer(x, ids), layer(x, ids[..., 0]), layer.log_prob(x), *layer.topk(x, 2, exclude=ids), *drawn

    for result, of_matrix in zip(results(x, ids), results(x.reshape(-1, 4), ids.reshape(-1, 3)), strict=True):
        assert result.shape == (*leading, *of_matrix.shape[1:])
        assert_close(result, of_matrix.reshape(result.shape))
        if result.requires_grad:
            assert_close(*(pydl.autograd.grad(each.sum(), x, retain_graph=True)[0] for each in (result, of_matrix)))


def test_candidates_may_repeat_or_be_padding():
    layer, x, ids = uniform_hierarchy(), pydl.ones(2, 2), pydl.tensor([[24, 24, 8], [-100, 30, -100]])
    assert_close(layer(x, ids), -np.log([[45, 45, 9], [1, 3, 1]]))
    assert_close(layer.loss(x, ids), np.log(45 * 45 * 9 * 3) / 4)
    assert layer(x, ids[:, :0]).shape == (2, 0)


@pytest.mark.parametrize("lower_bound", [False, True])
def test_a_forest_takes_the_same_shapes(lower_bound):
    forest = nn.SoftmaxForest(4, [Tree.huffman(zipf(9)), Tree.from_counts(zipf(9))], lower_bound=lower_bound)
    x, ids = pydl.randn(2, 2, 4), pydl.randint(9, (2, 2, 2))
    one_by_one = [forest(x.reshape(4, 4), column.reshape(4)) for column in ids.unbind(2)]
    assert_close(forest(x, ids), pydl.stack(one_by_one, 1).reshape(2, 2, 2))
    assert_close(forest.log_prob(x), forest.log_prob(x.reshape(4, 4)).reshape(2, 2, 9))


def test_only_classes_can_be_excluded():
    with pytest.raises(IndexError, match="the excluded class 8 is not in the tree, whose 21 classes run from 9 to 30"):
        uniform_hierarchy().topk(pydl.ones(1, 2), 2, exclude=pydl.tensor([[8]]))


def test_ties_go_to_the_lowest_id():
    assert uniform_hierarchy().topk(pydl.ones(1, 2), 4)[1].tolist() == [[30, 9, 10, 11]]


def test_topk_of_nan_is_nan():
    log_probs, classes = uniform_hierarchy().topk(pydl.full((1, 2), np.nan), 5)
    assert log_probs.isnan().all()
    assert len(set(classes[0].tolist())) == 5


@pytest.mark.parametrize("build", [Tree.from_counts, Tree.huffman])
def test_the_first_biases_predict_the_counts(build):
    counts = zipf(2000)
    assert_close(nn.SoftmaxTree(3, build(counts)).log_prob(pydl.zeros(1, 3))[0], np.log(counts / counts.sum()))


def test_an_unseen_class_is_possible():
    assert nn.SoftmaxTree(1, Tree.huffman([4, 0, 1])).log_prob(pydl.zeros(1, 1)).isfinite().all()


def test_gradients_hold_only_the_rows_on_the_paths():
    layer = uniform_hierarchy()
    layer.loss(pydl.ones(2, 2), pydl.tensor([24, 30])).backward()
    for grad in (layer.weight.grad, layer.bias.grad):
        assert layer.node_ids[1:][grad.indices()[0]].tolist() == [30, 1, 2, 6, 7, 8, 24, 25, 26, 27, 28]


def test_max_norm_limits_the_visited_rows():
    layer = fill_weights(nn.SoftmaxTree(4, TREES["hierarchy"](), max_norm=1), weight=3, bias=3)
    layer(pydl.ones(1, 4), pydl.tensor([30]))
    assert_close(layer.weight[:, 0], [0.5] * 3 + [3] * 26)
    assert (layer.bias == 3).all()


def test_max_norm_allows_several_calls_before_backward():
    layer, x = nn.SoftmaxTree(4, TREES["hierarchy"](), max_norm=0.1), pydl.randn(1, 4, requires_grad=True)

    def input_grad():
        x.grad = None
        sum(layer(x, pydl.tensor([target])) for target in (24, 9)).backward()
        return x.grad

    limited, layer.max_norm = input_grad(), None
    assert_close(limited, input_grad())


def test_it_learns_to_classify():
    layer, x, targets = (
        nn.SoftmaxTree(32, Tree.from_counts(np.ones(1000))),
        pydl.randn(200, 32),
        pydl.arange(0, 1000, 5),
    )
    optimizer = pydl.optim.Adam(layer.parameters(), lr=0.1)
    for _ in range(30):
        optimizer.zero_grad()
        layer.loss(x, targets).backward()
        optimizer.step()
    assert layer.topk(x, 1)[1][:, 0].equal(targets)


def test_loading_adopts_the_saved_tree(tmp_path):
    saved, layer, x = (
        nn.SoftmaxTree(3, Tree.huffman(zipf(9))),
        nn.SoftmaxTree(3, Tree.from_counts(zipf(9))),
        pydl.randn(2, 3),
    )
    weight = layer.weight
    pydl.save(saved.state_dict(), tmp_path / "layer")
    layer.load_state_dict(pydl.load(tmp_path / "layer"))
    assert layer.weight is weight
    assert layer.tree.depth == saved.tree.depth > 1
    assert layer.log_prob(x).equal(saved.log_prob(x))
    assert copy.deepcopy(layer).double().log_prob(x.double()).allclose(saved.log_prob(x).double())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state["fan_outs"].fill_(10**9), "add up to"),
        (lambda state: state["fan_outs"].copy_(state["fan_outs"][::-1]), "unreachable"),
        (lambda state: state["node_ids"].zero_(), "more than once"),
        (lambda state: state["node_ids"].add_(1), "other classes"),
        (lambda state: state.update(fan_outs=state["fan_outs"].float()), "integer vectors"),
        (lambda state: state.update(bias=state["bias"][1:]), "needs a `bias`"),
        (lambda state: state.pop("node_ids"), "without"),
    ],
)
def test_a_damaged_tree_is_refused_and_changes_nothing(damage, message):
    layer, x = nn.SoftmaxTree(2, TREES["hierarchy"]()), pydl.ones(1, 2)
    state, before = copy.deepcopy(uniform_hierarchy().state_dict()), layer.log_prob(x)
    damage(state)
    with pytest.raises(pydl.PydlError, match=message):
        layer.load_state_dict(state, strict=False)
    assert layer.log_prob(x).equal(before)


@pytest.mark.parametrize("name", ["fan_outs", "node_ids"])
def test_the_saved_tree_cannot_be_made_to_differ_from_the_one_in_use(name):
    for layer in (uniform_hierarchy(), copy.deepcopy(uniform_hierarchy())):
        with pytest.raises(RuntimeError, match="read-only"):
            layer.state_dict()[name].data.fill_(1)
