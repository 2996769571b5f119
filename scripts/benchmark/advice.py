"""Stages each cause, takes the advice, and holds the speed that was won against the finding's bound."""

import itertools
import json
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, ContextManager, Iterator

from .rig import FOR_EVER, Command, Failure, Plan, Process, Report, Rig, Rows, ask, output_of, shell

Request = Callable[[int], Report]  # from the number of the turn


@dataclass(frozen=True)
class Setup:
    start: Callable[[Rig, "Setup", int], ContextManager[Process]]
    options: str
    shape: str = "135m"
    request: Request | None = None
    clients: int = 1
    path: str = "/completion"
    is_debug_build: bool = False


def benchmark(rig: Rig, setup: Setup, port: int) -> ContextManager[Process]:
    program = Path(shell("debug_llama_bin"), "llama-bench") if setup.is_debug_build else rig.llama_bench
    options = f"-ngl 0 -r {FOR_EVER} {setup.options}".split()
    return rig.running("llama-bench", [program, "-m", shell(f"model {setup.shape}"), *options])


@contextmanager
def server(rig: Rig, setup: Setup, port: int) -> Iterator[Process]:
    options = f"--host 127.0.0.1 --port {port} -ngl 0 {setup.options}".split()
    command: Command = [rig.llama_bench.with_name("llama-server"), "-m", shell(f"model {setup.shape}"), *options]
    with rig.running("llama-server", command) as process:
        process.wait_until(lambda: ask(port, "/health"))
        yield process


@contextmanager
def ollama(rig: Rig, setup: Setup, port: int) -> Iterator[Process]:
    home = rig.new_path()
    home.mkdir()
    (home / "Modelfile").write_text(f"FROM {shell(f'model {setup.shape}')}\n")
    program = shell("conda_env ollama 'ollama=0.24.0=cpu*'") + "/bin/ollama"
    command = ["env", f"HOME={home}", f"OLLAMA_HOST=127.0.0.1:{port}", "OLLAMA_NO_CLOUD=1", program]
    with rig.running("ollama", [*command, "serve"]) as process:
        process.wait_until(lambda: ask(port, "/api/version"))
        output_of([*command, "create", "staged", "-f", home / "Modelfile"])
        yield process


def completion(prompt: list[int], tokens: int) -> Report:
    return {
        "prompt": prompt,
        "n_predict": tokens,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
        "logit_bias": [[token, False] for token in range(259)],  # bytes, which are not text
    }


def answer_of(tokens: int) -> Request:
    return lambda turn: completion([300 + turn % 700, 301, 302, 303], tokens)


def ollama_request(context: int) -> Report:
    options = {"num_predict": 16, "num_thread": 2, "num_ctx": context}
    return {"model": "staged", "prompt": "a", "raw": True, "options": options}


def advised(pattern: str) -> Callable[[Setup, str], Setup]:
    """Puts the options that the finding names in place of the first ones."""

    def take(setup: Setup, text: str) -> Setup:
        found = re.search(f"use ({pattern})", text)
        if not found:
            raise Failure(f"no advice like {pattern} in: {text}")
        words = found[1].split()
        return replace(setup, options=" ".join(words + setup.options.split()[len(words) :]))

    return take


