import multiprocessing
import os
import random
import signal
import time
from functools import partial

import numpy as np
import pytest

import pydl
from pydl.errors import DataLoaderError
from pydl.utils.data import DataLoader, TensorDataset, get_worker_info
from support.datasets import Calls, Shards, listed, process_id, with_noise
from support.processes import output_of

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
forking = partial(DataLoader, multiprocessing_context="fork")  # For what cannot be pickled.


@pytest.mark.parametrize("width", [1, 30000])
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_give_the_same_batches(persistent, width):
    dataset, runs = TensorDataset(pydl.randn(11, width), pydl.randn(11, width).double()), []
    for options in ({}, {"num_workers": 2, "persistent_workers": persistent}):
        pydl.manual_seed(1)
        loader = DataLoader(dataset, 2, shuffle=True, **options)
        next(iter(loader))
        runs.append([pydl.cat([batch[field].mul_(2) for batch in loader]) for field in range(2)])
    assert all(map(pydl.equal, *runs))


def test_spawned_workers():
    loader = DataLoader(Calls(np.ones, 3), None, sampler=[1, 9000], num_workers=1, multiprocessing_context="spawn")
    assert [batch.sum().item() for batch in loader] == [1, 9000]


def test_what_cannot_reach_a_spawned_worker_is_named():
    with pytest.raises(DataLoaderError, match=r"lambda.*multiprocessing_context='fork'"):
        list(DataLoader(Calls(lambda index: index, 3), num_workers=1, multiprocessing_context="spawn"))


def test_streams_are_read_in_turn_until_each_ends():
    assert listed(DataLoader(Shards(), 2, num_workers=2)) == [[0, 1], [100, 101], [2], [102, 103], [104, 105], [106]]
    assert listed(DataLoader(Shards(), 4, num_workers=2, drop_last=True)) == [[100, 101, 102, 103]]


@pytest.mark.parametrize("persistent", [False, True])
def test_noise_is_seeded_and_never_repeats(persistent):
    def two_passes():
        pydl.manual_seed(3)
        loader = DataLoader(Calls(with_noise, 6), 1, num_workers=2, persistent_workers=persistent)
        return np.array(listed(loader) + listed(loader))[:, 1:]

    noise = two_passes()
    assert len(np.unique(noise)) == noise.size
    assert (noise == two_passes()).all()


def test_worker_init_fn_sees_the_workers_own_dataset_and_decides_its_seed():
    def initialise(number):
        random.seed(number)
        info = get_worker_info()
        info.dataset.function = lambda index: (number, info.id, info.num_workers, random.random())

    loader = forking(Calls(None, 3), None, num_workers=2, worker_init_fn=initialise)
    assert [example[:3] for example in loader] == [[0, 0, 2], [1, 1, 2], [0, 0, 2]]
    assert list(loader) == list(loader)
    assert get_worker_info() is None


def test_workers_run_ahead_by_the_prefetch_factor():
    fetched = multiprocessing.Semaphore(0)
    batches = iter(forking(Calls(lambda index: fetched.release() or index), num_workers=1, prefetch_factor=3))
    next(batches)
    assert all(fetched.acquire(timeout=30) for _ in range(4))
    assert not fetched.acquire(timeout=0.1)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_last_as_long_as_they_are_needed(persistent):
    loader = DataLoader(Calls(process_id, 4), None, num_workers=2, persistent_workers=persistent)
    first, second = set(loader), {next(iter(loader))}
    assert len(first) == 2
    assert (second < first) == persistent
    assert ({child.pid for child in multiprocessing.active_children()} >= second) == persistent
    del loader
    assert not {child.pid for child in multiprocessing.active_children()} & (first | second)


def test_a_pass_that_lost_its_persistent_workers_says_so():
    loader = DataLoader(range(9), num_workers=1, persistent_workers=True)
    first, second = iter(loader), iter(loader)
    with pytest.raises(DataLoaderError, match="ends the one before"):
        next(first)
    assert len(list(second)) == 9


def test_an_error_arrives_in_its_place_with_the_workers_traceback():
    batches = iter(forking(Calls(lambda index: 6 // (index - 1), 4), None, num_workers=2))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError) as caught:
        next(batches)
    assert "worker 1" in str(caught.value.__cause__)
    assert "6 // (index - 1)" in str(caught.value.__cause__)
    assert list(batches) == [6, 3]


def fail_with_a_local_class(index):
    class Local(Exception):
        pass

    raise Local("the reason")


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda index: os._exit(3), {}, DataLoaderError, "worker 0 .* status 3"),
        (lambda index: os.kill(os.getpid(), signal.SIGKILL), {}, DataLoaderError, "killed by signal 9"),
        (lambda index: os._exit(3) if index else time.sleep(60), {}, DataLoaderError, "worker 1 .* status 3"),
        (lambda index: time.sleep(60), {"timeout": 0.1}, DataLoaderError, "timed out after 0.1"),
        (fail_with_a_local_class, {}, DataLoaderError, "Local: the reason"),
        (lambda index: (each for each in ()), {}, TypeError, "pickle"),
        (abs, {"worker_init_fn": lambda number: {}["key"]}, KeyError, "key"),
    ],
)
def test_a_failing_worker_is_an_error_and_not_a_hang(function, options, error, message):
    with pytest.raises(error, match=message):
        list(forking(Calls(function), None, num_workers=2, **options))


def test_persistent_workers_are_replaced_after_a_death():
    loader = DataLoader(Calls(process_id, 4), None, num_workers=1, persistent_workers=True)
    os.kill(list(loader).pop(), signal.SIGKILL)
    with pytest.raises(DataLoaderError, match="killed"):
        list(loader)
    assert len(list(loader)) == 4


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_stuck_workers_do_not_outlive_their_parent(ending):
    # The workers hold the output pipe, so this returns only when they have gone.
    script = f"""
        import os, time
        from pydl.utils.data import DataLoader
        batches = iter(DataLoader([0, 0, 900, 900], None, num_workers=2, collate_fn=time.sleep))
        print(next(batches), next(batches), flush=True)
        {ending}
    """
    assert output_of(script) == "None None"
