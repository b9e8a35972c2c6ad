"""Reading what `torch.save` wrote."""

import argparse
import collections
import io
import pickle
import zipfile

import numpy as np
import pytest

import pydl
from pydl.errors import FileFormatError
from support.checks import assert_close
from support.torch_files import FOLDER, WAYS, contents, members_of, zipped

SOUND = (FOLDER / "zip.pt").read_bytes()


def described(value):
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    if isinstance(value, pydl.Tensor | np.ndarray):
        return type(value), value.dtype, value.shape, value.tolist(), getattr(value, "requires_grad", None)
    return type(value), value


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", WAYS)
def test_stored_files_open_and_views_still_share(name, mmap):
    before, loaded = (FOLDER / name).read_bytes(), pydl.load(FOLDER / name, mmap=mmap)
    assert described(loaded) == described(contents(pydl)) == described(pydl.load(io.BytesIO(before)))
    loaded["state"]["weight"][1, 2] = 9
    assert loaded["state"]["tied"][1, 2] == loaded["state"]["part"][1, 1] == 9
    assert (FOLDER / name).read_bytes() == before


@pytest.mark.torch
@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_a_run_that_pytorch_began_goes_on(torch, tmp_path, options):
    def run(lib):
        model = lib.nn.Sequential(lib.nn.Linear(3, 4, bias=False), lib.nn.BatchNorm1d(4), lib.nn.GRUCell(4, 2))
        optimizer = lib.optim.AdamW(model.parameters(), lr=0.1)
        return model, optimizer, lib.optim.lr_scheduler.MultiStepLR(optimizer, [3])

    def train(lib, model, optimizer, scheduler):
        for _ in range(2):
            optimizer.zero_grad()
            (loss := model(lib.arange(15.0).view(5, 3).sin()).square().sum()).backward()
            optimizer.step()
            scheduler.step()
        return loss.detach()

    torch.manual_seed(0)
    theirs, ours = run(torch), run(pydl)
    train(torch, *theirs)
    torch.save([part.state_dict() for part in theirs], tmp_path / "run.pt", **options)
    for part, state in zip(ours, pydl.load(tmp_path / "run.pt"), strict=True):
        part.load_state_dict(state)
    assert_close(train(pydl, *ours), train(torch, *theirs), 1e-3)
    assert ours[2].get_last_lr() == pytest.approx([0.01])


@pytest.mark.torch
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda torch: torch.nn.Linear(1, 1), "'torch.nn.modules.linear.Linear'.*never a pickled module"),
        (lambda torch: {"args": argparse.Namespace()}, r"vars\(args\)"),
        (lambda torch: torch.zeros(1, dtype=torch.complex64), "a kind of tensor"),
        (lambda torch: torch.zeros(1, dtype=torch.uint16), "a kind of tensor"),
        (lambda torch: torch.zeros(1)._neg_view(), "negated"),
        (lambda torch: np.array([None]), "not made of plain numbers"),
    ],
)
def test_other_things_are_refused_by_name(torch, tmp_path, make, message):
    torch.save(make(torch), tmp_path / "file.pt")
    with pytest.raises(FileFormatError, match=f"file.pt: .*{message}"):
        pydl.load(tmp_path / "file.pt", weights_only=False)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_what_a_pickle_asks_for_is_not_done(tmp_path, protocol):
    class Marking:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    asking = pickle.dumps({"weight": Marking()}, protocol)
    legacy = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
    for content in (asking, zipped({"data.pkl": asking}), legacy + asking + pickle.dumps([], 2)):
        with pytest.raises(FileFormatError, match=r"never unpickles|io\.open"):
            pydl.load(io.BytesIO(content), weights_only=False)
    assert not (tmp_path / "mark").exists()
    pickle.loads(asking)["weight"].close()
    assert (tmp_path / "mark").exists()


def with_pickle(content):
    return zipped({"data.pkl": b"\x80\x02" + content + b"."})


def test_a_repeated_part_is_built_once():
    value = []
    for _ in range(40):
        value = [value, value]
    loaded = pydl.load(io.BytesIO(zipped({"data.pkl": pickle.dumps(value, 2)})))
    assert loaded[0] is loaded[1]


def test_an_attribute_in_the_file_is_never_set():
    state = collections.OrderedDict(a=1)
    state.keys = 0
    assert list(pydl.load(io.BytesIO(zipped({"data.pkl": pickle.dumps(state, 2)}))).keys()) == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SOUND[:-30], "damaged zip"),
        (SOUND.replace(np.float32([4, 5]).tobytes(), bytes(8)), "checksum"),
        ((FOLDER / "before-zip.pt").read_bytes()[:-1], "cut short"),
        ((FOLDER / "before-zip.pt").read_bytes() + b"\0", "its pickles describe"),
        (zipped(members_of(SOUND) | {"data/0": b"1234"}), "has 4 bytes"),
        (zipped(members_of(SOUND) | {"byteorder": b"big"}), "big-endian"),
        (zipped(members_of(SOUND) | {"constants.pkl": b""}), "TorchScript"),
        (zipped(members_of(SOUND), zipfile.ZIP_DEFLATED), "compressed"),
        (zipped({"notes.txt": b""}), "without the member 'data.pkl'"),
        (with_pickle(b")" + b"\x85" * 100_000), "nested more than"),
        (with_pickle(b"]q\x00h\x00a"), "contains itself"),
        (with_pickle(b"})" + b"\x85" * 10 + b"Ns"), "a tuple as a key"),
        (with_pickle(b"\x8e" + (2**40).to_bytes(8, "little")), "expected"),
    ],
)
def test_damage_is_named(content, message):
    with pytest.raises(FileFormatError, match=message):
        pydl.load(io.BytesIO(content))
