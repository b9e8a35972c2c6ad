import random
from itertools import islice

import numpy as np
import pytest

import pydl
from pydl.utils import data
from pydl.utils.data import DataLoader
from support.datasets import Calls, Shards, listed, with_noise
from support.optimizers import through_a_file

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


class ShuffledByHand(data.Sampler):
    def __iter__(self):
        indices = np.random.permutation(7).tolist()
        random.shuffle(indices)
        yield from indices


class Rotating(data.Sampler):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(np.roll(range(7), self.passes).tolist())

    def state_dict(self):
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


def noisy(**options):
    return DataLoader(Calls(with_noise, 7), 2, shuffle=True, num_workers=2, **options)


LOADERS = {
    "shuffle": lambda: DataLoader(range(7), 2, shuffle=True),
    "generator": lambda: DataLoader(range(7), 2, shuffle=True, generator=pydl.Generator()),
    "weighted": lambda: DataLoader(range(7), 2, sampler=data.WeightedRandomSampler([1] * 7, 7, True, pydl.Generator())),
    "buckets": lambda: DataLoader(range(7), batch_sampler=data.BucketBatchSampler([1] * 7, 2)),
    "by_hand": lambda: DataLoader(range(7), 2, sampler=ShuffledByHand()),
    "stateful": lambda: DataLoader(range(7), 2, sampler=Rotating()),
    "stream": lambda: DataLoader(Shards(shuffle=True), 2),
    "workers": noisy,
    "persistent": lambda: noisy(persistent_workers=True),
    "stream_workers": lambda: DataLoader(Shards(shuffle=True), 3, num_workers=2, persistent_workers=True),
}


def consume(batches):
    """Draws between the batches, as dropout does."""
    return [(listed([batch]), pydl.rand(()).item()) for batch in batches]


@pytest.mark.parametrize("taken", [0, 1, 4, 5], ids=["begun", "within", "last_batch", "ended"])
@pytest.mark.parametrize("name", LOADERS)
def test_a_resumed_loader_goes_on_exactly(name, taken):
    loader = LOADERS[name]()
    consume(loader)
    batches = iter(loader)
    consume(islice(batches, taken))
    state, streams = loader.state_dict(), (pydl.default_generator.get_state(), random.getstate(), np.random.get_state())
    expected = consume(batches if taken < 5 else loader), consume(loader)

    resumed = LOADERS[name]()
    resumed.load_state_dict(through_a_file(state))
    resumed.load_state_dict(resumed.state_dict())
    pydl.default_generator.set_state(streams[0])
    random.setstate(streams[1])
    np.random.set_state(streams[2])
    assert (consume(resumed), consume(resumed)) == expected
    assert len(expected[0]) == (4 - taken if taken < 5 else 4)


def test_skipped_examples_are_not_read_and_the_workers_may_change():
    original, read = DataLoader(range(10), 2, shuffle=True, num_workers=1), []
    batches = iter(original)
    next(batches)
    resumed = DataLoader(Calls(lambda index: read.append(index) or index), 2, shuffle=True)
    resumed.load_state_dict(original.state_dict())
    assert listed(resumed) == listed(batches)
    assert len(read) == 8


def test_a_batch_that_raised_is_tried_again_unless_the_consumer_went_past_it():
    loader, resumed = DataLoader(Calls(lambda index: index // index * index, 3), None), DataLoader(range(3), None)
    batches = iter(loader)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert (list(resumed), next(batches)) == ([0, 1, 2], 1)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == [2]


def test_a_loader_can_be_rolled_back():
    loader = noisy(persistent_workers=True)
    batches = iter(loader)
    next(batches)
    state, expected = loader.state_dict(), listed(batches)
    next(iter(loader))
    loader.load_state_dict(state)
    assert listed(loader) == expected


def test_a_state_that_does_not_fit_is_refused():
    loader = DataLoader(range(6), 2)
    next(iter(loader))
    state = loader.state_dict()
    for other, saved, message in [
        (DataLoader(range(6), 3), state, "'batch_size': 3"),
        (DataLoader(range(7), 2), state, "'examples': 7"),
        (DataLoader(range(6), 2, generator=pydl.Generator()), state, "0 generators"),
        (DataLoader(range(6), 2), {**state, "streams": {}}, "not a DataLoader's state"),
        (DataLoader(range(6), 2), {}, "not a DataLoader's state"),
    ]:
        with pytest.raises(pydl.PydlError, match=message):
            other.load_state_dict(saved)
        assert next(iter(other))[0] == 0


@pytest.mark.parametrize("library", ["pydl", "python", "numpy", "own python", "own numpy", "own generator"])
def test_a_stream_gets_its_draws_again_whoever_else_draws_from_its_generator(library):
    class Stream(data.IterableDataset):
        def __init__(self):
            own = {"own python": random.Random, "own numpy": np.random.RandomState}.get(library, np.random.default_rng)
            self.generator = {"python": random, "numpy": np.random}.get(library) or own()

        def draw(self):
            return pydl.rand(()).item() if library == "pydl" else self.generator.random()

        def __iter__(self):
            return (self.draw() for _ in range(700))

    def read(loader, batches):
        return [(batch.tolist(), loader.dataset.draw()) for batch in batches]

    loader, resumed = DataLoader(Stream(), 2), DataLoader(Stream(), 2)
    batches = iter(loader)
    read(loader, islice(batches, 300))
    state, streams = loader.state_dict(), (pydl.default_generator.get_state(), random.getstate(), np.random.get_state())
    expected = read(loader, batches)
    pydl.default_generator.set_state(streams[0])
    random.setstate(streams[1])
    np.random.set_state(streams[2])
    resumed.load_state_dict(through_a_file(state))
    assert read(resumed, resumed) == expected
    assert resumed._recording.is_exact
