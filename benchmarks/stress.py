"""Memory and threads over many fits, and how long Ctrl-C takes to end one."""

import os
import signal
import threading
import time
from contextlib import suppress

from measure import megabytes, print_header, print_row, run_cases
from workloads import RACE, adult

import mercer


def fits(folder):
    work = adult(folder, 3000)
    machines = [
        mercer.SVC(probability=True),
        mercer.SVR(),
        mercer.NuSVC(nu=0.3),
        mercer.OneClassSVM(),
    ]
    print_header("Fits", "Resident MB", "Threads")
    for number, machine in enumerate(machines * 50, 1):
        machine.fit(work.X, work.y).predict(work.X)
        if number % 40 == 0:
            print_row(number, megabytes("VmRSS"), len(os.listdir("/proc/self/task")))


def _wait_after_interrupt(machine, work, delay):
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    due = time.perf_counter() + delay
    with suppress(KeyboardInterrupt):
        timer.start()
        while True:
            machine.fit(work.X, work.y)
    return time.perf_counter() - due


def interrupt(folder):
    print_header("Workload", "Longest of 10 waits, s")
    for name in ("letter", "adult", "adult-high-c", "fashion-20k", "housing-svr"):
        work = RACE[name](folder)
        machine = getattr(mercer, work.estimator)(**work.params).fit(work.X, work.y)
        print_row(name, max(_wait_after_interrupt(machine, work, n / 4) for n in range(1, 11)))


if __name__ == "__main__":
    run_cases(__doc__, fits, interrupt)
