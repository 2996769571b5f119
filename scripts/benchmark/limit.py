"""The measured bandwidth against a plain read of memory, and engines against both."""

import re
import statistics
import subprocess
import time

from .rig import Command, Failure, Plan, Rig, Rows, output_of

BEYOND_ANY_MEMORY = "100000"  # GB/s, so that no figure is held back by a limit


def with_new_home(rig: Rig) -> Command:
    """Where no bandwidth is remembered."""
    home = rig.new_path()
    home.mkdir()
    return ["env", "-u", "SUDO_UID", "-u", "XDG_CACHE_HOME", f"HOME={home}"]


def measured(rig: Rig, under: Command = ()) -> float:
    said = subprocess.run([*under, *with_new_home(rig), rig.ggmltop, "--check"], capture_output=True, text=True)
    found = re.search(r"^ok +bandwidth +([\d.]+) GB/s", said.stdout, re.MULTILINE)
    if not found:
        raise Failure(f"--check measured no bandwidth:\n{said.stdout}")
    return float(found[1])


def launch_delay_s(rig: Rig, under: Command) -> float:
    """How much longer a home's first launch takes than its second."""
    command: Command = [*under, *with_new_home(rig), rig.ggmltop, "-o", "/dev/null", "--", "true"]
    seconds = []
    for _ in range(2):
        start = time.monotonic()
        output_of(command)
        seconds.append(time.monotonic() - start)
    return seconds[0] - seconds[1]


def against_plain_read(rig: Rig, plan: Plan) -> Rows:
    for count in sorted({1, len(rig.cores)}):
        under = ["taskset", "-c", ",".join(map(str, rig.cores[:count]))]
        plain: Command = [*under, rig.tools / "read-memory", str(count)]
        pairs = [(measured(rig, under), float(output_of(plain))) for _ in range(plan.rounds)]
        ratios = [ours / theirs for ours, theirs in pairs]
        yield {
            "cores": str(count),
            "measured, GB/s": f"{statistics.median(ours for ours, _ in pairs):.1f}",
            "plain read, GB/s": f"{statistics.median(theirs for _, theirs in pairs):.1f}",
            "ratio": f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            "best against best": f"{max(ours for ours, _ in pairs) / max(theirs for _, theirs in pairs):.2f}",
            "slowest measuring, s": f"{max(launch_delay_s(rig, under) for _ in range(plan.rounds)):.2f}",
        }


def of_engines(rig: Rig, plan: Plan) -> Rows:
    bandwidth = measured(rig)
    for shape in (shape for shape in plan.shapes if shape != "thin"):
        with rig.running("llama-bench", rig.generation(shape, plan.threads)) as engine:
            with rig.monitoring("-p", str(engine.pid), "--bandwidth", BEYOND_ANY_MEMORY) as monitor:
                time.sleep(plan.seconds)
                tokens = [report["tokens"] for report in monitor.reports()]
        rates = [each["step_bytes"] * each["decode_per_s"] / 1e9 for each in tokens if each["step_bytes"]]
        yield {
            "shape": shape,
            "measured, GB/s": f"{bandwidth:.1f}",
            "the engine's best second, GB/s": f"{max(rates):.1f}",
            "of the limit, %": f"{100 * max(rates) / bandwidth:.0f}",
        }
