"""The workers: starting them, noticing that one is dead or frozen, and replacing it."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pydl._runtime import get_num_threads
from pydl.errors import ClusterError
from pydl.train._cluster.connection import connected, import_ray
from pydl.train._cluster.sums import Failure, Result, add_packed
from pydl.train._config import TrainerConfig

logger = logging.getLogger("pydl")

TICK = 0.5  # Seconds between looks at the workers, while waiting for them.
SILENCE = 5.0  # A worker that answers no ping for this long is frozen.
SECONDS_TO_GATHER = 30  # At the start, for workers beyond the minimum that the cluster has room for.
SECONDS_TO_START = 600
SECONDS_TO_STOP = 10  # The same, once the run has been told to stop.
FAN_IN = 4  # No process adds up more results than this at once, or passes an update on to more.


@dataclass(eq=False)
class Member:
    actor: Any
    ping: Any = None  # The one that is unanswered.
    pinged_at: float = 0
    process: int = 0

    def send_ping(self) -> None:
        self.ping, self.pinged_at = self.actor.ping.options(concurrency_group="health").remote(), time.monotonic()


class Pool:
    """It always asks Ray for `workers` actors. One that has no room yet waits, which is what an autoscaler watches."""

    def __init__(
        self, stack: ExitStack, config: TrainerConfig, kind: type, gpus: int = 0, is_stopping: Callable[[], bool] = bool
    ) -> None:
        """`kind` is `Worker` or a subclass. The workers, and any Ray that was started for them, end with `stack`."""
        share = config.worker_threads or max(get_num_threads() // (config.workers or 1), 1)
        is_private = stack.enter_context(connected(config.address, (config.workers or 1) * share))
        threads = share if is_private else config.worker_threads or 1
        self._ray, self._config, self._is_stopping = import_ray(), config, is_stopping
        self._needs = {"CPU": threads, "GPU": gpus}
        self._arguments = threads, os.environ.get("HOME") if is_private else None
        resources = {"num_cpus": threads, "num_gpus": gpus, "enable_task_events": False}
        self._kind = self._ray.remote(concurrency_groups={"health": 1}, max_concurrency=1, **resources)(kind)
        self.members: list[Member] = []
        self._starting: list[Member] = []
        self._failed_starts = 0
        self._longest = 0.0  # Of the rounds that succeeded, in seconds.
        stack.callback(self.close)
        self._start()

    def _start_one(self) -> None:
        self._starting.append(Member(self._kind.remote(*self._arguments)))
        self._starting[-1].send_ping()

    def _start(self) -> None:
        wanted, started = self._config.workers or 1, time.monotonic()
        for _ in range(wanted):
            self._start_one()
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        room = sum(min(node.get(name, 0) // need for name, need in self._needs.items() if need) for node in nodes)
        while len(self.members) < min(wanted, room) and time.monotonic() - started < SECONDS_TO_GATHER:
            self._admit(TICK)
        self.gather()
        logger.info("Training on %d of %d workers.", len(self.members), wanted)

    def close(self) -> None:
        # At exit Ray may have gone first, and any call would then start a new one, which is not private.
        for member in (*self.members, *self._starting) if self._ray.is_initialized() else ():
            self._ray.kill(member.actor)
        self.members, self._starting = [], []

    def _admit(self, timeout: float) -> None:
        self._ray.wait([member.ping for member in self._starting], timeout=timeout)
        for member in [each for each in self._starting if self._is_ready(each.ping)]:
            self._starting.remove(member)
            try:
                member.process, member.ping = self._ray.get(member.ping), None
            except self._ray.exceptions.RayError as error:
                self._ray.kill(member.actor)
                self._failed_starts += 1
                if self._failed_starts >= self._config.max_task_tries * (self._config.workers or 1):
                    raise ClusterError(f"Trainer: workers cannot start: {str(error).splitlines()[-1]}") from error
                self._start_one()
            else:
                self.members.append(member)
                self._failed_starts = 0

    def gather(self) -> bool:
        """Take in workers that have come up, and wait for the minimum. True if any joined."""
        if not self._ray.is_initialized():
            raise ClusterError("Trainer: Ray was shut down during the run.")
        count, least, started = len(self.members), self._config.min_workers, time.monotonic()
        if self._starting:
            self._admit(0)
        if len(self.members) < least:
            logger.warning("Waiting for workers: %d of at least %d are up.", len(self.members), least)
        while len(self.members) < least:
            waited = time.monotonic() - started
            if waited > (SECONDS_TO_STOP if self._is_stopping() else SECONDS_TO_START):
                needs = " and ".join(f"{need} {name}" for name, need in self._needs.items() if need)
                raise ClusterError(
                    f"Trainer: after {waited:.0f} s only {len(self.members)} workers are up, and `min_workers` "
                    f"is {least}. Each needs {needs} on one node."
                )
            self._admit(TICK)
        return len(self.members) > count

    def _is_ready(self, reference: Any) -> bool:
        return bool(self._ray.wait([reference], timeout=0, fetch_local=False)[0])

    def _replace(self, member: Member, reason: str) -> Failure:
        logger.warning(
            "A worker (process %d) %s, so it is replaced and its work is done again.", member.process, reason
        )
        self._ray.kill(member.actor)
        part = self.members.index(member)
        self.members.remove(member)
        self._start_one()
        return Failure(part, None, f"its worker {reason}.")

    def _trouble(self, member: Member, patience: float) -> str | None:
        """Look at the answer to its last ping, if that has come."""
        if not self._is_ready(member.ping):
            return f"has not answered for {patience:.0f} s" if time.monotonic() - member.pinged_at > patience else None
        try:
            self._ray.get(member.ping)
        except self._ray.exceptions.RayError:
            return "has died"
        member.ping = None
        return None

    def _remove_unwell(self, patience: float, overdue: Sequence[Member] = ()) -> Failure | None:
        for member in self.members:
            if member.ping is None:
                member.send_ping()
        troubles = {member: self._trouble(member, patience) for member in self.members}
        troubles |= dict.fromkeys(overdue, "has not finished within `worker_timeout`")
        # From the last, so that each one's place is still the number of its part.
        failures = [self._replace(member, trouble) for member, trouble in reversed(troubles.items()) if trouble]
        return failures[-1] if failures else None

    def _roll_call(self, patience: float) -> Failure | None:
        """Every member answers a new ping, or is replaced."""
        failure, waiting = None, self.members[:]
        for member in waiting:
            member.send_ping()
        while waiting:
            self._ray.wait([member.ping for member in waiting], num_returns=len(waiting), timeout=TICK)
            for member in reversed(waiting):
                if trouble := self._trouble(member, patience):
                    failure = self._replace(member, trouble)
            waiting = [member for member in self.members if member.ping is not None]
        return failure

    def run(self, news: bytes, is_snapshot: bool, tasks: Sequence[bytes], failures: int) -> Result:
        """Deal out `tasks` and add up their results. After `failures` of the same tasks it is slower to give up."""
        ray, members, started = self._ray, self.members[:], time.monotonic()
        patience = max(SILENCE, 2 * self._longest) * 2**failures
        halvings = max(failures - 1, 0)  # A worker that keeps dying may be getting killed for its memory.
        sources, calls = [ray.put(news) if len(members) > 1 else news], []  # One for each FAN_IN members.
        for number, member in enumerate(members[: (len(members) - 1) // FAN_IN]):
            sources.append(member.actor.relay.remote(sources[number // FAN_IN]))
            calls.append((member, sources[-1]))
        level = []
        for part in range(max(len(tasks), len(members))):
            number, task = part % len(members), tasks[part] if part < len(tasks) else None
            call = members[number].actor.run.remote(sources[number // FAN_IN], is_snapshot, part, task, halvings)
            level.append((members[number], call))
        calls += level
        while len(level) > FAN_IN:
            groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
            level = [(each[0][0], each[0][0].actor.add.remote(*(call for _, call in each))) for each in groups]
            calls += level
        for member in members:
            member.ping = None
        while True:
            try:
                result = add_packed(ray.get([call for _, call in level], timeout=TICK))
            except ray.exceptions.GetTimeoutError:
                overdue, is_late = [], time.monotonic() - started > self._config.worker_timeout
                if is_late:  # Only the first: a later call may just be waiting for its result.
                    overdue = [member for member, call in calls if not self._is_ready(call)][:1]
                if failure := self._remove_unwell(patience, overdue):
                    return Result(failure=failure)
                if is_late:
                    return Result(failure=Failure(0, None, "its result has not come within `worker_timeout`."))
            except ray.exceptions.RayError as error:
                cause = Failure(0, None, f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}")
                return Result(failure=self._roll_call(patience) or cause)
            else:
                self._longest = max(self._longest, time.monotonic() - started)
                return result
