"""Each way in which a recurrent layer can be shared out gives the CPU's results."""

import pytest

from pydl import nn
from pydl._core.cuda import driver
from pydl._core.cuda._runtime import persistent
from support.devices import assert_same_on_both, shaken, with_input

HIDDEN = 37  # More than a warp, and no whole number of quads or of slices.
CELLS = {
    "lstm with every option": (nn.LSTM, {"peephole": True, "layer_norm": True, "recurrent_dropout": 0.3}),
    "lstm": (nn.LSTM, {}),
    "gru with every option": (nn.GRU, {"layer_norm": True, "recurrent_dropout": 0.3}),
    "gru": (nn.GRU, {"bias": False}),
    "rnn": (nn.RNN, {"recurrent_dropout": 0.3}),
}


@pytest.mark.parametrize("lengths", [None, [2, 0, 4, 1, 1, 3, 1, 2, 4, 1, 1]], ids=["whole", "ragged"])
@pytest.mark.parametrize("way", ["single blocks", "teams", "steps"])
@pytest.mark.parametrize("name", CELLS)
def test_on_a_small_gpu(monkeypatch, backwards, name, way, lengths):
    kind, options = CELLS[name]
    layer, plans, plan = shaken(kind(5, HIDDEN, bidirectional=True, **options)), [], persistent.plan
    limits = {
        "single blocks": driver.Limits(2, 2, 48 << 10),
        "teams": driver.Limits(6, 6, layer.weight_hh_l0.nbytes * 2 // 3 + 3000),
        "steps": driver.Limits(6, 6, 0),
    }
    monkeypatch.setattr(driver, "limits", lambda: limits[way])
    monkeypatch.setattr(persistent, "plan", lambda *arguments: plans.append(plan(*arguments)) or plans[-1])
    backwards(lengths is not None)

    def call(module, x):
        state = x[:2, :, :1].expand(2, 11, HIDDEN)  # So the first state's gradient reaches x.
        return module(x, (state, state * 2) if kind is nn.LSTM else state, lengths=lengths)

    assert_same_on_both(layer, with_input(4, 11, 5, call=call), 3e-4)
    assert {"steps" if each is None else "teams" if each[1] > 1 else "single blocks" for each in plans} == {way}


@pytest.mark.parametrize("limits", [(132, 132, 226 << 10), (40, 40, 63 << 10), (40, 1, 63 << 10)], ids=str)
def test_a_plan_asks_for_no_more_than_the_gpu_has(limits):
    limits = driver.Limits(*limits)
    plans = [
        persistent.plan(limits, batch, *shape, itemsize)
        for batch in (1, 20, 133, 2000)
        for hidden in (1, 37, 200, 650, 1500)
        for shape in ((hidden, 4 * hidden), (4 * hidden, hidden))
        for itemsize in (4, 8)
    ]
    assert plans[0]
    assert plans[-1] is None
    for (blocks, threads, shared_bytes, is_cooperative), team_size in filter(None, plans):
        assert blocks <= limits.multiprocessors
        assert threads <= 512
        assert shared_bytes <= limits.shared_bytes
        assert team_size <= limits.largest_team
        assert is_cooperative == (team_size > 1)
