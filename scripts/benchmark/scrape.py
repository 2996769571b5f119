"""How long Prometheus waits for the page of a machine with many engines."""

import statistics
import time
from contextlib import ExitStack
from pathlib import Path

from .rig import Plan, Rig, Rows, ask, shell

ENGINES, BUSY = 16, 2
PAUSE_S = 1  # long enough that each page is made anew


def measure(rig: Rig, plan: Plan) -> Rows:
    """Each idle engine is a llama-server that has served a request, and so has all its series."""
    model, request = Path(shell("model tiny")), shell("completion_request 40 40")
    with ExitStack() as stack:
        port = int(shell("free_port"))
        stack.enter_context(rig.running("ggmltop", [rig.ggmltop, "--listen", str(port)]))
        for number in range(ENGINES):
            file = rig.new_path().with_name(f"scraped-{number}.gguf")
            file.write_bytes(model.read_bytes())
            if number < BUSY:
                options = "-ngl 0 -t 1 -p 0 -n 0 -pg 40,200 -r 100000000"
                stack.enter_context(rig.running("llama-bench", [rig.llama_bench, "-m", file, *options.split()]))
                continue
            at = int(shell("free_port"))
            options = f"--host 127.0.0.1 --port {at} -ngl 0 -t 1 -c 512"
            program = rig.llama_bench.with_name("llama-server")
            server = stack.enter_context(rig.running("llama-server", [program, "-m", file, *options.split()]))
            server.wait_until(lambda: ask(at, "/health"))
            ops = f'ggmltop_op_duration_seconds_count{{model="{file.stem}'.encode()
            server.wait_until(lambda: ask(at, "/completion", request) and ops in ask(port, "/metrics"))

        times_ms, page = [], b""
        end = time.monotonic() + plan.seconds
        while time.monotonic() < end:
            time.sleep(PAUSE_S)
            start = time.perf_counter()
            page = ask(port, "/metrics")
            times_ms.append(1000 * (time.perf_counter() - start))
        yield {
            "engines": str(page.count(b"\nggmltop_engine_info{")),
            "series": str(page.count(b"\nggmltop_")),
            "page, kB": f"{len(page) / 1000:.0f}",
            "median, ms": f"{statistics.median(times_ms):.1f}",
            "slowest, ms": f"{max(times_ms):.1f}",
        }
