"""Trees from damaged descriptions. One that is accepted must give a distribution over the right classes."""

import numpy as np
import pytest

import pydl
from fuzz.harness import fuzz, mutate_value
from pydl import Tree, nn

HIERARCHY = {0: [1, 2, 3], 1: np.array([4, 5]), 3: [6], 6: [7, 8, -9]}


def check_distribution(layer, classes):
    x = pydl.randn(2, 3)
    log_probs = layer.log_prob(x).detach()
    assert layer.tree.classes.tolist() == sorted(classes)
    np.testing.assert_allclose(log_probs.exp().sum(1), 1, rtol=1e-4)
    best, best_classes = layer.topk(x, 1)
    for found in (best[:, 0], layer(x, best_classes[:, 0]).detach()):
        np.testing.assert_allclose(found, log_probs.amax(1), atol=1e-4)
    assert set(layer.sample(x).tolist()) <= set(classes)


def hierarchy(folder):
    def attempt(random):
        children, root = mutate_value(HIERARCHY, random), random.choice([0, 0, 0, mutate_value(0, random)])
        layer = nn.SoftmaxTree(3, Tree.from_hierarchy(children, root))
        nodes = [node for family in children.values() for node in family]
        check_distribution(layer, [node for node in nodes if not len(children.get(node, ()))])

    return attempt


def counts(folder):
    many = {"counts": np.arange(900.0), "vectors": np.random.default_rng(0).random((900, 2), np.float32)}
    calls = [(Tree.from_counts, many), (Tree.from_counts, {"counts": [5, 0, 2.5], "vectors": [[1], [2], [3]]})]
    calls += [(Tree.huffman, {"counts": each, "arity": 3}) for each in ([3, 1, 4, 1, 5, 9], pydl.arange(7.0))]

    def attempt(random):
        build, arguments = random.choice(calls)
        name = random.choice(list(arguments))
        arguments = arguments | {name: mutate_value(arguments[name], random)}
        check_distribution(nn.SoftmaxTree(3, build(**arguments)), range(len(arguments["counts"])))

    return attempt


def stored_topology(folder):
    tree = Tree.from_hierarchy(HIERARCHY, 0)
    state = nn.SoftmaxTree(3, tree).state_dict()

    def attempt(random):
        layer, buffers = nn.SoftmaxTree(3, tree), {name: state[name].clone() for name in ("fan_outs", "node_ids")}
        if random.random() < 0.5:  # The totals stay right, so the later checks are reached.
            for buffer in random.sample(list(buffers.values()), random.choice((1, 2))):
                pair = random.sample(range(len(buffer)), 2)
                buffer[pair] = buffer[pair[::-1]]
        else:
            name = random.choice(list(buffers))
            buffers[name] = mutate_value(buffers[name], random)
        layer.load_state_dict(state | buffers, assign=random.random() < 0.5)
        assert all(getattr(layer, name).tolist() == buffer.tolist() for name, buffer in buffers.items())
        check_distribution(layer, tree.classes.tolist())

    return attempt


@pytest.mark.parametrize("target", [hierarchy, counts, stored_topology])
def test_damage_gives_a_distribution_or_a_clear_error(target):
    assert fuzz(target)["accepted"]