def causes() -> Iterator[tuple[str, Setup, Callable[[Setup, str], Setup]]]:
    text = random.Random(1).choices(range(300, 1000), k=1200)
    drafting = f"-md {shell('model tiny')} --spec-type draft-simple --spec-draft-p-min 0 -td 1"
    yield "few-threads", Setup(benchmark, "-t 1 -p 0 -n 64"), advised(r"-t \d+")
    yield "small-batch", Setup(benchmark, "-b 2 -ub 2 -t 2 -n 0 -p 512"), advised(r"-b \d+ -ub \d+")
    yield (
        "slow-attention",
        Setup(benchmark, "-ctk q8_0 -ctv q4_0 -fa 1 -t 2 -n 0 -p 1024"),
        advised(r"-ctk \w+ -ctv \w+"),
    )
    yield (
        "debug-build",
        Setup(benchmark, "-t 2 -p 0 -n 64", is_debug_build=True),
        lambda setup, _: replace(setup, is_debug_build=False),
    )
    yield "queueing", Setup(server, "-np 1 -c 4096 -t 2", request=answer_of(64), clients=6), advised(r"-np \d+ -c \d+")
    yield (
        "bad-draft",
        Setup(server, f"-np 1 -t 1 {drafting}", "thin", answer_of(300)),
        lambda setup, _: replace(setup, options="-np 1 -t 1"),
    )
    yield (
        "prompt-reprocessed",
        Setup(server, "-np 1 -t 2 --cache-ram 0", request=lambda turn: completion([300 + turn, *text], 20)),
        lambda setup, _: replace(setup, request=lambda turn: completion([*text, 300 + turn], 20)),
    )
    yield "context-shift", Setup(server, "-c 256 -np 1 -t 2 --context-shift", request=answer_of(500)), advised(r"-c \d+")
    yield (
        "reloading",
        Setup(ollama, "", request=lambda turn: ollama_request(2048 << turn % 2), path="/api/generate"),
        lambda setup, _: replace(setup, request=lambda turn: ollama_request(2048)),
    )


@contextmanager
def clients_of(setup: Setup, port: int) -> Iterator[list[float]]:
    """Gives the times that their requests have taken so far, less each client's first."""
    seconds: list[float] = []
    stop, turns = threading.Event(), itertools.count()

    def converse(request: Request) -> None:
        for number in itertools.count():
            start = time.monotonic()
            if not ask(port, setup.path, json.dumps(request(next(turns)))):
                raise Failure("the server refused a request")
            if number:
                seconds.append(time.monotonic() - start)
            if number and stop.is_set():
                return

    with ThreadPoolExecutor(setup.clients) as pool:
        clients = [pool.submit(converse, setup.request) for _ in range(setup.clients) if setup.request]
        try:
            yield seconds
        finally:
            stop.set()
        for client in clients:
            client.result()


def tokens_per_s(reports: list[Report]) -> float:
    phases = [(report["tokens"], phase) for report in reports for phase in ("decode", "prefill")]
    counted = [(tokens[phase], tokens[f"{phase}_per_s"]) for tokens, phase in phases if tokens[phase]]
    return float(sum(count for count, _ in counted) / sum(count / rate for count, rate in counted))


def run(rig: Rig, plan: Plan, setup: Setup) -> tuple[float, list[Report]]:
    """The speed, which for a server is by its clients' clocks, and the reports from the first step on."""
    port = int(shell("free_port"))
    with setup.start(rig, setup, port) as engine, rig.watching("-p", str(engine.pid)) as monitor:
        with clients_of(setup, port) as seconds:
            monitor.wait_for_a_step()
            time.sleep(plan.seconds)
            reports = list(itertools.dropwhile(lambda report: not report["tokens"]["steps"], monitor.reports()))
    return len(seconds) / sum(seconds) if setup.request else tokens_per_s(reports), reports


def measure(rig: Rig, plan: Plan) -> Rows:
    output_of(["sh", "-c", '"$0" --check || true', rig.ggmltop])  # leaves a bandwidth to judge by
    for cause, setup, take_advice in causes():
        before, reports = run(rig, plan, setup)
        named = [(report, each) for report in reports for each in report["findings"] if each["id"] == cause]
        if not named:
            raise Failure(f"{cause} was not named")
        finding = named[-1][1]
        after, later = run(rig, plan, take_advice(setup, finding["text"]))
        yield {
            "finding": cause,
            "named after, s": f"{sum(each['interval_s'] for each in reports[: reports.index(named[0][0]) + 1]):.0f}",
            "at most, times as fast": "no bound" if finding["gain_pct"] is None else f"{1 + finding['gain_pct'] / 100:.2f}",
            "won": f"{after / before:.2f}",
            "then raised": ", ".join(sorted({each["id"] for report in later for each in report["findings"]})) or "nothing",
        }
