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


def target_log_probs(fan_outs, ids, targets, *arguments):
    """An id that is not in the tree stands for an ignored target."""
    nodes = {id_: node for node, id_ in enumerate(ids.tolist())}
    columns = np.array([nodes.get(target, 0) for target in targets.tolist()], int)
    return node_log_probs(fan_outs, *arguments)[np.arange(len(targets)), columns]
