"""The memory account of a server that has saved some prompts, and of one that is met late."""

import json
import os
import random
import re
import subprocess
from functools import partial
from pathlib import Path

from served.buffers import MIB, check_buffers, compare, logged_prompt_cache
from served.cases import deep
from served.sweep import token_ids
from served.trained import fetch
from served.watched import Server, completion, stage

LENGTHS = (60, 45, 70, 50)


def rows(report, name):
    return [row for row in report["memory"] if row["name"] == name]


def at_rest(server):
    """A report from after the one that sees the engine at rest."""
    server.mark()
    server.mark()
    return json.loads(server.lines()[-1])


def attach_late(pid):
    """With no probes, and to an engine that takes no step."""
    command = [os.environ["GGMLTOP"], "--source", "procfs", "-p", str(pid), "-J", "-n", "1", "-s", "100"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def check_whole(server, report):
    """A software device's buffers are in the process too, whether or not it has touched them."""
    status = Path(f"/proc/{report['target']['pid']}/status").read_text()
    own = int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024
    held = [row["resident_bytes" if row["device"] == "CPU" else "bytes"] for row in report["memory"]]
    compare(server, "resident in all", sum(held), [own])
    server.demand(rows(report, "other")[0]["bytes"] > 0, "nothing is left for `other`")


def accounts(source, model, flags=(), **others):
    rng = random.Random(1)
    with Server(source, model, flags, **others) as server:
        for length in LENGTHS:
            server.ask("/completion", completion(token_ids(length, rng), 2))
        watched = at_rest(server)
        saved = logged_prompt_cache(server.log())
        stage(saved[0], "the prompt cache holds something")
        for when, report in (("", watched), ("met late", attach_late(watched["target"]["pid"]))):
            check_buffers(server, report, when)
            compare(server, f"prompt_cache {when}", rows(report, "prompt_cache")[0]["bytes"], saved)
            check_whole(server, report)
        # Each new request has moved the one before it to the prompt cache.
        used = {row["used_cells"] for row in rows(watched, "kv_cache") if row["kind"] == "full"}
        server.demand(used <= {LENGTHS[-1] + 1}, f"the full caches hold {used} tokens")
        server.stop()
        return server.wrong


def evicts(source, flags, **others):
    """Its entries are small enough to come from the heap, where a freed one keeps its bytes."""
    rng = random.Random(1)
    with Server(source, deep("deepseek2"), ["--cache-ram", 1, *flags], **others) as server:
        for _ in range(12):
            server.ask("/completion", completion(token_ids(rng.randrange(20, 40), rng), 1))
        stage(server.log().count("removing oldest") > 3, "the cache drops prompts")
        ours = rows(at_rest(server), "prompt_cache")[0]["bytes"]
        compare(server, "prompt_cache", ours, logged_prompt_cache(server.log()))
        server.stop()
        return server.wrong


def sleeps(source, flags, **others):
    with Server(source, deep("gemma4-e2b"), ["--sleep-idle-seconds", 1, *flags], **others) as server:
        server.ask("/completion", completion(token_ids(30, random.Random(1)), 2))
        server.wait_for("its sleep", lambda: server.ask("/props")["is_sleeping"])
        asleep = attach_late(at_rest(server)["target"]["pid"])
        server.equal("parts while asleep", [row["name"] for row in asleep["memory"]], ["other"])
        server.stop()
        return server.wrong


def loads(source, model, flags=(), **others):
    """No request comes, so no graph shows an image encoder's buffers."""
    if (encoder := model.with_suffix(".mmproj")).exists():
        flags = ["--mmproj", encoder, *flags]
    with Server(source, model, flags, **others) as server:
        report = at_rest(server)
        check_buffers(server, report)
        server.stop()
        return server.wrong


def cache_bytes(source, model, flags, **others):
    with Server(source, model, flags, **others) as server:
        server.ask("/completion", completion(token_ids(20, random.Random(1)), 2))
        report = at_rest(server)
        logged = re.findall(r"KV buffer size = +([\d.]+) MiB", server.log())
        server.stop()
        return server, report["target"], sum(map(float, logged)) * MIB


def grows(model, settings, source, flags, **others):
    """What a short context foretells is what the engine adds between two long ones."""
    (run, foretold, _), (_, short, less), (_, long, more) = (
        cache_bytes(source, model, ["-c", size, *settings, *flags], **others)
        for size in (2048, 8192, 16384)
    )
    own = (more - less) / (long["context_size"] - short["context_size"])
    for target in (foretold, short):
        ours = target["kv_bytes_per_token"]
        run.demand(
            ours is not None and abs(ours - own) <= 0.02 * own,
            f"kv_bytes_per_token at {target['context_size']}: {ours}, but the engine's is {own}",
        )
    return run.wrong


def of_trained(name, source, flags, **others):
    return accounts(source, fetch("trained_model", name), flags, **others)


CHECKS = {
    "evictions": evicts,
    "sleep": sleeps,
    "growth-sliding": partial(grows, deep("gemma4-e2b"), []),
    "growth-swa-full": partial(grows, deep("gemma4-e2b"), ["--swa-full"]),
    "growth-streams": partial(grows, deep("gpt-oss"), ["-np", 2]),
    "growth-hybrid": partial(grows, deep("qwen35"), ["-ctk", "q8_0"]),
    "growth-mla": partial(grows, deep("deepseek2"), []),
    "trained-gpt2": partial(of_trained, "openai-community/gpt2"),
    "trained-smollm2": partial(of_trained, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}
