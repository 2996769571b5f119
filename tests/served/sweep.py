"""Two clients at once, then a follow-up, on each model."""

import random
import re
import time

from served.buffers import check_buffers
from served.truth import Truth, matrices
from served.watched import Server, completion, counts, stage

# The log gives sizes to 0.01 MiB, and a step's depth may be taken before or after it.
TOLERANCE = 0.003


def token_ids(count, rng):
    return [rng.randrange(10, 99) for _ in range(count)]


def depths(answer):
    cached, prompt, decode = counts(answer)
    return range(cached + prompt + 1, cached + prompt + decode + 1)


def step_mean(reports, key):
    """The mean of these reports' decode steps."""
    known = [
        (report["tokens"][key], row["steps"])
        for report in reports
        for row in report["steps"]
        if row["phase"] == "decode" and report["tokens"][key]
    ]
    return sum(size * n for size, n in known) / sum(n for _, n in known) if known else None


def check_between(server, what, ours, least, most, parts=""):
    own = f"{least:,.0f}" + (f" to {most:,.0f}" if most != least else "")
    shown = "unknown" if ours is None else f"{ours:,.0f} ({ours / least - 1:+.1%})"
    server.demand(
        ours and least * (1 - TOLERANCE) <= ours <= most * (1 + TOLERANCE),
        f"{what}: {shown}, but the engine's is {own}{parts}",
    )


def check_bytes_alone(server, truth, reports, answer):
    weights, caches = truth.weight_bytes(), truth.cache_bytes(depths(answer))
    parts = f" (weights {weights:,.0f}, caches {caches:,.0f}, state {truth.state_bytes:,.0f})"
    own = weights + caches + truth.state_bytes
    check_between(server, "step_bytes of one client", step_mean(reports, "step_bytes"), own, own, parts)


def check_operations_alone(server, truth, reports, answer):
    weights = truth.weight_operations()
    attention = truth.attention_operations(depths(answer)) / len(depths(answer))
    parts = f" (weights {weights:,.0f}, attention {attention:,.0f})"
    ours, own = step_mean(reports, "step_operations"), weights + attention
    check_between(server, "step_operations", ours, own, own, parts)

    # One token is sampled from. The file does not say where in the last layer the others stop.
    cached, prompt, _ = counts(answer)
    layers = truth.weight_operations(lambda name: name.startswith("blk."))
    last = max(int(name.split(".")[1]) for name, _ in matrices(truth.model) if "blk." in name)
    least = layers - truth.weight_operations(lambda name: name.startswith(f"blk.{last}."))
    most = truth.weight_operations(lambda name: name not in ("output.weight", "token_embd.weight"))
    rest = weights + truth.attention_operations(range(cached + 1, cached + prompt + 1))
    tokens = [report["tokens"] for report in reports]
    ours = sum(each["prefill"] * (each["prefill_token_operations"] or 0) for each in tokens)
    bounds = (rest + (prompt - 1) * each for each in (least, most))
    check_between(server, "a prompt's operations", ours, *bounds)


def check_bytes_of_two(server, truth, reports, answers):
    """Only bounds, since the server does not tell which steps the two shared."""
    shallowest = min(depths(answer)[0] for answer in answers)
    deepest = max(depths(answer)[-1] for answer in answers)
    least = truth.weight_bytes() + truth.cache_bytes([shallowest]) + truth.state_bytes
    # A recurrent model's step has a graph for each sequence, unless their slots are neighbours.
    weights = 2 * truth.weight_bytes() if truth.state_bytes else truth.weight_bytes(2)
    most = weights + 2 * (truth.cache_bytes([deepest]) + truth.state_bytes)
    check_between(server, "step_bytes of two clients", step_mean(reports, "step_bytes"), least, most)


def check_settings(server, truth, report):
    for key, right in truth.settings().items():
        if report["target"][key] not in right:
            server.equal(key, report["target"][key], right[0])


def have_overlapped(server):
    return re.search(
        "processing task,(?:(?!stop processing).)*processing task,", server.log(), re.S
    )


def sweep(source, model, flags=(), busy_s=0, **others):
    """Returns the disagreements. Most findings need three seconds of work, which `busy_s` gives."""
    rng = random.Random(1)
    with Server(source, model, flags, **others) as server:
        pairs, until = [], time.monotonic() + busy_s
        while not have_overlapped(server) or time.monotonic() < until:
            stage(len(pairs) < 20 or have_overlapped(server), "the server has two clients at once")
            bodies = [completion(token_ids(30, rng), 40), completion(token_ids(45, rng), 27)]
            pairs += server.ask_at_once("/completion", bodies)
        alone_from = server.mark()
        history = bodies[0]["prompt"] + pairs[-2]["tokens"]
        follow_up = server.ask("/completion", completion(history + token_ids(7, rng), 13))
        stage(counts(follow_up)[0], "the follow-up hits the cache")
        truth = Truth(model, server.log(), server.props)
        server.stop()

        server.check_requests([counts(answer) for answer in (*pairs, follow_up)])
        check_settings(server, truth, server.reports[-1])
        check_buffers(server, server.reports[alone_from - 1])
        check_bytes_of_two(server, truth, server.reports[:alone_from], pairs)
        check_bytes_alone(server, truth, server.reports[alone_from:], follow_up)
        check_operations_alone(server, truth, server.reports[alone_from:], follow_up)
        server.check_no_finding()
        return server.wrong
