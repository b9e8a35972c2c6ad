"""The stages, each run in a process of its own. They print a line for each problem, and at the end a count."""

import collections
import functools
import os
import random
import re
import sys
import warnings

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies

from abuse import limits
from abuse.calls import Given, mapped
from abuse.faults import faults_of
from abuse.judge import complaint
from abuse.memory import far_memory
from abuse.more_calls import NOT_ABUSED, more_calls
from abuse.planted import planted_faults
from abuse.recorder import Recorder
from table.public import public_functions, public_layers, public_optimizers
from table.rows import all_rows
from table.sizes import DrawnSizes, FixedSizes

EFFORT = int(os.environ.get("PYDL_ABUSE_EFFORT", "1"))  # From 30 on, every single fault is tried.
CALLS_TO_A_FORK = 100
SEARCH = settings(
    max_examples=1000, database=None, deadline=None, suppress_health_check=HealthCheck, phases=[Phase.generate]
)


def check(call, faults):
    limits.starting(f"{call.name}, where {' and '.join(map(str, faults))}")
    if problem := complaint(call, faults):
        limits.report(problem)


def _kind_of(value, _):
    if isinstance(value, Given):
        return value.values.dtype.kind
    return value if isinstance(value, bool | str) else type(value)


def fixed_calls(rows):
    """One for each subject and kind of arguments."""
    calls, recorder = more_calls(), Recorder()
    for row in rows:
        calls += recorder.calls_of(row, row.draw(np.random.default_rng(0), FixedSizes()))
    return list({(call.name, repr(mapped(_kind_of, call.arguments))): call for call in calls}.values())


def escapes(pattern):
    """What is public but would not be abused, if the rows that match `pattern` were left out."""
    public = {f"{label}.{name}": function for label, _, name, function in public_functions()}
    public |= public_layers() | public_optimizers()
    calls = fixed_calls(row for name, row in all_rows().items() if not (pattern and re.search(pattern, name)))
    subjects = {base for call in calls for base in getattr(call.subject, "__mro__", [call.subject])}
    for name, subject in public.items():
        if subject not in subjects and name.rpartition(".")[2] not in NOT_ABUSED:
            print(f"{name} escapes")
    return len(public)


def single_faults(pattern):
    """Each argument of each call, with each kind of fault."""
    calls = [call for call in fixed_calls(all_rows().values()) if re.search(pattern, call.name)]

    def try_some(calls):
        for call in calls:
            groups, rng = collections.defaultdict(list), random.Random(call.name)
            for fault in faults_of(call):
                groups[fault.path, fault.kind].append(fault)
            for group in groups.values():
                for fault in rng.sample(group, min(len(group), EFFORT * (1 + len(group) // 16))):
                    check(call, [fault])

    for start in range(0, len(calls), CALLS_TO_A_FORK):
        limits.run_capped(functools.partial(try_some, calls[start : start + CALLS_TO_A_FORK]))
    return len(calls)


def several_faults(pattern):
    """Calls of random sizes, with up to three faults at once."""
    others, recorder = more_calls(), Recorder()
    rows = [row for name, row in all_rows().items() if re.search(pattern, name)]

    @SEARCH
    @given(data=strategies.data(), rng=strategies.randoms(use_true_random=True))
    def try_some(data, rng):
        row = rng.choice(rows)
        limits.starting(f"the row {row.name}")
        calls = recorder.calls_of(row, row.draw(np.random.default_rng(rng.getrandbits(32)), DrawnSizes(data.draw)))
        call = rng.choice(calls if calls and rng.random() < 0.9 else others)
        faults = faults_of(call)
        subtle = [fault for fault in faults if fault.kind != "value"]  # These are seldom refused at once.
        for count, choices in ((1, faults), (2, faults), (2, subtle), (3, subtle)):
            check(call, list({(each.path, each.kind): each for each in rng.sample(choices, count)}.values()))

    for number in range(EFFORT):
        limits.run_capped(seed(number)(try_some))
    return SEARCH.max_examples * EFFORT


def planted(_):
    """Ops that are wrong on purpose."""
    limits.SECONDS_FOR_A_CALL = 0.5
    cases = planted_faults()
    for call, fault in cases:
        limits.run_capped(functools.partial(check, call, [fault]))
    return len(cases)


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", UserWarning)  # pydl's own. NumPy's are of other classes.
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    far_memory()
    stage = {each.__name__: each for each in (escapes, single_faults, several_faults, planted)}[sys.argv[1]]
    print(stage("".join(sys.argv[2:])), "tried")
