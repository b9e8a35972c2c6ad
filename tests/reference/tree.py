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
    examples = np.arange(len(targets)).reshape(-1, *[1] * (targets.ndim - 1))
    return node_log_probs(fan_outs, *arguments)[examples, nodes_of(ids, targets)]


def sampled_distribution(log_probs, temperature=1, top_k=None, top_p=None, exclude=()):
    """The chance of each column, for one row of log-probabilities."""
    ranked = [column for column in np.argsort(-log_probs, kind="stable") if column not in exclude][:top_k]
    shares = np.exp(log_softmax((log_probs[None, ranked] - log_probs[ranked[0]]) / temperature))[0]
    if top_p is not None:
        shares[np.searchsorted(shares.cumsum(), top_p) + 1 :] = 0
    chances = np.zeros(len(log_probs))
    chances[ranked] = shares / shares.sum()
    return chances


def path_sums(fan_outs, ids, wanted, weight):
    """For each id in `wanted`, the sum of the rows on its path. One that is not in the tree gives zeros."""
    sums, first = np.zeros((len(fan_outs), weight.shape[1])), 1
    for node, fan_out in enumerate(fan_outs):
        sums[first : first + fan_out] = sums[node] + weight[first - 1 : first - 1 + fan_out]
        first += fan_out
    return sums[nodes_of(ids, wanted)]
