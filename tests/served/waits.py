"""Stages causes of a long wait on real engines, and prints each figure or finding that is not right."""

import argparse
import os
import re
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from statistics import median
from typing import Callable, Iterator

from benchmark import mix
from benchmark.clients import TEXT_START, Exchange, Question, bitmap, llama_body
from benchmark.rig import ROOT, Failure, Launcher, Report, output_of, shell
from benchmark.servers import SOURCES, Served, Setup, serving
from benchmark.waits import LAST_MS, time_left

NAMED_MS = 5000
# Most cases run beside other tests, where a client may wake late. The mix has the strict bounds.
SHARE, SLACK_MS = 0.1, 150
AGENT, OTHER = "127.0.0.3", "127.0.0.4"
PIECE = 128  # tokens
TINY = Setup(model="model tiny")


def stage(is_true: object, what: str) -> None:
    if not is_true:
        raise Failure(f"the test needs that {what}")


@dataclass
class Case:
    """`wrong` gets a line for each disagreement. `reports` are those since the staging began."""

    rig: Launcher
    source: str
    keep: str | None
    wrong: list[str] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    earlier: int = 0

    @contextmanager
    def serving(self, setup: Setup, warm_up: Question = Question(5, 8)) -> Iterator[Served]:
        with serving(self.rig, replace(setup, source=self.source), warm_up) as served:
            self.earlier = len(served.monitor.lines())
            try:
                yield served
            finally:
                if self.keep:
                    shutil.copy(served.monitor.file, self.keep)

    def rows(self, served: Served, *exchanges: Exchange) -> list[Report]:
        """One for each, and no other, with its client, its outcome and its total."""
        self.reports = served.settle()[self.earlier :]
        rows, spare = mix.pair_up(list(exchanges), mix.ended_in(self.reports))
        if None in rows or spare:
            raise Failure(f"{rows.count(None)} of {len(rows)} requests have no row, and these are nobody's: {spare}")
        found = [row for row in rows if row]
        for exchange, row in zip(exchanges, found):
            self.equal(f"{exchange.question}: client", row["client"], exchange.question.address)
            self.equal(f"{exchange.question}: outcome", row["outcome"], exchange.outcome)
            self.near(f"{exchange.question}: total_ms", row["total_ms"], exchange.total_ms)
            self.near(f"{exchange.question}: its parts", sum(mix.parts_of(row).values()), row["total_ms"] or 0, 0.001, 0.1)
        return found

    def during(self, row: Report, start: float, end: float) -> list[tuple[float, Report]]:
        """The time of each report in that span, and what it had of the request: perhaps nothing."""
        return [
            (at, next((each for each in report["requests"] if each["id"] == row["id"]), {}))
            for report in self.reports
            if start < (at := mix.time_ms(report["time"])) < end
        ]

    def of_client(self, address: str, key: str) -> float:
        return sum(row[key] or 0 for report in self.reports for row in report["clients"] if row["client"] == address)

    def equal(self, what: str, ours: object, own: object) -> None:
        if ours != own:
            self.wrong.append(f"{what}: {ours}, but it is {own}")

    def near(self, what: str, ours: float | None, own: float, share: float = SHARE, slack: float = SLACK_MS) -> None:
        if ours is None or abs(ours - own) > max(share * own, slack):
            self.wrong.append(f"{what}: {ours}, but it is {own:.1f}")

    def raised(self, name: str) -> list[tuple[float, str]]:
        return [(mix.time_ms(x["time"]), each["text"]) for x in self.reports for each in x["findings"] if each["id"] == name]

    def named(self, served: Served, name: str, since: float, words: str = "") -> None:
        """Within five seconds."""
        while not self.raised(name) and time.time() < (since + NAMED_MS) / 1000:
            self.reports = served.settle()[self.earlier :]
        at, text = next(iter(self.raised(name)), (0, ""))
        if not text or at > since + NAMED_MS or not re.search(words, text):
            others = sorted({each["id"] for report in self.reports for each in report["findings"]})
            self.wrong.append(f"{name}: after {at - since:.0f} ms: {text}" if text else f"no {name}, only {others}")

    def not_named(self, *names: str) -> None:
        self.wrong += [f"a false finding: {self.raised(name)[0][1]}" for name in names if self.raised(name)]


def prompt_lasting(case: Case, served: Served, seconds: float) -> int:
    """The tokens of a prompt that takes this engine about that long."""
    trial = served.clients.ask(Question(TEXT_START + PIECE, 1))
    case.earlier = len(served.settle())
    return TEXT_START + PIECE * min(max(ceil(1000 * seconds / trial.prompt_ms), 5), 31)


