"""How right the account of each client's wait is, and what keeping it costs."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median

from . import mix
from .clients import Clients, Exchange, Question
from .rig import CpuMeter, Failure, Plan, Report, Rig, Rows
from .servers import Setup, serving

MIXES = [
    Setup(),
    Setup(source="preload"),
    Setup(source="preload", is_root=False),
    Setup(source="inject"),
    Setup("unix"),
    Setup("router"),
    Setup("ollama-0.33"),
    Setup("ollama-0.24"),
]
PROMPT_TOKENS = 4000
LAST_MS = 1000  # in a prompt's last moments, a step's jitter is most of what is left
PER_S, SENDERS = 200, 4


def of_mixes(rig: Rig, plan: Plan) -> Rows:
    """The rounds are the requests of each mix."""
    for seed, setup in enumerate(MIXES):
        with serving(rig, replace(setup, interval_ms=1000)) as served:
            score = mix.run(served, seed, plan.rounds)
        yield {"set-up": str(setup), **score.figures()}


def time_left(reports: list[Report], exchange: Exchange) -> list[tuple[float, float]]:
    """Our error in percent and the truth in ms, in each report from a quarter of the prompt's tokens or time on."""
    if not exchange.first:
        raise Failure(f"{exchange.question} got no token")
    errors = []
    for report in reports:
        left_ms = exchange.first - mix.time_ms(report["time"])
        rows = [row for row in report["requests"] if row["state"] == "prefill"]
        row: Report = min(rows, key=lambda row: int(row["id"]), default={})
        is_far = (row.get("prompt_tokens") or 0) >= exchange.prompt_tokens / 4 or left_ms <= 0.75 * exchange.prompt_ms
        if is_far and left_ms > mix.SLACK_MS:
            errors.append((100 * ((row.get("eta_ms") or 0) / left_ms - 1), left_ms))
    return errors


def text_of(clients: Clients, tokens: int) -> Question:
    """Of about that many tokens, in a vocabulary that may have several characters in each."""
    sample = Question(0, 0, streams=False, path="/tokenize", more={"content": Question(tokens, 0).prompt()})
    return Question(tokens * tokens // len(clients.ask(sample).last["tokens"]), 2)


def of_time_left(rig: Rig, plan: Plan) -> Rows:
    """Each round has a new server, so that ggmltop has seen no prompt like it."""
    for model, source in itertools.product(("model 135m", "zoo_model qwen35-wide"), ("bpf", "preload")):
        errors = []
        for number in range(plan.rounds):
            with serving(rig, Setup(source=source, model=model, slots=1, flags=f"-t {plan.threads}")) as served:
                question = text_of(served.clients, PROMPT_TOKENS - 100 * number)
                before = len(served.settle())
                exchange = served.clients.ask(question)
                errors += time_left(served.settle()[before:], exchange)
        yield {
            "model": model.split()[1],
            "source": source,
            "reports": str(len(errors)),
            "within 25%, %": f"{100 * sum(abs(error) <= 25 for error, _ in errors) / len(errors):.1f}",
            "median error, %": f"{median(abs(error) for error, _ in errors):.1f}",
            "worst before the last second, %": f"{max(abs(e) for e, left_ms in errors if left_ms >= LAST_MS):.1f}",
        }


def keep_asking(clients: Clients, seconds: float, reuses: bool) -> float:
    """The requests a second that were answered. A server that cannot keep up gets fewer."""
    start = time.monotonic()

    def send(sender: int) -> int:
        for count, number in enumerate(itertools.count(sender, SENDERS)):
            time.sleep(max(0, start + number / PER_S - time.monotonic()))
            if time.monotonic() > start + seconds:
                break
            clients.ask(Question(6 + number % 4, 1, mix.ADDRESSES[sender], streams=False, reuses=reuses))
        return count

    with ThreadPoolExecutor(SENDERS) as pool:
        return sum(pool.map(send, range(SENDERS))) / seconds


def of_many_requests(rig: Rig, plan: Plan) -> Rows:
    """Writing JSON once a second, with a row for each request."""
    for source, reuses in itertools.product(("bpf", "preload"), (False, True)):
        setup = Setup(source=source, model="model tiny", slots=SENDERS, flags="--cache-ram 0", interval_ms=1000)
        with serving(rig, setup) as served:
            keep_asking(served.clients, 3, reuses)  # at its start, the monitor reads more often
            before = len(served.settle())
            meter = CpuMeter(served.monitor.process.pid)
            per_s = keep_asking(served.clients, plan.seconds, reuses)
            percent, rows = meter.percent(), mix.ended_in(served.settle()[before:])
        yield {
            "source": source,
            "connections": "reused" if reuses else "new",
            "requests/s": f"{per_s:.0f}",
            "with a total, %": f"{100 * sum(row['total_ms'] is not None for row in rows) / per_s / plan.seconds:.1f}",
            "CPU, % of a core": f"{percent:.2f}",
        }
