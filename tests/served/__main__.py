"""Runs models under ggmltop, and prints a line for each figure that is not the engine's own."""

import argparse
import concurrent.futures
import fnmatch
import functools
import signal
import sys
from pathlib import Path

from served import cases, memory, trained
from served.sweep import sweep
from served.watched import ZOO, Failure

# llama-server refuses these diffusion models. They are tried too, so that the list stays true.
NOT_SERVED = {"raw/dream-dense", "raw/llada-dense", "raw/llada-moe-moe", "raw/rnd1-moe"}
# These need other requests, or another program.
NOT_CHAT = ("deep/embed-*", "deep/rerank-*", "deep/t5")


def matches(name, patterns):
    return any(fnmatch.fnmatch(n, p) for p in patterns for n in (name, name.partition("/")[2]))


def refuse(source, model, **others):
    try:
        sweep(source, model, **others)
    except Failure as failure:
        if "does not support logits computation" in str(failure):
            return []
        raise
    return ["the server does serve it: take it off the list NOT_SERVED"]


def checks(arguments, flags):
    """For each name, a function of the source that returns the disagreements."""
    found = {}
    for path in sorted(ZOO.glob("*/*.gguf")):
        name = f"{path.parent.name}/{path.stem}"
        if not matches(name, NOT_CHAT):
            check = refuse if name in NOT_SERVED else sweep
            found[name] = functools.partial(check, model=path, flags=flags, busy_s=arguments.busy)
        for folder, check in (("account", memory.accounts), ("loaded", memory.loads)):
            if folder == "loaded" or not (matches(name, NOT_CHAT) or name in NOT_SERVED):
                key = f"{folder}/{path.parent.name}-{path.stem}"
                found[key] = functools.partial(check, model=path, flags=flags)
    found |= {f"memory/{name}": functools.partial(check, flags=flags) for name, check in memory.CHECKS.items()}
    found |= {f"case/{name}": check for name, check in cases.CHECKS.items()}
    return found | {f"trained/{name}": check for name, check in trained.CHECKS.items()}


def main():
    parser = argparse.ArgumentParser(
        prog="tests/check-models",
        description=__doc__,
        epilog="Words after -- go to llama-server.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="such as qwen35-wide or 'raw/*'")
    parser.add_argument("-s", "--source", choices=("bpf", "preload"), help="only this one")
    parser.add_argument("-j", "--jobs", type=int, default=2, help="engines at a time")
    parser.add_argument("-b", "--busy", type=float, default=0, help="seconds of work, at least")
    parser.add_argument("-k", "--keep", type=Path, help="a folder for the logs and reports")
    words = sys.argv[1:] + ["--"]
    arguments = parser.parse_intermixed_args(words[: words.index("--")])
    known = checks(arguments, words[words.index("--") + 1 : -1])
    patterns = arguments.names or ["raw/*", "deep/*", "case/*"]
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in known):
            parser.error(f"nothing is named {pattern}")
    sources = [arguments.source] if arguments.source else ["bpf", "preload"]
    runs = [(name, source) for name in known if matches(name, patterns) for source in sources]

    def run(name, source):
        try:
            return known[name](source, keep=arguments.keep and arguments.keep / name / source)
        except Failure as failure:
            return [f"FAILED: {failure}"]

    # A shell's background job ignores SIGINT, and the engines would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    right = 0
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        for (name, source), wrong in zip(runs, pool.map(run, *zip(*runs))):
            right += not wrong
            for line in wrong:
                print(f"{name} {source}: {line}", flush=True)
    print(f"{right} of {len(runs)} runs agree")
    return right != len(runs)


sys.exit(main())
