import numpy as np

from reference.activations import relu, sigmoid


def lstm(from_input, from_state, h, c):
    i, f, g, o = np.split(from_input + from_state, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru(from_input, from_state, h):
    (input_r, input_z, input_n), (state_r, state_z, state_n) = np.split(from_input, 3, -1), np.split(from_state, 3, -1)
    z = sigmoid(input_z + state_z)
    return ((1 - z) * np.tanh(input_n + sigmoid(input_r + state_r) * state_n) + z * h,)


CELLS = {
    "lstm": lstm,
    "gru": gru,
    "tanh": lambda from_input, from_state, h: (np.tanh(from_input + from_state),),
    "relu": lambda from_input, from_state, h: (relu(from_input + from_state),),
}


def sweep(cell, x, state, lengths, reverse, weight_ih, weight_hh, bias_ih=0, bias_hh=0):
    """Every step is computed for every sequence, and thrown away past its end."""
    outputs = np.zeros((*x.shape[:2], weight_hh.shape[1]))
    for time in range(len(x))[:: -1 if reverse else 1]:
        is_running = (time < lengths)[:, None]
        stepped = CELLS[cell](x[time] @ weight_ih.T + bias_ih, state[0] @ weight_hh.T + bias_hh, *state)
        state = [np.where(is_running, new, old) for new, old in zip(stepped, state, strict=True)]
        outputs[time] = state[0] * is_running
    return outputs, state


def recurrent(cell, x, state, weights, lengths=None, directions=1):
    """[output, *final state] for x (steps, batch, features). `weights` is flat, in the order of a state_dict."""
    lengths = np.full(x.shape[1], len(x)) if lengths is None else np.asarray(lengths)
    count, finals = len(weights) // len(state[0]), []
    for first in range(0, len(state[0]), directions):
        outputs = []
        for index in range(first, first + directions):
            own = weights[index * count : (index + 1) * count]
            output, final = sweep(cell, x, [part[index] for part in state], lengths, index > first, *own)
            outputs.append(output)
            finals.append(final)
        x = np.concatenate(outputs, -1)
    return [x, *map(np.stack, zip(*finals, strict=True))]
