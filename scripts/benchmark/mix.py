"""A seeded mix of traffic, and ggmltop's account of it against the clients' clocks and the server's timings."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Callable, Iterator

from .clients import Clients, Exchange, Question
from .rig import PATIENCE_S, Failure, Report
from .servers import Served

PARTS = ("load", "front", "queue", "shared", "encode", "prefill", "decode", "other")
SHARE, SLACK_MS = 0.05, 30  # for a total and a time to first token
TIE = 0.8  # a part of that share of the largest may be called the largest
LINGER_MS = 1500  # llama-server looks once a second whether a client is still there
STREAM_LINGER_MS = 300  # but it finds that out sooner when it writes
ADDRESSES = [f"127.0.0.{number}" for number in range(2, 8)]
POLLER = "127.0.0.9"

Turns = list[tuple[float, Question]]  # of one client: a pause in seconds, and what it then asks
Scene = list[Turns]  # they start together


def scenes(seed: int, has_ids: bool) -> Iterator[Scene]:
    """Every kind comes once before any comes again. Prompts differ in length, which names them."""
    rng, used = random.Random(seed), set[int]()
    short, long, endless = range(10, 400), range(900, 1500), range(2500, 2501)

    def question(prompt: range, answer: range, address: str, patience_s: float = PATIENCE_S) -> Question:
        free = [tokens for tokens in prompt if tokens not in used]
        if not free:
            raise Failure("the mix has no more prompts of a length of their own: make it shorter")
        used.add(tokens := rng.choice(free))
        is_text, streams, reuses = (rng.random() < 0.6 for _ in range(3))
        return Question(tokens, rng.choice(answer), address, is_text or not has_ids, streams, reuses, patience_s)

    def alone(who: list[str]) -> Scene:
        return [[(0, question(rng.choice((short, long)), range(1, 100), who[0]))]]

    def series(who: list[str]) -> Scene:
        return [[(rng.uniform(0, 0.1), question(short, range(1, 40), who[0])) for _ in range(4)]]

    def burst(who: list[str]) -> Scene:
        return [[(rng.uniform(0, 0.25), question(short, range(40, 200), address))] for address in who[:5]]

    def behind_a_prompt(who: list[str]) -> Scene:
        first, second = question(long, range(2, 20), who[0]), question(short, range(2, 20), who[1])
        return [[(0, first)], [(rng.uniform(0.05, 0.15), second)]]

    def interrupted(who: list[str]) -> Scene:
        first, second = question(short, range(200, 300), who[0]), question(long, range(2, 20), who[1])
        return [[(0, first)], [(rng.uniform(0.15, 0.25), second)]]

    def asks_again(who: list[str]) -> Scene:
        first = question(short, endless, who[0], rng.uniform(0.3, 0.6))
        return [[(0, first), (0.05, question(short, range(10, 60), who[0]))]]

    def leaves_the_queue(who: list[str]) -> Scene:
        scene = [[(0.02 * i, question(short, range(250, 300), who[i]))] for i in range(2)]
        return [*scene, [(0.1, question(short, endless, who[2], rng.uniform(0.15, 0.3)))]]

    kinds = [alone, series, burst, behind_a_prompt, interrupted, asks_again, leaves_the_queue]
    while True:
        for kind in rng.sample(kinds, len(kinds)):
            yield kind(rng.sample(ADDRESSES, len(ADDRESSES)))


def play(clients: Clients, scene: Scene) -> list[Exchange]:
    def take(turns: Turns) -> Iterator[Exchange]:
        for pause_s, question in turns:
            time.sleep(pause_s)
            yield clients.ask(question)

    with ThreadPoolExecutor(len(scene)) as pool:
        return sum(pool.map(lambda turns: list(take(turns)), scene), [])


def send(clients: Clients, seed: int, count: int) -> list[Exchange]:
    """At least that many requests, while another client polls the server's health."""
    exchanges: list[Exchange] = []
    rng, done = random.Random(seed), threading.Event()

    def poll(rng: random.Random) -> None:
        while not done.wait(rng.uniform(0.1, 0.5)):
            clients.get(address=POLLER, reuses=rng.random() < 0.5)

    threading.Thread(target=poll, args=[random.Random(seed)]).start()
    try:
        for scene in itertools.takewhile(lambda _: len(exchanges) < count, scenes(seed, not clients.is_ollama)):
            exchanges += play(clients, scene)
            time.sleep(rng.uniform(0, 0.2))
    finally:
        done.set()
    return sorted(exchanges, key=lambda exchange: exchange.sent)


