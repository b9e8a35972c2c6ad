import numpy as np

from reference.activations import log_softmax


def node_log_probs(fan_outs, x, weight, bias=0):
    """(N, nodes): log p(node | x), for nodes in breadth-first order. Node i has row i - 1 of the weights."""
    logits = x @ weight.T + bias
    result, first = np.zeros((len(x), len(fan_outs))), 1
    for node, fan_out in enumerate(fan_outs):
        if fan_out:
            choices = log_softmax(logits[:, first - 1 : first - 1 + fan_out])
            result[:, first : first + fan_out] = result[:, [node]] + choices
            first += fan_out
    return result


def class_log_probs(fan_outs, ids, *arguments):
    leaves = np.flatnonzero(fan_outs == 0)
    return node_log_probs(fan_outs, *arguments)[:, leaves[np.argsort(ids[leaves])]]


def nodes_of(ids, wanted):
    nodes = {id_: node for node, id_ in enumerate(ids.tolist())}
    return np.array([nodes.get(id_, 0) for id_ in wanted.reshape(-1).tolist()], int).reshape(wanted.shape)


def target_log_probs(fan_outs, ids, targets, *arguments):
    """An id that is not in the tree stands for an ignored target."""
    return node_log_probs(fan_outs, *arguments)[np.arange(len(targets)), nodes_of(ids, targets)]


def path_sums(fan_outs, ids, wanted, weight):
    """For each id in `wanted`, the sum of the rows on its path. One that is not in the tree gives zeros."""
    sums, first = np.zeros((len(fan_outs), weight.shape[1])), 1
    for node, fan_out in enumerate(fan_outs):
        sums[first : first + fan_out] = sums[node] + weight[first - 1 : first - 1 + fan_out]
        first += fan_out
    return sums[nodes_of(ids, wanted)]
