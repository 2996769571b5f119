"""The measured bandwidth and peak against plain loops, and engines against their limits."""

import json
import re
import statistics
import subprocess
import time

from .rig import Command, Failure, Plan, Rig, Rows, output_of, shell

BANDWIDTH = r"^ok +bandwidth +([\d.]+) GB/s"
PEAKS = r"^ok +arithmetic +(\d+) Gop/s in 8 bits \((.+)\), (\d+) in floats \((.+)\)"


def with_new_home(rig: Rig) -> Command:
    """Where no bandwidth is remembered."""
    home = rig.new_path()
    home.mkdir()
    return ["env", "-u", "SUDO_UID", "-u", "XDG_CACHE_HOME", f"HOME={home}"]


def checked(rig: Rig, under: Command, pattern: str) -> re.Match[str]:
    said = subprocess.run([*under, rig.ggmltop, "--check"], capture_output=True, text=True)
    found = re.search(pattern, said.stdout, re.MULTILINE)
    if not found:
        raise Failure(f"--check measured nothing:\n{said.stdout}")
    return found


def measured(rig: Rig, under: Command) -> float:
    return float(checked(rig, [*under, *with_new_home(rig)], BANDWIDTH)[1])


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


def against_plain_loop(rig: Rig, plan: Plan) -> Rows:
    for count in sorted({1, len(rig.cores)}):
        under = ["taskset", "-c", ",".join(map(str, rig.cores[:count]))]
        turns: dict[tuple[str, str], list[tuple[float, float]]] = {}
        for _ in range(plan.rounds):
            found = checked(rig, [*under, *with_new_home(rig)], PEAKS)
            for kind, peak, name in (("int8", found[1], found[2]), ("float", found[3], found[4])):
                plain = output_of([*under, rig.tools / "multiply", str(count), kind, name])
                turns.setdefault((kind, name), []).append((float(peak), float(plain)))
        for (kind, name), pairs in turns.items():
            ratios = [ours / theirs for ours, theirs in pairs]
            yield {
                "cores": str(count),
                "products": f"{kind}, {name}",
                "measured, Gop/s": f"{statistics.median(ours for ours, _ in pairs):.0f}",
                "plain loop, Gop/s": f"{statistics.median(theirs for _, theirs in pairs):.0f}",
                "ratio": f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            }


def of_engines(rig: Rig, plan: Plan) -> Rows:
    """An engine that beats its limit shows as 100%, or with none."""
    home = with_new_home(rig)
    checked(rig, home, PEAKS)
    for shape in plan.shapes:
        report = rig.new_path()
        engine = ["-m", shell(f"model {shape}"), "-t", str(len(rig.cores)), "-p", "512", "-n", "64", "-r", "2"]
        output_of([*home, rig.ggmltop, "-J", "--total", "-o", report, "--", rig.llama_bench, *engine])
        tokens = json.loads(report.read_text())["tokens"]
        row = {"shape": shape}
        for name, prefix in (("decode", ""), ("prompts", "prefill_")):
            pct = tokens[f"{prefix}of_limit_pct"]
            row[f"{name}, % of the limit"] = "beaten" if pct is None else f"{pct:.0f} ({tokens[f'{prefix}bound']})"
        yield row