def activity(exchange: Exchange, at: float) -> set[str]:
    """What the engine may have been doing for it at that time. A cancelled one has no timings."""
    first = exchange.sent + (exchange.ttft_ms or 0)
    if exchange.outcome == "finished":
        is_running = first - exchange.prompt_ms <= at < exchange.ended
        return {"nothing" if not is_running else "prompt" if at < first else "answer"}
    if not exchange.sent <= at < exchange.ended + (STREAM_LINGER_MS if exchange.first else LINGER_MS):
        return {"nothing"}
    if exchange.first and at >= first:
        return {"answer"} if at < exchange.ended else {"answer", "nothing"}
    return {"nothing", "prompt"} if exchange.first else {"nothing", "prompt", "answer"}


def possible_parts(own: set[str], others: list[set[str]]) -> set[str]:
    """The server times a prompt from the start of its batch, which may hold others' prompts too."""
    may_prompt, does_prompt = any("prompt" in each for each in others), {"prompt"} in others
    may_idle, does_idle = all("nothing" in each for each in others), all(each == {"nothing"} for each in others)
    parts = {
        "nothing": {"front": may_idle, "other": may_idle, "queue": not does_idle},
        "prompt": {"prefill": True, "shared": may_prompt, "queue": may_prompt},
        "answer": {"decode": not does_prompt, "shared": may_prompt},
    }
    return {part for doing in own for part, is_possible in parts[doing].items() if is_possible}


def bounds(exchange: Exchange, exchanges: list[Exchange]) -> dict[str, tuple[int, int]]:
    """The least and the most that each part can be, in ms."""
    others = [x for x in exchanges if x is not exchange and x.sent < exchange.ended and x.ended + LINGER_MS > exchange.sent]
    each_ms = [
        possible_parts(activity(exchange, at), [activity(other, at) for other in others])
        for at in range(int(exchange.sent) + 1, int(exchange.ended))
    ]
    return {part: (each_ms.count({part}), sum(part in parts for parts in each_ms)) for part in PARTS}


def parts_of(row: Report) -> dict[str, float]:
    return {part: row[f"{part}_ms"] or 0 for part in PARTS}


def largest_part(row: Report) -> str:
    parts = parts_of(row)
    return max(PARTS, key=lambda part: parts[part])


def time_ms(text: str) -> float:
    return 1000 * datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def arrival_ms(row: Report) -> float:
    return time_ms(row["arrived"]) if row["arrived"] else 0


def is_near(ours: float | None, own: float) -> bool:
    return ours is not None and abs(ours - own) <= max(SHARE * own, SLACK_MS)


def ended_in(reports: list[Report]) -> list[Report]:
    return [row for report in reports for row in report["requests"] if row["state"] == "done"]


def pair_up(exchanges: list[Exchange], rows: list[Report]) -> tuple[list[Report | None], list[Report]]:
    """Each exchange's row, and the rows that are left. One that was cut short goes by its arrival."""
    left = list(rows)
    found: list[Report | None] = [None] * len(exchanges)
    rules: list[Callable[[Exchange, Report], bool]] = [
        lambda x, row: row["prompt_tokens"] is not None
        and row["prompt_tokens"] + (row["cached_tokens"] or 0) == x.prompt_tokens
        and (x.outcome != "finished" or row["decode_tokens"] is not None),
        lambda x, row: x.outcome != "finished" and x.sent - SLACK_MS < arrival_ms(row) < x.ended + LINGER_MS,
    ]
    for fits in rules:
        fitting = [(index, row) for index, x in enumerate(exchanges) for row in left if fits(x, row)]
        for index, row in sorted(fitting, key=lambda pair: abs(arrival_ms(pair[1]) - exchanges[pair[0]].sent)):
            if not found[index] and row in left:
                found[index] = row
                left.remove(row)
    return found, left


