"""Workers give the linear classifier's own bytes, whatever happens to them."""

import os
import signal
from functools import partial

import pytest

import pydl
from pydl.errors import ClusterError
from pydl.tasks._text.linear import steps, trees
from support.clusters import after_signal
from support.texts import tagged

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("default")]
CPUS = 2


def files_after(data, folder, **options):
    pydl.tasks.train_text(data, folder, progress=False, **options)
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return files_after(tagged(2000, 300), tmp_path_factory.mktemp("alone"))


def signalled(monkeypatch, number, flag, only=""):
    """The first worker to begin a step of solving, whose name has `only`, gets the signal. Without a `flag`, all do."""

    def step(name, pairs, compute, matrix):
        is_hit = "nodes" in name and only in name
        return steps.Step(name, pairs, partial(after_signal, number, flag, compute) if is_hit else compute, matrix)

    monkeypatch.setattr(trees, "Step", step)


@pytest.mark.parametrize(("labels", "most", "workers"), [(2, 1, 2), (20, 3, 1), (300, 3, 2)])
def test_the_bytes_are_those_of_one_process(nodes, tmp_path, monkeypatch, labels, most, workers):
    """With two labels, each model that is validated has vectors of its own."""
    data, shared = tagged(2000, labels, most=most), {"workers": workers, "address": nodes.address}
    expected = files_after(data, tmp_path / "alone")
    later = files_after(new := tagged(200, labels + 9, 1), tmp_path / "later", init=tmp_path / "alone")
    monkeypatch.setattr(trees, "solve", None)  # The workers have their own.
    assert files_after(data, tmp_path / "shared", **shared) == expected
    assert files_after(new, tmp_path / "shared later", init=tmp_path / "alone", **shared) == later


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGKILL, "has died"), (signal.SIGSTOP, "has not answered")], ids=["kill", "stop"]
)
def test_a_worker_is_signalled_in_mid_step(nodes, alone, tmp_path, monkeypatch, caplog, number, reason):
    signalled(monkeypatch, number, tmp_path / "signalled")
    assert files_after(tagged(2000, 300), tmp_path / "run", workers=2, address=nodes.address) == alone
    assert reason in caplog.text


def test_a_step_that_kills_every_worker_ends_the_run_which_goes_on_alone(nodes, alone, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        signalled(patch, signal.SIGKILL, None, "all")
        with pytest.raises(ClusterError, match="failed 4 times: its worker has died"):
            files_after(tagged(2000, 300), tmp_path, workers=2, address=nodes.address)
    assert os.listdir(tmp_path) == ["linear-steps-0.safetensors"]
    monkeypatch.setattr(trees, "cluster", None)  # That is saved.
    assert files_after(tagged(2000, 300), tmp_path) == alone
