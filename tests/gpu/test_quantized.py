"""Quantised layers are for the CPU, and say so."""

import pytest

import pydl
from pydl import nn
from pydl.errors import DeviceError, UnsupportedError


def test_neither_the_model_nor_its_input_may_be_on_a_gpu():
    small = pydl.quantize(nn.Linear(32, 32))
    with pytest.raises(DeviceError, match="runs only on the CPU"):
        small(pydl.ones(32, device="cuda"))
    with pytest.raises(UnsupportedError, match="runs only on the CPU"):
        small.cuda()
    with pytest.raises(DeviceError, match="int8 runs on the CPU"):
        pydl.quantize(nn.Linear(32, 32).cuda())