@dataclass
class Verdict:
    exchange: Exchange
    row: Report | None
    bounds: dict[str, tuple[int, int]]
    misses: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        def ms(value: float | None) -> str:
            return "-" if value is None else f"{value:.0f}"

        x, row = self.exchange, self.row
        parts = " ".join(f"{part} {least}..{most}" for part, (least, most) in self.bounds.items() if most)
        text = (
            f"{', '.join(self.misses) or 'right'}: {x.question}, {'reused' if x.was_reused else 'new'} connection\n"
            f"    truth: at {x.sent % 60000 / 1000:.3f} {x.outcome}, total {ms(x.total_ms)} ttft {ms(x.ttft_ms)}; {parts}"
        )
        if not row:
            return text
        parts = " ".join(f"{part} {ms(time)}" for part, time in parts_of(row).items() if time >= 0.5)
        return text + (
            f"\n    ours:  at {arrival_ms(row) % 60000 / 1000:.3f} {row['outcome']}, total {ms(row['total_ms'])} "
            f"ttft {ms(row['ttft_ms'])}; {parts}; id {row['id']} from {row['client']} "
            f"({row['client_process']}), behind {row['behind']}{', estimated' * row['estimated']}"
        )


CHECKS = ("row", "total", "ttft", "arrival", "client", "outcome", "largest part", "sum")


def judge(exchange: Exchange, row: Report | None, exchanges: list[Exchange], front: str) -> Verdict:
    verdict = Verdict(exchange, row, bounds(exchange, exchanges))
    if not row:
        verdict.misses = ["row"]
        return verdict
    ours, known = row["ttft_ms"], row["total_ms"] is not None
    if exchange.ttft_ms is not None and not exchange.first and front == "ollama-0.24":
        # Its timings leave out the sampling, so for a client that does not stream they give only bounds.
        has_ttft = ours is not None and is_near(ours, min(max(ours, exchange.prompt_ms), exchange.ttft_ms))
    elif exchange.ttft_ms is not None:
        has_ttft = is_near(ours, exchange.ttft_ms)
    else:  # it was cancelled: a client that streams would have seen an earlier token
        has_ttft = ours is None or not exchange.question.streams or ours > exchange.total_ms - SLACK_MS
    has_total = is_near(row["total_ms"], exchange.total_ms)
    if front == "unix" and exchange.outcome == "cancelled":  # such a socket shows that only when the server looks
        has_total |= known and row["estimated"] and row["total_ms"] > exchange.total_ms
    surely_largest = max(least for least, _ in verdict.bounds.values())
    is_right = {
        "total": has_total,
        "ttft": has_ttft,
        "arrival": abs(arrival_ms(row) - exchange.sent) <= max(SHARE * exchange.total_ms, SLACK_MS),
        "client": row["client"] == ("unix" if front == "unix" else exchange.question.address)
        and row["client_process"] in (None, Path("/proc/self/comm").read_text().strip()),
        "outcome": row["outcome"] == exchange.outcome,
        "largest part": known and verdict.bounds[largest_part(row)][1] >= max(TIE * surely_largest - 5, 1),
        "sum": not known or abs(sum(parts_of(row).values()) - row["total_ms"]) <= 0.1 + row["total_ms"] / 1000,
    }
    verdict.misses = [check for check, passes in is_right.items() if not passes]
    return verdict


@dataclass(frozen=True)
class Score:
    verdicts: list[Verdict]
    spare: list[Report]  # rows that are nobody's request
    reports: list[Report]

    def percent(self, *checks: str) -> float:
        """Of requests that pass these checks, or all."""
        right = sum(not {"row", *(checks or CHECKS)} & set(verdict.misses) for verdict in self.verdicts)
        return 100 * right / len(self.verdicts)

    def faults(self) -> list[str]:
        """What must not happen once. A request that left before its first token may pass for a poll."""
        lacking = [each for each in self.verdicts if not each.row and each.exchange.ttft_ms is not None]
        return [
            *(f"no row: {each.exchange.question}" for each in lacking),
            *(f"the parts do not add up: {each.row}" for each in self.verdicts if "sum" in each.misses),
            *(f"nobody's row: {row}" for row in self.spare),
        ]

    def figures(self) -> dict[str, str]:
        named = sum(bool(each.row and each.row["client_process"]) for each in self.verdicts)
        return {
            "requests": str(len(self.verdicts)),
            "all right, %": f"{self.percent():.1f}",
            **{check: f"{self.percent(check):.1f}" for check in CHECKS},
            "process named": f"{100 * named / len(self.verdicts):.1f}",
            "spare rows": str(len(self.spare)),
        }


def run(served: Served, seed: int, count: int) -> Score:
    before = len(served.settle())
    exchanges = send(served.clients, seed, count)
    reports = served.settle()[before:]
    rows, spare = pair_up(exchanges, ended_in(reports))
    return Score([judge(x, row, exchanges, served.setup.front) for x, row in zip(exchanges, rows)], spare, reports)
