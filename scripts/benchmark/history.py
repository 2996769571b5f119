"""How large a history is, and how long one waits for it, on a synthetic week of a busy server."""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

from .rig import PATIENCE_S, ROOT, Command, Failure, Launcher, Plan, Rig, Row, Rows, output_of, shell

DAY_S, DAYS = 86400, 7
OPENING_S, REPORT_S, RESIDENT_MB, BUSY_DAY_MB, IDLE_DAY_MB = 0.5, 10, 50, 150, 2  # the targets
BATCH_RUNS = 3
SEED = 1


@dataclass(frozen=True)
class History:
    folder: Path
    first_s: int  # since 1970
    last_s: int
    snapshots: int
    requests: int
    writer_us: float  # of CPU time for a snapshot

    def day_mb(self) -> float:
        """By its blocks, as du counts."""
        size = sum(path.stat().st_blocks * 512 for path in [self.folder, *self.folder.iterdir()])
        return size / 1e6 * DAY_S / (self.last_s - self.first_s)

    def leave_page_cache(self) -> None:
        for path in self.folder.iterdir():
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make_history(rig: Launcher, folder: Path, mode: str, seconds: int) -> History:
    command: Command = [rig.tools / "make-history", ROOT / "tests/recordings/busy.ggmltop", folder, mode, str(seconds)]
    return History(folder, **json.loads(output_of(command)))


def written(second: int, form: str = "%F %T") -> str:
    return time.strftime(form, time.gmtime(second))


def shows(*seconds: int) -> Callable[[str], bool]:
    """Whether a picture has ops, and one of these times in its first line."""
    return lambda picture: "MUL_MAT" in picture and any(
        written(second, "%T") in picture.split("\n")[0] for second in seconds
    )


@dataclass(frozen=True)
class Screen:
    """ggmltop in tmux. A time includes that of tmux's commands, a few ms each."""

    tmux: Command
    pid: int
    started: float

    def press(self, *keys: str) -> float:
        pressed = time.monotonic()
        output_of([*self.tmux, "send-keys", *keys])
        return pressed

    def picture(self) -> str:
        return output_of([*self.tmux, "capture-pane", "-p"])

    def seconds_until(self, is_there: Callable[[str], bool], since: float) -> float:
        while not is_there(picture := self.picture()):
            if time.monotonic() > since + PATIENCE_S:
                raise Failure(f"the screen stays at:\n{picture}")
        return time.monotonic() - since

    def peak_mb(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def screen_of(rig: Launcher, history: History, *options: str) -> Iterator[Screen]:
    tmux: Command = ["tmux", "-u", "-f", "/dev/null", "-S", rig.new_path()]
    replay: Command = ["env", "LANG=C.UTF-8", "TZ=UTC", rig.ggmltop, "--replay", history.folder, *options]
    try:
        started = time.monotonic()
        pid = output_of([*tmux, *"new-session -dP -x120 -y40 -F #{pane_pid}".split(), *replay])
        yield Screen(tmux, int(pid), started)
    finally:
        subprocess.run([*tmux, "kill-server"], stderr=subprocess.DEVNULL)


def row_of(what: str, values: list[float], unit: str, target: float | None, peak_mb: float | None) -> Row:
    is_met = (target is None or max(values) < target) and (peak_mb is None or peak_mb < RESIDENT_MB)
    return {
        "what": what,
        "median": f"{statistics.median(values):.3g} {unit}",
        "worst": f"{max(values):.3g} {unit}" if len(values) > 1 else "",
        "target": f"{target} {unit}" if target else "",
        f"peak resident, of {RESIDENT_MB} MB": f"{peak_mb:.0f}" if peak_mb else "",
        "met": "yes" if is_met else "NO",
    }


def of_opening(rig: Launcher, week: History, moments: list[int], is_cold: bool) -> Row:
    times, peaks = [], []
    for moment in moments:
        if is_cold:
            week.leave_page_cache()
        with screen_of(rig, week, "--from", written(moment)) as screen:
            times.append(screen.seconds_until(shows(moment, moment + 1), screen.started))
            peaks.append(screen.peak_mb())
    return row_of("open a moment with --from" + ", cold" * is_cold, times, "s", OPENING_S, max(peaks))


def of_moving(rig: Launcher, week: History, moments: list[int]) -> Rows:
    """On one paused screen, whose strip has the whole week."""
    going, stepping = [], []
    with screen_of(rig, week) as screen:
        whole_s = screen.seconds_until(lambda picture: f"{DAYS} days" in picture, screen.started)
        yield row_of("draw the whole strip", [whole_s], "s", None, screen.peak_mb())
        screen.press("Space")
        for moment in moments:
            screen.press("G", written(moment))
            near = range(moment - 1, moment + 2)
            going.append(screen.seconds_until(shows(*near), screen.press("Enter")))
            shown = next(second for second in near if shows(second)(screen.picture()))
            stepping.append(screen.seconds_until(shows(shown - 1, shown - 2), screen.press(",")))
        yield row_of("go to a time", going, "s", OPENING_S, screen.peak_mb())
        yield row_of("step back", stepping, "s", OPENING_S, screen.peak_mb())


def of_batch(rig: Launcher, what: str, target: float | None, *options: str | Path) -> Row:
    times, peaks = [], []
    for _ in range(BATCH_RUNS):
        peak_file, started = rig.new_path(), time.monotonic()
        output_of(["env", "TZ=UTC", "time", "-f", "%M", "-o", peak_file, rig.ggmltop, *options])
        times.append(time.monotonic() - started)
        peaks.append(int(peak_file.read_text()) * 1024 / 1e6)
    return row_of(what, times, "s", target, max(peaks))


def of_reading(rig: Launcher, week: History, count: int) -> Rows:
    seeded = random.Random(SEED)
    moments = [seeded.randrange(week.first_s + 10, week.last_s - 10) for _ in range(count)]
    yield of_opening(rig, week, moments, is_cold=True)
    yield of_opening(rig, week, moments, is_cold=False)
    yield from of_moving(rig, week, moments)
    replay: Command = ["--replay", week.folder]
    yield of_batch(rig, "--slowest 100 of the week", None, *replay, "--slowest", "100")
    start = seeded.randrange(week.first_s, week.last_s - DAY_S)
    day = ["--from", written(start), "--to", written(start + DAY_S)]
    yield of_batch(rig, "--report of a day", REPORT_S, *replay, *day, "--report", rig.new_path())


def measure(rig: Rig, plan: Plan) -> Rows:
    """The histories take 1 GB in the build's folder, which unlike the rig's own is on a disk."""
    shell("need_packages time tmux")
    with tempfile.TemporaryDirectory(prefix="histories.", dir=rig.ggmltop.parent) as folder:
        idle = make_history(rig, Path(folder, "idle"), "idle", DAY_S)
        week = make_history(rig, Path(folder, "busy"), "busy", DAYS * DAY_S)
        rows = [
            row_of("an idle day", [idle.day_mb()], "MB", IDLE_DAY_MB, None),
            row_of("a busy day", [week.day_mb()], "MB", BUSY_DAY_MB, None),
            row_of("write a snapshot", [week.writer_us], "µs", None, None),
            *of_reading(rig, week, plan.rounds),
        ]
    yield from rows
    if missed := [row["what"] for row in rows if row["met"] != "yes"]:
        raise Failure(f"targets missed: {'; '.join(missed)}")
