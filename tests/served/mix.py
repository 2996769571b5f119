"""Sends a seeded mix of traffic to a server under ggmltop, and prints each request that it gets wrong."""

import argparse
import shutil
import signal
import sys

from benchmark import mix
from benchmark.rig import Failure, Launcher
from benchmark.servers import FRONTS, SOURCES, Setup, serving

TARGET_PCT = 95


def main() -> bool:
    parser = argparse.ArgumentParser(prog="tests/check-waits mix", description=__doc__)
    add = parser.add_argument
    add("-f", "--front", choices=FRONTS, default="server")
    add("-s", "--source", choices=SOURCES, default="bpf")
    add("-u", "--unprivileged", action="store_true", help="run the server and ggmltop as nobody")
    add("--ssh", default="", metavar="LOGIN", help="watch through that login on this machine")
    add("-n", "--requests", type=int, default=40, help="at least (40)")
    add("--seed", type=int, default=1)
    add("--shape", default="thin", help="the random model (thin)")
    add("--slots", type=int, default=0, help="(2, and 1 in ollama)")
    add("--interval", type=int, default=200, metavar="MS", help="between reports (200)")
    add("-v", "--verbose", action="store_true", help="print the right ones too")
    add("-k", "--keep", metavar="FILE", help="for ggmltop's reports")
    given = parser.parse_args()
    is_root, model = not given.unprivileged, f"model {given.shape}"
    setup = Setup(given.front, given.source, is_root, model, given.slots, interval_ms=given.interval, ssh=given.ssh)
    with Launcher() as rig, serving(rig, setup) as served:
        score = mix.run(served, given.seed, given.requests)
        if given.keep:
            shutil.copy(served.monitor.file, given.keep)
    for line in [*(each for each in score.verdicts if each.misses or given.verbose), *score.faults()]:
        print(line)
    print(f"{setup}:", "; ".join(f"{name} {figure}" for name, figure in score.figures().items()))
    return score.percent() < TARGET_PCT or bool(score.faults())


signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended
try:
    sys.exit(main())
except Failure as failure:
    sys.exit(f"FAILED: {failure}")
