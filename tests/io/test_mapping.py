"""Loading a file by mapping it."""

import io
import os
import shutil
import sys
from pathlib import Path

import pytest

import pydl
from pydl import nn
from pydl._core.cpu import memory
from pydl.errors import ArgumentError, FileFormatError

STORED = Path(__file__).parents[1] / "stored"
MODELS = sorted(path.name for pattern in ("lm-*", "text-*", "image-*") for path in STORED.glob(pattern))
MODELS.remove("text-2-linear.safetensors")  # It has no network.

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def mappings_of(path):
    """(first address, last, kB that have been copied) for each."""
    found, is_wanted = [], False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, *rest = line.split()
        if "-" in first and (is_wanted := line.endswith(str(path.resolve()))):
            span = [int(address, 16) for address in first.split("-")]
        elif is_wanted and first == "Anonymous:":
            found.append((*span, int(rest[0])))
    return found


def assert_mapped_and_clean(model, path):
    ((start, stop, copied),) = mappings_of(path)
    assert [name for name, each in model.named_parameters() if not start <= each.data_ptr() < stop] == []
    assert copied == 0


def network(counts):
    return nn.Sequential(nn.Embedding(7, 16), nn.Linear(16, 3), nn.SoftmaxTree(16, pydl.Tree.huffman(counts)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@needs_proc
def test_assign_adopts_the_mapping_and_lets_go_of_it(path):
    saved, model = network([1, 2, 4, 8]), network([8, 4, 2, 1])
    pydl.save(saved.state_dict(), path)
    old_weight = model[2].weight
    old_values = old_weight.tolist()
    model.load_state_dict(pydl.load(path, mmap=True), assign=True)
    assert model[2].log_prob(model[0].weight).equal(saved[2].log_prob(saved[0].weight))
    assert old_weight.tolist() == old_values
    assert_mapped_and_clean(model, path)
    assert [layer.weight.data_ptr() % 64 for layer in model] == [0, 0, 0]
    for each in model.parameters():
        each.data = pydl.zeros(0)
    del each
    assert mappings_of(path) == []


def test_writes_never_reach_the_file_and_replacing_it_is_harmless(path):
    weight = pydl.ones(5000)
    pydl.save({"a": weight, "tied": weight, "untouched": weight * 3}, path)
    before, loaded = path.read_bytes(), pydl.load(path, mmap=True)
    loaded["a"].add_(1)
    assert (path.read_bytes(), pydl.load(path, mmap=True)["a"].mean().item()) == (before, 1)
    pydl.save({"a": loaded["a"][:1]}, path)
    assert pydl.load(path)["a"].tolist() == [2]
    path.unlink()
    assert [each.mean().item() for each in loaded.values()] == [2, 2, 3]


def test_a_mapped_file_is_checked(path):
    pydl.save(pydl.ones(300_000), path)
    content = path.read_bytes()
    for damaged in (content[:-1] + b"x", content[:-4], b""):
        path.write_bytes(damaged)
        with pytest.raises(FileFormatError, match=r"damaged|empty"):
            pydl.load(path, mmap=True)
    for source in (io.BytesIO(content), os.devnull):
        with pytest.raises(ArgumentError, match="`mmap`"):
            pydl.load(source, mmap=True)


@needs_proc
@pytest.mark.parametrize("name", MODELS)
def test_a_trained_model_is_mapped_and_draws_no_weights_of_its_own(path, name):
    shutil.copy(STORED / name, path)
    copied, random_state = pydl.tasks.load(path), pydl.get_rng_state()
    assert mappings_of(path) == []
    model = pydl.tasks.load(path, mmap=True).model
    assert_mapped_and_clean(model, path)
    assert pydl.get_rng_state().equal(random_state)
    assert all(
        a.equal(b) and a.requires_grad for a, b in zip(model.parameters(), copied.model.parameters(), strict=True)
    )


def test_loading_allocates_no_second_copy(path):
    contents = pydl.load(STORED / "image-1.safetensors")
    contents["settings"] |= {"network": "mlp", "shape": (1, 50, 50)}
    contents["weights"] = pydl.models.ImageMLP((1, 50, 50), len(contents["settings"]["labels"])).state_dict()
    pydl.save(contents, path)
    before = memory.allocated_bytes()
    pydl.tasks.load(path, mmap=True)
    assert memory.allocated_bytes() - before < path.stat().st_size / 1000
    assert pydl.empty(2, 2).is_contiguous()


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_survives_being_overwritten_in_place(path, name):
    shutil.copyfile(STORED / name, path)
    weights = pydl.tasks.load(path).model.state_dict()
    with path.open("r+b") as file:  # As `cp` does, but without the truncation that would end a failing run.
        file.write(bytes(path.stat().st_size))
    assert all(weights[key].equal(each) for key, each in pydl.load(STORED / name)["weights"].items())
