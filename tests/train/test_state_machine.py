"""Whatever befalls a run, it ends with the weights of a plain loop."""

import math
import random
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import pydl
from pydl import nn
from pydl.optim.lr_scheduler import CosineAnnealingLR
from support.sets import EXAMPLES, SETS, STEPS, in_batches, seed_all
from support.training import bytes_of

EPOCHS, DECAY = 4, 0.75
VALID = in_batches(range(EXAMPLES))[:2]
later = st.integers(1, 9)


class Crash(Exception):
    pass


class Program:
    """What one process builds. `plan` fixes all that the result depends on."""

    def __init__(self, plan, seed):
        self.plan, self.rng = plan, seed_all(seed)
        self.model = nn.Sequential(nn.Linear(1, 3), nn.BatchNorm1d(3), nn.Dropout(0.3), nn.Linear(3, 1))
        self.optimizer = pydl.optim.Adam(self.model.parameters(), lr=0.3)
        self.scheduler = CosineAnnealingLR(self.optimizer, EPOCHS * STEPS + 5)
        self.batches = SETS[plan["kind"]](self.rng)
        self.valid = {"none": None, "own": VALID, "same": self.batches}[plan["valid"]]

    def loss(self, model, numbers):
        x = numbers.float()[:, None] / EXAMPLES
        if model.training:
            x = x + random.random() / 10
            x = x * (math.nan if self.plan["bad"].intersection(numbers.tolist()) else 1)
        return (model(x) - x * x).pow(2).mean()


def by_hand(plan):
    program, step = Program(plan, 0), 0
    model, best, averages, count = program.model, (math.inf, None), None, 0

    def kept():
        weights = {name: each.clone() for name, each in model.state_dict().items()}
        return weights | (averages or {})

    for _ in range(EPOCHS):
        for batch in program.batches:
            buffers = [each.clone() for each in model.train().buffers()]
            program.optimizer.zero_grad()
            loss = program.loss(model, batch)
            if loss.isfinite():
                loss.backward()
                program.optimizer.step()
                if plan["averaging"]:
                    count, now = count + 1, {name: each.detach().clone() for name, each in model.named_parameters()}
                    share = max(1 - DECAY, 1 / count)
                    averages = {n: now[n] if count == 1 else averages[n] + (now[n] - averages[n]) * share for n in now}
            else:
                for buffer, before in zip(model.buffers(), buffers, strict=True):
                    buffer.copy_(before)
            program.scheduler.step()
            step += 1
            if reading := plan["readings"].get(step):  # A twin of the set takes the same draws, and disturbs nothing.
                twin = SETS[plan["kind"]](program.rng)
                next(iter(twin)) if reading == "look" else list(twin)
        if program.valid is not None:
            last, judged = {name: each.clone() for name, each in model.state_dict().items()}, kept()
            model.eval().load_state_dict(judged)
            losses = [program.loss(model, batch).item() for batch in program.valid]
            best = min(best, (sum(losses) / len(losses), judged), key=lambda each: each[0])
            model.load_state_dict(last)
    model.load_state_dict(best[1] or kept())
    return bytes_of(model)


class Run(RuleBasedStateMachine):
    @initialize(
        plan=st.fixed_dictionaries(
            {
                "kind": st.sampled_from(list(SETS)),
                "valid": st.sampled_from(["none", "own", "same"]),
                "averaging": st.booleans(),
                "bad": st.sets(st.integers(0, EXAMPLES - 1), max_size=2),
                "readings": st.dictionaries(
                    st.integers(1, EPOCHS * STEPS), st.sampled_from(["look", "read", "evaluate"]), max_size=4
                ),
            }
        ),
        every=st.sampled_from([None, 1, 4, 1000]),
    )
    def begin(self, plan, every):
        self.plan, self.every, self.folder, self.processes = plan, every, Path(tempfile.mkdtemp()), 0
        self.start_process()

    def start_process(self):
        self.program, self.event = Program(self.plan, self.processes), (None, None)
        options = {"max_epochs": EPOCHS, "min_improvement": 0, "progress": False}
        options |= {"weight_averaging": DECAY} if self.plan["averaging"] else {}
        options |= {"checkpoint_dir": self.folder, "checkpoint_every": self.every} if self.every else {}
        self.trainer = pydl.Trainer(self.program.model, self.program.loss, options, optimizer=self.program.optimizer)
        self.trainer.add_iter_callback(self.after_step)

    def after_step(self, trainer):
        self.program.scheduler.step()
        batches, reading = self.program.batches, self.plan["readings"].get(trainer.step)
        if reading:
            {"look": lambda: next(iter(batches), None), "read": lambda: list(batches)}.get(
                reading, lambda: trainer.evaluate(batches)
            )()
        if trainer.step == self.event[0]:
            self.event[1]()

    def train(self, steps=None, action=None):
        self.event = steps and self.trainer.step + steps, action
        self.trainer.run(self.program.batches, self.program.valid, VALID)

    def crash(self):
        raise Crash

    @rule(steps=later)
    def stop(self, steps):
        self.train(steps, self.trainer.stop)

    @rule(steps=later, number=st.sampled_from([signal.SIGINT, signal.SIGTERM]))
    def send_a_signal(self, steps, number):
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
        with suppress(KeyboardInterrupt, SystemExit):
            self.train(steps, lambda: signal.raise_signal(number))
        signal.signal(signal.SIGINT, handler)

    @rule(steps=later)
    def fail(self, steps):
        with suppress(Crash):
            self.train(steps, self.crash)

    @precondition(lambda self: self.every)
    @rule(steps=later)
    def kill(self, steps):
        self.fail(steps)
        self.processes += 1
        self.start_process()

    @rule()
    def leave_after_an_epoch(self):
        self.event = None, None
        rows = self.trainer.train(self.program.batches, self.program.valid)
        next(rows, None)
        rows.close()

    @precondition(lambda self: self.trainer.step)
    @rule()
    def evaluate_and_draw(self):
        self.trainer.evaluate(VALID)
        pydl.rand(3), random.random()

    @precondition(lambda self: self.trainer.step and not self.every)
    @rule()
    def move_to_another_process(self):
        self.trainer.save_params(self.folder / "params")
        self.processes += 1
        self.start_process()
        self.trainer.load_params(self.folder / "params")

    def teardown(self):
        if hasattr(self, "plan"):
            self.train()
            shutil.rmtree(self.folder)
            assert self.trainer.step == EPOCHS * STEPS
            assert bytes_of(self.program.model) == by_hand(self.plan)


TestRun = Run.TestCase
# Shrinking a failure takes minutes, and a failing run is short enough as it is.
TestRun.settings = settings(
    max_examples=150, stateful_step_count=7, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
