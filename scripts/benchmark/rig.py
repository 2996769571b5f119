"""The build, the models and the processes that every part works with."""

import http.client
import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence, TypeVar

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_S = 120
FOR_EVER = 10**8  # repeats

Command = Sequence[str | Path]
Report = dict[str, Any]
Row = dict[str, str]  # by column
Rows = Iterator[Row]
Self = TypeVar("Self", bound="Launcher")


class Failure(Exception):
    """Ends the benchmark with a message."""


@dataclass(frozen=True)
class Plan:
    shapes: list[str]
    ways: list[str]
    threads: int
    seconds: float  # for each row
    rounds: int
    models: list[str]  # of chats.MODELS
    poor_lines: list[int]  # from 1


def output_of(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()


def shell(script: str) -> str:
    """Runs it with the functions of scripts/lib.sh."""
    return output_of(["bash", "-c", f'source "$0" && {script}', ROOT / "scripts/lib.sh"])


def ask(port: int, path: str, body: str | None = None) -> bytes:
    """Empty unless the server is up and agrees."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST" if body else "GET", path, body)
            answer = connection.getresponse()
            return answer.read() if answer.status == 200 else b""
    except OSError:
        return b""


def cpu_clock(pid: int) -> int:
    """As clock_getcpuclockid. Unlike /proc/PID/stat, this clock is finer than a tick."""
    return ~pid << 3 | 2


class CpuMeter:
    """A process's share of a core since the meter was made."""

    def __init__(self, pid: int) -> None:
        self.clock = cpu_clock(pid)
        self.cpu, self.wall = time.clock_gettime(self.clock), time.monotonic()

    def percent(self) -> float:
        return 100 * (time.clock_gettime(self.clock) - self.cpu) / (time.monotonic() - self.wall)


@dataclass(frozen=True)
class Process:
    name: str
    child: subprocess.Popen[bytes]
    log: Path  # its standard output and error

    @property
    def pid(self) -> int:
        return self.child.pid

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not is_ready():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{self.name} did not get to work:\n{self.said()[-2000:]}")
            time.sleep(0.02)


@dataclass(frozen=True)
class Monitor:
    """A ggmltop that writes JSON."""

    process: Process
    file: Path

    def lines(self) -> list[str]:
        return self.file.read_text().split("\n")[:-1] if self.file.exists() else []

    def reports(self) -> list[Report]:
        return [json.loads(line) for line in self.lines()]

    def shown_overheads(self) -> list[float]:
        """Its own estimates, less the first, which holds the attaching."""
        shown = (report["overhead"]["estimate_pct"] for report in self.reports()[1:])
        return [percent for percent in shown if percent is not None]

    def wait_for_a_step(self) -> None:
        self.process.wait_until(lambda: any(report["tokens"]["steps"] for report in self.reports()))

    def warned_of_budget(self) -> bool:
        return "budget" in self.process.said()


class Launcher:
    """Starts engines and monitors as they are built, and keeps their files."""

    def __init__(self, llama: Path | None = None) -> None:
        self.llama_bench = (llama or Path(shell("llama_bin"))).resolve() / "llama-bench"
        build = Path(shell('echo "$BUILD"')).resolve()
        self.ggmltop, self.tools = build / "ggmltop", build / "tests/bin"
        self.files = 0

    def __enter__(self: Self) -> Self:
        # In memory, so that no engine waits for a disk to log a step.
        self.work = tempfile.TemporaryDirectory(prefix="ggmltop-bench.", dir="/dev/shm")
        return self

    def __exit__(self, *_: object) -> None:
        self.work.cleanup()

    def new_path(self) -> Path:
        self.files += 1
        return Path(self.work.name, str(self.files))

    @contextmanager
    def running(self, name: str, command: Command, may_end: bool = False) -> Iterator[Process]:
        log = self.new_path()
        with log.open("wb") as out:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True
            )
        try:
            yield Process(name, child, log)
            if not may_end and child.poll() is not None:
                raise Failure(f"{name} ended early:\n{log.read_text(errors='replace')[-2000:]}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)
            child.wait()
            with suppress(ProcessLookupError):  # llama-server can hang at a second SIGTERM
                os.killpg(child.pid, signal.SIGKILL)

    @contextmanager
    def watching(self, *options: str | Path, under: Command = ()) -> Iterator[Monitor]:
        """Starts ggmltop, and waits for its first report."""
        file = self.new_path()
        with self.running("ggmltop", [*under, self.ggmltop, "-J", "-o", file, *options]) as process:
            monitor = Monitor(process, file)
            process.wait_until(monitor.reports)
            yield monitor

    @contextmanager
    def monitoring(self, *options: str | Path, under: Command = ()) -> Iterator[Monitor]:
        """As that, but for an engine at work."""
        with self.watching(*options, under=under) as monitor:
            monitor.wait_for_a_step()
            yield monitor


class Rig(Launcher):
    """Builds everything, and keeps itself and all that it starts on the same few cores."""

    def __init__(self, llama: Path | None, cores: int) -> None:
        self.cores = sorted(os.sched_getaffinity(0))[:cores]
        if len(self.cores) < cores:
            raise Failure(f"it needs {cores} cores")
        super().__init__(llama)
        if not os.access(self.llama_bench, os.X_OK):
            raise Failure(f"there is no llama-bench in {llama}")
        shell("need_build_packages jq && build check TESTS=")
        os.sched_setaffinity(0, self.cores)

    def generation(
        self, shape: str, threads: int, repeats: int = FOR_EVER, tokens: int = 32, gpu_layers: int = 0
    ) -> Command:
        """The command that decodes, by default on the CPU and for ever."""
        options = f"-ngl {gpu_layers} -t {threads} -p 0 -n {tokens} -r {repeats}"
        return [self.llama_bench, "-m", shell(f"model {shape}"), *options.split()]

    @cached_property
    def on_vulkan(self) -> Command:
        """ggml takes a software device only if it is named. With none, it quietly uses the CPU."""
        shell("need_packages mesa-vulkan-drivers libvulkan1")
        prefix = ["env", "GGML_VK_VISIBLE_DEVICES=0"]
        if "Vulkan0" not in output_of([*prefix, self.llama_bench, "--list-devices"]):
            raise Failure(f"{self.llama_bench} finds no Vulkan device")
        return prefix

    def generation_on_vulkan(self, repeats: int = FOR_EVER, tokens: int = 32) -> Command:
        """The tiny model, since software Vulkan is slow."""
        return [*self.on_vulkan, *self.generation("tiny", 1, repeats, tokens, gpu_layers=99)]
