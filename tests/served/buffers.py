"""Holds a report's memory account against the sizes that llama.cpp logs with -lv 4."""

import collections
import re

MIB = 1 << 20
SHARE = 0.02
ROUNDING = 0.005 * MIB  # of each line
PARTS = {"model": "weights", "KV": "kv_cache", "RS": "state", "state": "state", "compute": "compute"}
BUFFER = re.compile(r"(\w+): +(\S+) +(?:DSV4 \w+ )?(\w+) buffer size = +([\d.]+) MiB")
KINDS = {"CPU_Mapped": "mapped", "CPU_REPACK": "repacked", "AMX": "repacked"}


def device_of(buffer_type):
    return "CPU" if re.fullmatch("CPU.*|AMX|.*_Host", buffer_type) else buffer_type


def logged_sizes(log):
    """For each device, part and kind of weights, the size of each buffer."""
    sizes, computes, contexts = collections.defaultdict(list), {}, 0
    for line in log.splitlines():
        contexts += "constructing llama_context" in line
        if found := re.search(r"load_hparams: model size: +([\d.]+) MiB", line):  # an encoder's
            device = re.search(r"CLIP using (\w+) backend", log)[1]
            sizes[device, "weights", "copied"].append(float(found[1]) * MIB)
        if not (found := BUFFER.search(line)) or found[3] not in PARTS:
            continue
        function, buffer_type, part, size = found[1], found[2], PARTS[found[3]], float(found[4]) * MIB
        kind = KINDS.get(buffer_type, "copied") if part == "weights" else None
        if part != "compute":
            sizes[device_of(buffer_type), part, kind].append(size)
        elif (contexts, function, buffer_type) not in computes:  # it may be reserved again later
            computes[contexts, function, buffer_type] = size
            sizes[device_of(buffer_type), part, kind].append(size)
    return sizes


def logged_prompt_cache(log):
    """After distinct prompts in turn, only the latest slot has checkpoints outside the cache."""
    *_, (size, rest) = re.findall(r"cache state: \d+ prompts, ([\d.]+) MiB((?:(?!cache state).)*)", log, re.S)
    checkpoints = re.findall(r"created context checkpoint .* size = ([\d.]+) MiB", rest)
    return [float(each) * MIB for each in (size, *checkpoints)]


def compare(run, what, ours, own):
    run.demand(
        abs(ours - sum(own)) <= SHARE * sum(own) + ROUNDING * len(own),
        f"memory, {what}: {ours / MIB:.2f} MiB, but the engine's is {sum(own) / MIB:.2f}",
    )


def check_buffers(run, report, when=""):
    ours, own = collections.Counter(), logged_sizes(run.log())
    for row in report["memory"]:
        if row["name"] in PARTS.values():
            kind = row["kind"] if row["name"] == "weights" else None
            ours[row["device"], row["name"], kind] += row["bytes"]
    run.demand(own, "the log has no buffer")
    for key in ours.keys() | own.keys():
        compare(run, " ".join(filter(None, (*key, when))), ours[key], own[key])
    run.equal("why.memory", report["why"]["memory"], None)
