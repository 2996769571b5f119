"""The monitor beside many engines: at once, and one after another."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from .monitor import resident_mb
from .rig import Command, CpuMeter, Plan, Process, Rig, Row, Rows, ask, output_of, shell

IDLE, BUSY = 14, 2
PASSING, AT_ONCE = 1000, 4
SETTLE_S = 12  # a new process is checked often for 10 s, and spare instruments are kept for 5


def bpf_objects(pid: int) -> list[dict[str, str]]:
    """The fdinfo of each of its maps, programs and links."""
    found = []
    for file in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            info = dict(line.partition(":\t")[::2] for line in file.read_text().splitlines())
        except OSError:  # a link that has just been closed
            continue
        if info.keys() & {"map_id", "prog_id", "link_id"}:
            found.append(info)
    return found


def kernel_mb(pid: int) -> str:
    return f"{sum(int(info.get('memlock', 0)) for info in bpf_objects(pid)) / 2**20:.1f}"


def start_idle_server(rig: Rig, stack: ExitStack, number: int) -> None:
    """It has served one request."""
    port = int(shell("free_port"))
    model = rig.new_path().with_name(f"idle-{number}.gguf")
    model.write_bytes(Path(shell("model thin")).read_bytes())
    options = f"--host 127.0.0.1 --port {port} -t 1 -c 256".split()
    command: Command = [rig.llama_bench.with_name("llama-server"), "-m", model, *options]
    server = stack.enter_context(rig.running("llama-server", command))
    request = shell("completion_request 8 8")
    server.wait_until(lambda: ask(port, "/completion", request))


def costs(output: str, pid: int, plan: Plan) -> Row:
    time.sleep(SETTLE_S)
    meter = CpuMeter(pid)
    time.sleep(plan.seconds)
    return {
        "output": output,
        "CPU, % of a core": f"{meter.percent():.2f}",
        "resident, MB": resident_mb(pid),
        "BPF objects in the kernel, MB": kernel_mb(pid),
    }


def at_once(rig: Rig, plan: Plan) -> Rows:
    """Idle servers, and one-thread benchmarks that keep both cores busy."""
    shell("need_packages tmux")
    tmux: Command = ["tmux", "-u", "-f", "/dev/null", "-S", rig.new_path()]
    with ExitStack() as stack:
        for number in range(IDLE):
            start_idle_server(rig, stack, number)
        for _ in range(BUSY):
            stack.enter_context(rig.running("llama-bench", rig.generation("135m", 1)))
        try:
            new: Command = ["new-session", "-dPF", "#{pane_pid}", "-x120", "-y50"]
            yield costs("the screen", int(output_of([*tmux, *new, rig.ggmltop, "--all"])), plan)
        finally:
            subprocess.run([*tmux, "kill-server"], stderr=subprocess.DEVNULL)
        with rig.monitoring("--all") as monitor:
            yield costs("`-J`", monitor.process.pid, plan)


def holdings(when: str, monitor: Process) -> Row:
    time.sleep(SETTLE_S)
    return {
        "after": when,
        "resident, MB": resident_mb(monitor.pid),
        "descriptors": str(len(os.listdir(f"/proc/{monitor.pid}/fd"))),
        "threads": str(len(os.listdir(f"/proc/{monitor.pid}/task"))),
        "BPF objects": str(len(bpf_objects(monitor.pid))),
        "in the kernel, MB": kernel_mb(monitor.pid),
    }


def come_and_gone(rig: Rig, plan: Plan) -> Rows:
    """Stand-in engines of a third of a second each, a few at a time."""
    file = rig.new_path()
    command: Command = [rig.tools / "standin", *"--steps 30 --pause-ms 10 --unit-us 5".split()]
    with rig.running("ggmltop", [rig.ggmltop, "--all", "-J", "-o", file]) as monitor:
        yield holdings("no engine", monitor) | {"engines with tokens": "0"}
        done = 0
        for count in (PASSING // 50, PASSING):
            with ThreadPoolExecutor(AT_ONCE) as pool:
                list(pool.map(output_of, [command] * (count - done)))
            done = count
            row = holdings(f"{count:,} engines", monitor)
            reports = map(json.loads, file.read_text().splitlines())
            counted = {r["target"]["pid"] for r in reports if r["tokens"]["decode"]}
            yield row | {"engines with tokens": f"{len(counted):,}"}
