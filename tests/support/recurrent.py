"""The four recurrent cells behind one calling convention."""

from pydl import nn

CELLS = ["lstm", "gru", "tanh", "relu"]


def new_layer(cell, *args, **kwargs):
    if cell in ("tanh", "relu"):
        return nn.RNN(*args, nonlinearity=cell, **kwargs)
    return getattr(nn, cell.upper())(*args, **kwargs)


def state_parts(cell):
    return 2 if cell == "lstm" else 1


def run_layer(layer, x, state=None, **options):
    """[output, *final state], from a state given as a list of its parts."""
    is_pair = isinstance(layer, nn.LSTM)
    output, final = layer(x, state if is_pair or state is None else state[0], **options)
    return [output, *final] if is_pair else [output, final]
