"""Every kind of set, over the examples 0 to 23. Each maker takes a NumPy generator, which the set may draw from."""

import random

import numpy as np

import pydl
from pydl.utils.data import DataLoader, Dataset, IterableDataset, Sampler

EXAMPLES, BATCH = 24, 4
STEPS = EXAMPLES // BATCH


def in_batches(numbers):
    numbers = list(numbers)
    return [pydl.tensor(numbers[start : start + BATCH]) for start in range(0, EXAMPLES, BATCH)]


def as_they_come(numbers):
    numbers = iter(numbers)
    for _ in range(STEPS):
        yield pydl.tensor([next(numbers) for _ in range(BATCH)])


def through_a_buffer(draw):
    held = []
    for number in range(EXAMPLES):
        held.append(number)
        if len(held) == 7:
            yield held.pop(draw(7))
    yield from held


def by_pydl(high):
    return int(pydl.randint(high, ()))


class Buffer:
    """Its order is decided by draws all through the pass."""

    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        return as_they_come(through_a_buffer(self.draw))


class OwnBuffer:
    def __init__(self, rng):
        self.rng = rng

    def __iter__(self):
        return as_they_come(through_a_buffer(self.rng.integers))


class InPlace:
    def __init__(self, shuffle):
        self.numbers, self.shuffle = list(range(EXAMPLES)), shuffle

    def __iter__(self):
        self.shuffle(self.numbers)
        return as_they_come(self.numbers)


class Counting:
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(in_batches(np.random.default_rng(self.epoch).permutation(EXAMPLES)))


class OwnIterator:
    def __iter__(self):
        self.order, self.position = np.random.permutation(EXAMPLES), 0
        return self

    def __next__(self):
        if self.position == EXAMPLES:
            raise StopIteration
        self.position += BATCH
        return pydl.tensor(self.order[self.position - BATCH : self.position])


class Cursor:
    """All its readers share one place."""

    def __init__(self):
        self.epoch = self.position = 0

    def __iter__(self):
        while self.position < STEPS:
            self.position += 1
            yield in_batches(np.random.default_rng(self.epoch).permutation(EXAMPLES))[self.position - 1]
        self.epoch, self.position = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state):
        vars(self).update(state)


class Stream(IterableDataset):
    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        return through_a_buffer(self.draw)


class LazySampler(Sampler):
    def __iter__(self):
        return through_a_buffer(by_pydl)


class CountingSampler(Sampler):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(EXAMPLES).tolist())


class InPlaceSampler(Sampler):
    def __init__(self, numbers):
        self.numbers = numbers

    def __iter__(self):
        np.random.shuffle(self.numbers)
        return map(int, self.numbers)


def sampler_drawing_from(rng):
    class Enclosed(Sampler):
        def __iter__(self):
            return iter(rng.permutation(EXAMPLES).tolist())

    return Enclosed()


class Drawing(Dataset):
    def __len__(self):
        return EXAMPLES

    def __getitem__(self, number):
        return number + 0 * by_pydl(9)


SETS = {
    "list": lambda rng: in_batches(range(EXAMPLES)),
    "loader": lambda rng: DataLoader(range(EXAMPLES), BATCH, shuffle=True),
    "loader of a dataset that draws": lambda rng: DataLoader(Drawing(), BATCH, shuffle=True),
    "loader with a lazy sampler": lambda rng: DataLoader(range(EXAMPLES), BATCH, sampler=LazySampler()),
    "loader with a counting sampler": lambda rng: DataLoader(range(EXAMPLES), BATCH, sampler=CountingSampler()),
    "loader that shuffles a list": lambda rng: DataLoader(
        range(EXAMPLES), BATCH, sampler=InPlaceSampler(list(range(EXAMPLES)))
    ),
    "loader that shuffles an array": lambda rng: DataLoader(
        range(EXAMPLES), BATCH, sampler=InPlaceSampler(np.arange(EXAMPLES))
    ),
    "loader with a generator outside it": lambda rng: DataLoader(
        range(EXAMPLES), BATCH, sampler=sampler_drawing_from(rng)
    ),
    "loader of a stream": lambda rng: DataLoader(Stream(by_pydl), BATCH),
    "loader of a stream with a generator": lambda rng: DataLoader(Stream(rng.integers), BATCH),
    "buffer by pydl": lambda rng: Buffer(by_pydl),
    "buffer by Python": lambda rng: Buffer(random.randrange),
    "buffer with a generator": OwnBuffer,
    "shuffled in place": lambda rng: InPlace(rng.shuffle),
    "counting": lambda rng: Counting(),
    "its own iterator": lambda rng: OwnIterator(),
    "cursor": lambda rng: Cursor(),
}


def seed_all(seed):
    pydl.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    return np.random.default_rng(seed)
