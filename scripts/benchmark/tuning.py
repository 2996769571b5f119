"""--tune against the best line of a full grid, by the clock of independent clients."""

import itertools
import math
import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Sequence

from .chats import CONTEXT, USERS, Chats, server_words, warm_server
from .rig import PATIENCE_S, Command, Failure, Plan, Report, Rig, Row, Rows, shell
from .stats import interval
from .trials import result_of

POOR_LINES = [
    f"-c {CONTEXT} {words}"
    for words in (
        "-t 8",
        "-t 1 -np 1",
        "-t 2 -b 16 -ub 16",
        "-t 2 --no-repack --no-cache-prompt",
        "-t 1 -np 1 -b 16 -ub 16 -fa off --no-repack --cache-ram 0",
    )
]
# Each request keeps the poor lines' context. The likely winners come first, to cut the rest short.
GRID = [
    " ".join(filter(None, words))
    for words in itertools.product(
        ("-t 2", "-t 1"),
        (f"-np {USERS} -c {USERS * CONTEXT}", f"-c {CONTEXT}", f"-np 1 -c {CONTEXT}"),
        ("-fa on", "-fa off"),
        ("", "-b 64 -ub 64"),
    )
]
FINALISTS, FINAL_TURNS = 3, 3
GRID_CUT_OFF, POOR_CUT_OFF = 1.3, 4  # times the best line's seconds
JUDGING_TURNS = 4


@dataclass(frozen=True)
class Best:
    line: str
    seconds: float


@dataclass(frozen=True)
class Tuned:
    command: list[str]
    is_changed: bool
    row: Row


def command_of(rig: Rig, model: str, line: str) -> Command:
    return [rig.llama_bench.with_name("llama-server"), *server_words(model), *line.split()]


def time_once(rig: Rig, chats: Chats, command: Command, most_s: float) -> float:
    with warm_server(rig, command) as clients:
        return chats.seconds(clients, 0, min(most_s, PATIENCE_S))


def time_in_turns(rig: Rig, chats: Chats, commands: Sequence[Command], turns: int) -> list[list[float]]:
    """Each one's seconds. All are loaded and one is asked at a time, forwards and then backwards."""
    seconds: list[list[float]] = [[] for _ in commands]
    with ExitStack() as stack:
        servers = list(zip(seconds, (stack.enter_context(warm_server(rig, command)) for command in commands)))
        for turn in range(turns):
            for own, clients in servers[:: -1 if turn % 2 else 1]:
                own.append(chats.seconds(clients, 1 + turn))
    return seconds


@cache
def best_of_grid(rig: Rig, model: str, chats: Chats) -> Best:
    """The machine drifts and the grid's winner was lucky, so the grid only picks the finalists."""
    seconds: dict[str, float] = {}
    for line in GRID:
        most_s = GRID_CUT_OFF * min(seconds.values(), default=math.inf)
        seconds[line] = time_once(rig, chats, command_of(rig, model, line), most_s)
    lines = [line for line in sorted(GRID, key=seconds.__getitem__)[:FINALISTS] if math.isfinite(seconds[line])]
    if not lines:
        raise Failure(f"no line of the grid finished the chats on {model}")
    lines.append(f"{lines[0]} --no-repack")
    finals = time_in_turns(rig, chats, [command_of(rig, model, line) for line in lines], FINAL_TURNS)
    return min(map(Best, lines, map(geometric_mean, finals)), key=lambda best: best.seconds)


def counting_server(rig: Rig) -> tuple[Path, Path]:
    """A script that runs llama-server, and the file in which it adds a line each time."""
    folder = rig.new_path()
    folder.mkdir()
    script, starts = folder / "llama-server", folder / "starts"
    script.write_text(
        f'#!/bin/sh\necho >>{shlex.quote(str(starts))}\n'
        f'exec {shlex.quote(str(rig.llama_bench.with_name("llama-server")))} "$@"\n'
    )
    script.chmod(0o755)
    return script, starts


def claimed_gain(result: Report) -> str:
    trial = [trial for trial in result["trials"] if trial["note"] == "confirmation"][-1:] or result["trials"][-1:]
    return f"{'>' * trial[0]['is_bound']}{trial[0]['change_pct'] or 0:+.0f}"


def tune(rig: Rig, model: str, line: str) -> Tuned:
    script, starts = counting_server(rig)
    beginning = [str(script), *server_words(model), "--port", shell("free_port")]
    result, seconds = result_of(rig, ["--tune", "--load", str(USERS), "--", *beginning, *line.split()])
    command = result["command"]
    is_changed = command != [*beginning, *line.split()]
    return Tuned(
        command,
        is_changed,
        {
            "claimed gain, %": claimed_gain(result) if is_changed else "none",
            "loads": str(starts.read_text().count("\n")),
            "seconds": f"{seconds:.0f}",
            "tuned line": f"`{shlex.join(command).replace(shlex.join(beginning), '').strip()}`",
        },
    )


def against_best(rig: Rig, chats: Chats, command: Command, best: Command, turns: int) -> tuple[str, float]:
    """Its speed in percent of the best line's, and the seconds that the best line takes just now."""
    own, of_best = time_in_turns(rig, chats, [command, best], turns)
    return interval(100 * theirs / ours for ours, theirs in zip(own, of_best)), geometric_mean(of_best)


def from_poor_lines(rig: Rig, plan: Plan) -> Rows:
    for model in plan.models:
        chats = Chats.lasting(model, plan.seconds)
        best = best_of_grid(rig, model, chats)
        for number in plan.poor_lines:
            line = POOR_LINES[number - 1]
            tuned = tune(rig, model, line)
            share, best_s = against_best(rig, chats, tuned.command, command_of(rig, model, best.line), plan.rounds)
            poor_s = time_once(rig, chats, command_of(rig, model, line), POOR_CUT_OFF * best_s)
            yield {
                "model": model,
                "poor line": f"`{line}`",
                "poor, % of best": f"<{100 / POOR_CUT_OFF:.0f}" if math.isinf(poor_s) else f"{100 * best_s / poor_s:.0f}",
                "tuned, % of best": share,
                **tuned.row,
                "best line": f"`{best.line}`",
                "best, tokens/s": f"{chats.answer_tokens / best_s:.0f}",
            }


def from_best_line(rig: Rig, plan: Plan) -> Rows:
    """A change is timed too, since it may really be better than anything in the grid."""
    unchanged = 0
    for run, model in zip(range(1, plan.rounds + 1), itertools.cycle(plan.models)):
        chats = Chats.lasting(model, plan.seconds)
        line = best_of_grid(rig, model, chats).line
        tuned, share = tune(rig, model, line), "-"
        unchanged += not tuned.is_changed
        if tuned.is_changed:
            share, _ = against_best(rig, chats, tuned.command, command_of(rig, model, line), JUDGING_TURNS)
        yield {
            "model": model,
            "best line": f"`{line}`",
            "unchanged so far": f"{unchanged} of {run}",
            "tuned, % of best": share,
            **tuned.row,
        }
