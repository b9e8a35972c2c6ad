"""Running checks in forked processes with capped memory and processor time, so that a crash or a hang has a name."""

import mmap
import os
import resource
import signal
import sys
import traceback
from pathlib import Path

SPARE_MEMORY = 1 << 29
SECONDS_FOR_A_CALL = 10
IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")  # It maps terabytes, and has a cap of its own.
_current = mmap.mmap(-1, 1024)  # Shared with the forks.


def starting(description):
    """Name what is about to run, and give it its time."""
    _current[:] = description.encode()[:1024].ljust(1024)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_CALL)


def report(problem):
    print(f"{_current[:].decode().strip()} -> {problem}".replace("\n", " "), flush=True)


def run_capped(work):
    """Call `work` in a fork. False if that died, which is then reported."""
    if (process := os.fork()) == 0:
        try:
            if not IS_SANITIZED:
                cap = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + SPARE_MEMORY
                resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc(file=sys.stdout)
            sys.stdout.flush()
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    if status == -signal.SIGPROF:
        report("it did not finish")
    elif status:
        report(f"the process died of {signal.Signals(-status).name if status < 0 else f'exit status {status}'}")
    return status == 0