def long_prompt(case: Case) -> None:
    """An agent's prompt, and a question that arrives during it while a slot is free."""
    paced = case.rig.new_path().with_suffix(".so")
    output_of(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", paced, ROOT / "tests/served/paced.c"])
    with case.serving(replace(TINY, flags=f"-ub {PIECE}", variables=(f"LD_PRELOAD={paced}",))) as served:
        prompt = Question(900, 2, AGENT)
        agent, asker = mix.play(served.clients, [[(0, prompt)], [(0.3, Question(12, 4, OTHER))]])
        long, short = case.rows(served, agent, asker)
        read = agent.sent + agent.prompt_ms
        stage(asker.first and asker.first > read, "the question waits for the whole prompt")

        for at, row in case.during(short, asker.sent + SLACK_MS, read - SLACK_MS):
            case.equal("the question's state, and what it is behind", (row.get("state"), row.get("behind")), ("waiting", long["id"]))
            case.near("its queue_ms so far", row.get("queue_ms"), at - asker.sent, 0.05)
        case.near("its queue_ms", short["queue_ms"], (asker.ttft_ms or 0) - asker.prompt_ms, 0.05)
        case.near("its ttft_ms", short["ttft_ms"], asker.ttft_ms or 0, mix.SHARE, mix.SLACK_MS)
        case.equal("it was behind", short["behind"], long["id"])
        case.named(served, "prefill-stall", asker.sent, f"request {long['id']}")
        case.not_named("queueing")

        case.equal("sent_tokens", long["sent_tokens"], agent.prompt_tokens)
        shown = [row for _, row in case.during(long, agent.sent, read) if row.get("prompt_tokens")]
        stage(len({row["prompt_tokens"] for row in shown}) >= 3, "the prompt is seen in pieces")
        for row in shown:
            own = 100 * (row["prompt_tokens"] + row["cached_tokens"]) / agent.prompt_tokens
            case.near("progress_pct", row["progress_pct"], own, 0, 100 * PIECE / agent.prompt_tokens)
        for error, left_ms in time_left(case.reports, agent):
            case.near("eta_ms", left_ms * (1 + error / 100), left_ms, 0.25, 0.25 * LAST_MS)
        case.named(served, "long-prompt", agent.sent, "left")


def no_tokens(case: Case) -> None:
    """An answer stops for another client's prompt. The table of clients has both sides of that."""
    with case.serving(Setup(flags="-b 4096")) as served, ThreadPoolExecutor() as pool:
        prompt = Question(prompt_lasting(case, served, 1.2), 2, AGENT)
        answer = pool.submit(served.clients.ask, Question(20, 500, OTHER))
        served.front.wait_until(lambda: '"state":"decode"' in served.monitor.lines()[-1] or answer.done())
        agent, reader = served.clients.ask(prompt), answer.result()
        stage(agent.first and reader.ended > agent.first, "the answer outlasts the prompt")
        long, held = case.rows(served, agent, reader)

        stopped = agent.sent + (agent.ttft_ms or 0) - agent.prompt_ms
        shown = case.during(held, stopped + 2 * SLACK_MS, stopped + agent.prompt_ms - SLACK_MS)
        stage(len(shown) >= 2, "there are reports during the prompt")
        for at, row in shown:
            case.near("worst_gap_ms so far", row["worst_gap_ms"], at - stopped)
            case.near("decode_per_s so far", row["decode_per_s"], 1000 * row["decode_tokens"] / (at - (reader.first or 0)), 0.25, 0)
        case.near("shared_ms", held["shared_ms"], agent.prompt_ms)
        case.equal("it was behind", held["behind"], long["id"])
        case.named(served, "prefill-stall", agent.sent, f"request {long['id']}")

        for exchange in agent, reader:
            address, timings = exchange.question.address, exchange.last["timings"]
            counts = [case.of_client(address, key) for key in ("requests", "cancelled", "prompt_tokens", "decode_tokens")]
            case.equal(f"client {address}: its counts", counts, [1, 0, timings["prompt_n"], timings["predicted_n"] - 1])
        case.near("the agent's model_ms", case.of_client(AGENT, "model_ms"), agent.prompt_ms)
        case.near("the agent's caused_ms", case.of_client(AGENT, "caused_ms"), agent.prompt_ms)
        case.near("the reader's waited_ms", case.of_client(OTHER, "waited_ms"), agent.prompt_ms)
        case.near("the reader's caused_ms", case.of_client(OTHER, "caused_ms"), 0)


def one_by_one(case: Case) -> None:
    """Short texts to embed, 50 ms apart."""

    def text(letters: int) -> Question:
        return Question(letters, 0, AGENT, streams=False, reuses=True, path="/v1/embeddings", more={"input": "a " * letters})

    with case.serving(Setup(model="zoo_model embed-bert", flags="--embeddings"), text(1)) as served:
        exchanges = mix.play(served.clients, [[(0.05, text(2 + number % 8)) for number in range(60)]])
        rows = case.rows(served, *exchanges)
        case.near("the longest queue_ms", max(row["queue_ms"] or 0 for row in rows), 0, 0, 1)
        case.equal("waiting behind", {row["behind"] for row in rows}, {None})
        case.named(served, "client-bound", exchanges[0].sent)
        case.not_named("queueing")


def slow_front(case: Case) -> None:
    """ollama 0.24 works on the vocabulary for each request."""
    with case.serving(Setup("ollama-0.24", model="model wordy"), Question(5, 1)) as served:
        exchanges = mix.play(served.clients, [[(0, Question(10 + number, 1, AGENT)) for number in range(12)]])
        own = [(exchange.ttft_ms or 0) - exchange.prompt_ms for exchange in exchanges]
        stage(median(own) > 35, "ollama takes long over each request")
        rows = case.rows(served, *exchanges)
        case.near("the median front_ms", median(row["front_ms"] or 0 for row in rows), median(own), 0.25, 0)
        case.near("the median queue_ms", median(row["queue_ms"] or 0 for row in rows), 0, 0, 1)
        case.named(served, "slow-front", exchanges[0].sent)
        case.not_named("queueing")


def wakes(case: Case) -> None:
    """A large cache makes a small model slow to load."""
    with case.serving(Setup(model="model 135m", slots=1, flags="--sleep-idle-seconds 1 -c 16384")) as served:
        served.front.wait_until(lambda: b'"is_sleeping":true' in served.clients.get("/props"))
        time.sleep(0.3)  # it says so before it has freed the model
        exchange = served.clients.ask(Question(12, 4, AGENT))
        own = (exchange.ttft_ms or 0) - exchange.prompt_ms
        stage(own > 300, "waking takes a while")
        [row] = case.rows(served, exchange)
        case.near("load_ms", row["load_ms"], own, SHARE, 50)
        case.near("ttft_ms", row["ttft_ms"], exchange.ttft_ms or 0)
        case.named(served, "reloading", exchange.sent, "--sleep-idle-seconds")


def logged_ms(served: Served, words: str) -> int:
    """When llama-server first said that."""
    found = re.search(rf"^(\d+)\.(\d+)\.(\d+)\..*{words}", served.front.said(), re.MULTILINE)
    if not found:
        raise Failure(f"the server did not log '{words}'")
    return 60000 * int(found[1]) + 1000 * int(found[2]) + int(found[3])


def image(case: Case) -> None:
    model = "zoo_model image-qwen35"
    flags = f"--mmproj {shell(model).removesuffix('.gguf')}.mmproj -lv 4"
    content = [{"type": "image_url", "image_url": {"url": bitmap(1260)}}, {"type": "text", "text": "What is it?"}]
    body = llama_body(Question(5, 2, streams=False)) | {"messages": [{"role": "user", "content": content}]}
    del body["prompt"]
    with case.serving(Setup(model=model, slots=1, flags=flags)) as served:
        exchange = served.clients.ask(Question(0, 2, AGENT, streams=False, path="/v1/chat/completions", more=body))
        [row] = case.rows(served, exchange)
        start, end = (logged_ms(served, words) for words in ("encoding mtmd batch", "decoding image batch"))
        stage(end - start > 1200, "the encoder takes a while")
        case.near("encode_ms", row["encode_ms"], end - start)
        case.near("prefill_ms", row["prefill_ms"], exchange.prompt_ms - (end - start))
        case.named(served, "slow-encoding", exchange.sent)


def gives_up(case: Case) -> None:
    """A client hangs up after a second and asks again."""
    with case.serving(Setup(slots=1, flags="-c 16384")) as served:
        turns = [(0.0, Question(20 + number, 16000, AGENT, streams=number != 2, patience_s=1)) for number in range(3)]
        exchanges = mix.play(served.clients, [turns])
        stage(all(exchange.outcome == "cancelled" for exchange in exchanges), "the client gives up")
        case.rows(served, *exchanges)
        case.equal("tokens.cancelled", sum(report["tokens"]["cancelled"] or 0 for report in case.reports), 3)
        case.equal("the client's cancelled", case.of_client(AGENT, "cancelled"), 3)
        # The engine worked all that time, but for the sampling, and goes on until it notices.
        wasted, least = sum(report["tokens"]["wasted_ms"] or 0 for report in case.reports), exchanges[-1].ended - exchanges[0].sent
        case.near("tokens.wasted_ms", wasted, min(max(wasted, least), least + mix.LINGER_MS), 0.25)
        case.named(served, "cancelled", exchanges[0].sent)


def truncated(case: Case) -> None:
    small = {"num_ctx": 512}
    with case.serving(replace(TINY, front="ollama-0.33"), Question(5, 8, more=small)) as served:
        fits, cut = (served.clients.ask(Question(tokens, 4, AGENT, more=small)) for tokens in (500, 1504))
        stage(fits.prompt_tokens == 500 and cut.prompt_tokens < 512, "ollama cuts only the longer prompt")
        counts = [(row["sent_tokens"], row["truncated_tokens"]) for row in case.rows(served, fits, cut)]
        dropped = 1504 - cut.prompt_tokens
        case.equal("sent_tokens and truncated_tokens", counts, [(500, 0), (1504, dropped)])
        case.named(served, "truncated", cut.sent, f"{dropped:,}|{dropped}")


def killed(case: Case) -> None:
    """The engine dies with one request under way and one waiting."""
    with case.serving(Setup(slots=1, flags="-c 16384", may_end=True)) as served, ThreadPoolExecutor() as pool:
        scene = [[(0.0, Question(20, 16000, AGENT))], [(0.3, Question(30, 16000, OTHER))]]
        answers = pool.submit(mix.play, served.clients, scene)
        time.sleep(1)
        os.kill(served.monitor.reports()[-1]["target"]["pid"], signal.SIGKILL)
        exchanges = answers.result()
        stage(all(exchange.outcome == "lost" for exchange in exchanges), "both clients lose their connection")
        case.rows(served, *exchanges)


def slow_reader(case: Case) -> None:
    """Each token comes with its alternatives, so that the answer is larger than the client's buffer."""
    with case.serving(TINY) as served:
        exchange = served.clients.ask(Question(20, 100, AGENT, reuses=True, more={"n_probs": 50}, bytes_per_s=120_000))
        unread = exchange.total_ms - (exchange.ttft_ms or 0) - exchange.own_ms("predicted", "eval")
        stage(unread > 2500, "the client reads on for long after the last token")
        # What is in its own buffer looks read.
        exchange.ended -= 1000 * 16384 / exchange.question.bytes_per_s
        [row] = case.rows(served, exchange)
        case.near("other_ms", row["other_ms"], unread, 0.15)
        shown = case.during(row, exchange.ended - 1500, exchange.ended - 500)
        case.equal("its state while the client reads", {each.get("state") for _, each in shown}, {"sending"})
        case.named(served, "client-bound", exchange.sent, "reads")


def unread(case: Case) -> None:
    """A request lies in its socket, since the server is stopped."""
    with case.serving(TINY) as served, ThreadPoolExecutor() as pool:
        pid = served.monitor.reports()[-1]["target"]["pid"]
        os.kill(pid, signal.SIGSTOP)
        # Its threads run on until each has taken the signal.
        while any(file.read_text().rpartition(") ")[2][0] != "T" for file in Path(f"/proc/{pid}/task").glob("*/stat")):
            time.sleep(0.01)
        answer = pool.submit(served.clients.ask, Question(20, 4, AGENT))
        time.sleep(2)
        os.kill(pid, signal.SIGCONT)
        exchange = answer.result()
        [row] = case.rows(served, exchange)
        case.near("other_ms", row["other_ms"], exchange.total_ms)
        shown = case.during(row, exchange.sent + 1500, exchange.sent + 1900)
        case.equal("its state meanwhile", {each.get("state") for _, each in shown}, {"waiting"})
        case.not_named("slow-front", "queueing")


CASES: dict[str, Callable[[Case], None]] = {
    check.__name__.replace("_", "-"): check
    for check in (long_prompt, no_tokens, one_by_one, slow_front, wakes, image, gives_up, truncated, killed, slow_reader, unread)
}


def main() -> bool:
    parser = argparse.ArgumentParser(prog="tests/check-waits", description=__doc__)
    parser.add_argument("names", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("-s", "--source", choices=SOURCES, default="bpf")
    parser.add_argument("-k", "--keep", metavar="FILE", help="for ggmltop's reports of the last case")
    given, right = parser.parse_args(), 0
    with Launcher() as rig:
        for name in given.names:
            case = Case(rig, given.source, given.keep)
            try:
                CASES[name](case)
            except Failure as failure:
                case.wrong.append(f"FAILED: {failure}")
            right += not case.wrong
            for line in list(dict.fromkeys(case.wrong))[:30]:
                print(f"{name}: {line}", flush=True)
    print(f"{right} of {len(given.names)} cases are right")
    return right != len(given.names)


signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended
sys.exit(main())
