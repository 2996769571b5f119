"""The monitor's own CPU time and memory."""

import http.client
import os
import resource
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

from .rig import Command, CpuMeter, Plan, Rig, Rows, ask, output_of, shell
from .steps import logged_engine

SETTLE_S = 2  # at its start, the monitor reads threads more often
TERMINALS = ((80, 24), (120, 40), (200, 55))
THREAD_COUNTS = (16, 200, 2000)
IDLE_CONNECTIONS = 2000


def resident_mb(pid: int) -> str:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f}"


def side_by_side(rig: Rig, plan: Plan, width: int, height: int) -> Rows:
    tmux: Command = ["tmux", "-u", "-f", "/dev/null", "-S", rig.new_path()]

    def start(name: str, *command: str | Path) -> int:
        session = f"new-session -dP -s {name} -x{width} -y{height}".split()
        return int(output_of([*tmux, *session, "-F", "#{pane_pid}", "env", "LANG=C.UTF-8", *command]))

    with logged_engine(rig, rig.generation("135m", 1)) as engine:
        try:
            started = time.monotonic()
            pids = {"ggmltop": start("ggmltop", rig.ggmltop, "-p", str(engine.pid))}
            engine.process.wait_until(lambda: "MUL_MAT" in output_of([*tmux, "capture-pane", "-p"]))
            first_figures = time.monotonic() - started
            pids |= {"htop": start("htop", "htop", "-d", "10"), "top": start("top", "top", "-d", "1")}
            time.sleep(SETTLE_S)
            copies = {name: rig.new_path() for name in pids}
            for name, copy in copies.items():
                output_of([*tmux, "pipe-pane", "-t", f"={name}:", f"cat >{copy}"])
            at_first = {name: (CpuMeter(pid), resident_mb(pid)) for name, pid in pids.items()}
            time.sleep(plan.seconds)
            for name, (meter, resident) in at_first.items():
                yield {
                    "terminal": f"{width}x{height}",
                    "monitor": name,
                    "CPU, % of a core": f"{meter.percent():.2f}",
                    "output, kB/s": f"{copies[name].stat().st_size / plan.seconds / 1000:.1f}",
                    "resident at first, MB": resident,
                    f"after {plan.seconds} s": resident_mb(pids[name]),
                    "first figures, s": f"{first_figures:.2f}" if name == "ggmltop" else "",
                }
        finally:
            subprocess.run([*tmux, "kill-server"], stderr=subprocess.DEVNULL)


def on_screen(rig: Rig, plan: Plan) -> Rows:
    """All at once, beside a one-thread engine."""
    shell("need_packages htop procps tmux")
    for width, height in TERMINALS:
        yield from side_by_side(rig, plan, width, height)


def with_connections(rig: Rig, plan: Plan) -> Rows:
    """Writing JSON. llama-server gives each connection a thread, while one client generates."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    port = int(shell("free_port"))
    options = f"--host 127.0.0.1 --port {port} -ngl 0 -t 1 -c 8192 -np 1".split()
    command: Command = [rig.llama_bench.with_name("llama-server"), "-m", shell("model 135m"), *options]
    with rig.running("llama-server", command) as server, ExitStack() as stack:
        server.wait_until(lambda: ask(port, "/health"))
        client = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port)))
        client.request("POST", "/completion", shell("completion_request 4 8000"))
        monitor = stack.enter_context(rig.monitoring("-p", str(server.pid)))
        for _ in range(IDLE_CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        meter, threads = CpuMeter(monitor.process.pid), []
        for _ in range(round(plan.seconds)):
            time.sleep(1)
            threads.append(len(os.listdir(f"/proc/{server.pid}/task")))
        yield {
            "idle connections": str(IDLE_CONNECTIONS),
            "the server's threads": f"{min(threads)} to {max(threads)}",
            "CPU, % of a core": f"{meter.percent():.2f}",
            "resident, MB": resident_mb(monitor.process.pid),
        }


def with_threads(rig: Rig, plan: Plan) -> Rows:
    """Writing JSON, on the stand-in engine: one thread works and the others sleep."""
    for count in THREAD_COUNTS:
        options = f"--steps 0 --layers 30 --idle-threads {count}".split()
        with rig.running("the stand-in engine", [rig.tools / "standin", *options]) as engine:
            engine.wait_until(lambda: len(os.listdir(f"/proc/{engine.pid}/task")) > count)
            with rig.monitoring("-p", str(engine.pid)) as monitor:
                time.sleep(SETTLE_S)
                meter = CpuMeter(monitor.process.pid)
                time.sleep(plan.seconds)
                yield {
                    "sleeping threads": str(count),
                    "CPU, % of a core": f"{meter.percent():.2f}",
                    "resident, MB": resident_mb(monitor.process.pid),
                }
