"""What scripts import for compilers and for many devices. Those with `lib` hold in PyTorch too, without a GPU."""

import multiprocessing
import os
import pickle
import time

import pytest

import pydl
from pydl import errors, nn
from pydl.utils.data import DistributedSampler

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_compilers_return_what_they_are_given_without_calling_it():
    model = nn.Module()  # Calling it would raise.
    jit, example = pydl.jit, (pydl.ones(1),)
    results = [jit.script(model), jit.trace(model, example), jit.freeze(model), jit.trace_module(model, {})]
    results += [jit.ignore(model), jit.ignore()(model), jit.export(model), pydl.compiler.disable()(model)]
    assert all(each is model for each in [*results, pydl.export.export(model, example).module()])
    assert not any([jit.is_scripting(), jit.is_tracing(), pydl.compiler.is_compiling()])
    assert jit.wait(jit.fork(pow, 2, 3)) == jit.annotate(int, 8)


@pytest.mark.parametrize(
    "call",
    [
        lambda path: pydl.jit.save(nn.ReLU(), path),
        lambda path: pydl.jit.ScriptModule().save(path),
        lambda path: pydl.export.save(pydl.export.export(nn.ReLU(), ()), path),
        pydl.jit.load,
        pydl.export.load,
    ],
)
def test_no_program_is_written_or_read(call, tmp_path):
    with pytest.raises(errors.UnsupportedError, match="state_dict"):
        call(tmp_path / "model.pt")
    assert list(tmp_path.iterdir()) == []


def test_all_that_needs_a_process_group_points_to_workers():
    members = {name: getattr(pydl.distributed, name) for name in pydl.distributed.__all__}
    assert not any(member() for name, member in members.items() if name.startswith("is_"))
    calls = [member for name, member in members.items() if name.islower() and name[:3] != "is_" and callable(member)]
    assert len(calls) > 15
    for call in (*calls, nn.parallel.DistributedDataParallel, DistributedSampler):
        with pytest.raises(pydl.PydlError, match="`workers=`"):
            call(nn.Sequential())


def test_data_parallel_is_its_module_under_another_name(lib):
    layer, x = lib.nn.Linear(3, 2), lib.randn(4, 3)
    wrapped = lib.nn.DataParallel(layer)
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
    assert wrapped.module is layer
    assert lib.equal(wrapped(input=x).cpu(), layer.cpu()(x))


def test_data_parallel_as_a_function():
    layer, x = nn.CosineSimilarity(), pydl.randn(4, 3)
    assert nn.parallel.data_parallel(layer, (x, -x)).tolist() == pytest.approx([-1] * 4)


def test_absent_devices(lib):
    x = lib.zeros(1)
    assert not any([x.is_xpu, x.is_mps, lib.xpu.is_available(), lib.xpu.device_count()])
    lib.cuda.set_device(-1)
    for device in ("cpu", 99):
        with pytest.raises((ValueError, RuntimeError, AttributeError)):
            lib.cuda.set_device(device)


@pytest.mark.parametrize(
    ("size", "drop_last", "expected"),
    [(7, False, [[0, 3, 6], [1, 4, 0], [2, 5, 1]]), (7, True, [[0, 3], [1, 4], [2, 5]]), (1, False, [[0]] * 3)],
)
def test_a_distributed_sampler_deals_equal_shares(lib, size, drop_last, expected):
    samplers = [lib.utils.data.DistributedSampler(range(size), 3, rank, False, 0, drop_last) for rank in range(3)]
    assert [list(each) for each in samplers] == expected
    assert len(samplers[0]) == len(expected[0])


def test_shuffled_shares_cover_the_set_and_change_only_with_the_epoch(lib):
    first, second = (lib.utils.data.DistributedSampler(range(40), 2, rank) for rank in range(2))
    before = list(first)
    assert sorted([*first, *second]) == list(range(40))
    assert list(first) == before
    first.set_epoch(1)
    assert list(first) != before


def add_to(rank, model, private):
    model.bias.data[rank] += 1 + rank
    private += 1


def test_other_processes_write_only_to_what_is_shared():
    model, private = nn.Linear(1, 2), pydl.zeros(1)
    before = model.bias.tolist()
    assert model.share_memory().bias.tolist() == before
    assert (model.bias[1:].is_shared(), private.is_shared()) == (True, False)
    pydl.multiprocessing.spawn(add_to, (model, private), nprocs=2, start_method="fork")
    assert [*model.bias.tolist(), private.item()] == pytest.approx([before[0] + 1, before[1] + 2, 0])
    assert not pickle.loads(pickle.dumps(model)).bias.is_shared()


def test_a_shared_view_that_is_sent_is_still_shared():
    shared = pydl.zeros(2, 3).share_memory_()
    ours, theirs = multiprocessing.Pipe()
    with ours, theirs:
        ours.send(shared.T[1:, 1])
        theirs.recv().fill_(7)
    assert shared.tolist() == [[0, 0, 0], [0, 7, 7]]


def fail(rank, how):
    if rank == 0:
        time.sleep(600)
    if how == "raises":
        raise KeyError("x" * 200_000)  # More than a pipe holds.
    os._exit(5)


@pytest.mark.parametrize(("how", "message"), [("raises", "(?s)process 1 failed.*KeyError"), ("exits", "status 5")])
def test_spawn_reports_a_failure_and_stops_the_others(how, message):
    before = set(multiprocessing.active_children())
    with pytest.raises(pydl.PydlError, match=message):
        pydl.multiprocessing.spawn(fail, (how,), nprocs=2, start_method="fork")
    assert set(multiprocessing.active_children()) <= before
    assert pydl.multiprocessing.Process is multiprocessing.Process


def test_checkpointing_gives_the_same_gradients():
    x = pydl.ones(2, requires_grad=True)
    y = pydl.utils.checkpoint.checkpoint(pydl.mul, x, other=3, use_reentrant=False)
    pydl.utils.checkpoint.checkpoint_sequential([pydl.square, pydl.sum], 2, y).backward()
    assert x.grad.tolist() == [18, 18]


def test_the_hub_reads_only_what_is_already_there(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url, path = "https://example.invalid/models/net.pth?download=1", tmp_path / "hub/checkpoints/net.pth"
    with pytest.raises(errors.MissingFileError, match=f"as {path}"):
        pydl.hub.load_state_dict_from_url(url)
    path.parent.mkdir(parents=True)
    pydl.save({"epoch": 3}, path, _use_new_zipfile_serialization=False)
    assert pydl.hub.load_state_dict_from_url(url) == {"epoch": 3}


def test_the_summary_writer_takes_tensors(tmp_path):
    pytest.importorskip("tensorboardX")
    from pydl.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", pydl.tensor(1.5, requires_grad=True), 7)
    (events,) = tmp_path.iterdir()
    assert b"loss\x15" + pydl.tensor(1.5).numpy().tobytes() in events.read_bytes()
