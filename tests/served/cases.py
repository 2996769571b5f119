"""Drafts, encoders, images and other work that is not plain generation, on the deep models."""

import random
import re
import time
from functools import partial

from benchmark.clients import bitmap
from served.sweep import check_bytes_alone, check_settings, token_ids
from served.truth import Truth
from served.watched import ZOO, Server, Watched, completion, counts, llama, stage


def deep(name):
    return ZOO / f"deep/{name}.gguf"


def check_answers(server, answers, estimated=0, true_findings=()):
    server.stop()
    server.check_requests([counts(answer) for answer in answers], estimated)
    server.check_no_finding(true_findings)


def drafts(model, flags, source, **others):
    """Four requests in turn, then two at once. Two tokens are likely, so drafts often miss."""
    rng = random.Random(1)
    with Server(source, deep(model), flags, **others) as server:
        bodies = [
            completion([rng.choice((100, 101)) for _ in range(20 + i)], 30 + 3 * i, seed=i)
            | {"cache_prompt": False}
            for i in range(6)
        ]
        answers = [server.ask("/completion", body) for body in bodies[:4]]
        answers += server.ask_at_once("/completion", bodies[4:])
        timings = [answer["timings"] for answer in answers]
        drafted = [each.get("draft_n", 0) for each in timings]
        accepted = [each.get("draft_n_accepted", 0) for each in timings]
        stage(sum(drafted) > sum(accepted), "some drafts are refused")
        stage(sum(accepted) > 0, "some drafts are accepted")
        # Random weights draft badly.
        check_answers(server, answers, true_findings=["bad-draft"])
        in_order = sorted(server.requests, key=lambda request: request["prompt_tokens"] or 0)
        for key, own in (("drafted", drafted), ("accepted", accepted)):
            server.equal(f"tokens.{key}", server.total(key), sum(own))
            if len(in_order) == len(own):
                server.equal(f"requests' {key}", [request[key] or 0 for request in in_order], own)
        check_settings(server, Truth(deep(model), server.log(), server.props), server.reports[-1])
        return server.wrong


def past_the_window(source, **others):
    model = deep("gemma4-26b")
    with Server(source, model, ["-c", 4096, "-np", 1], **others) as server:
        answer = server.ask("/completion", completion(token_ids(1200, random.Random(1)), 20))
        cells = re.search(r"\sSWA KV cache, size = (\d+)", server.log())[1]
        stage(int(cells) < 1200, "the prompt is longer than the sliding cache")
        check_answers(server, [answer], true_findings=["long-prompt"])
        truth = Truth(model, server.log(), server.props)
        check_settings(server, truth, server.reports[-1])
        check_bytes_alone(server, truth, server.reports, answer)
        server.equal("the request's context_size", server.requests[-1]["context_size"], 4096)
        return server.wrong


def check_encoded(server, answers):
    """An encoder's answers have only totals, so each text's length is taken from the log."""
    lengths = [int(n) for n in re.findall(r"new prompt, .* task.n_tokens = (\d+)", server.log())]
    total = sum(answer["usage"]["prompt_tokens"] for answer in answers)
    stage(sum(lengths) == total > 0, "the log and the answers agree")
    idle = server.mark() - 1
    server.stop()
    server.check_requests([(0, length, 0) for length in lengths])
    server.equal("open_step_ms when idle", server.reports[idle]["tokens"]["open_step_ms"], 0)
    server.check_no_finding()


def letters(count):
    return " ".join(random.Random(count).choices("abcd", k=count))


def embeds(flags, source, **others):
    with Server(source, deep("embed-bert"), ["--embeddings", *flags], **others) as server:
        inputs = [letters(255), letters(1), [letters(count) for count in (9, 9, 20, 31, 42, 53)]]
        answers = [server.ask("/v1/embeddings", {"input": texts}) for texts in inputs]
        answers += server.ask_at_once("/v1/embeddings", [{"input": letters(n)} for n in (30, 45)])
        time.sleep(0 if flags else 4)  # for a step that seems to go on to be called stalled
        check_encoded(server, answers)
        return server.wrong


def reranks(source, **others):
    with Server(source, deep("rerank-bert"), ["--rerank"], **others) as server:
        body = {"query": letters(5), "documents": [letters(n) for n in (10, 10, 25, 40, 55, 70)]}
        check_encoded(server, [server.ask("/rerank", body)])
        return server.wrong


def encodes_and_decodes(source, **others):
    """The decoder starts from a token of its own, so each new token takes one of its steps."""
    command = [llama("llama-completion"), "-m", deep("t5"), "-t", 1, "-p", "a" * 26, "-n", 20]
    with Watched(source, [*command, "--ignore-eos", "--verbose-prompt", "-lv", 4], **others) as run:
        run.finish()
        prompt = int(re.search(r"number of tokens in prompt = (\d+)", run.log())[1])
        timed = re.findall(r"eval time = .* ms / +(\d+) (?:tokens|runs)", run.log())
        stage(sum(map(int, timed)) == prompt + 20, "the engine counts the prompt and 20 steps")
        run.check_requests([(0, prompt, 20)])
        run.check_no_finding()
        return run.wrong


def sees(name, side, source, **others):
    """An image, then a question about it that finds it in the cache."""
    model = deep(name)
    with Server(source, model, ["--mmproj", model.with_suffix(".mmproj")], **others) as server:
        image = {"type": "image_url", "image_url": {"url": bitmap(side)}}
        messages = [{"role": "user", "content": [image, {"type": "text", "text": "What is it?"}]}]
        options = completion(None, 12)
        del options["prompt"]
        answers = [server.ask("/v1/chat/completions", options | {"messages": messages})]
        messages += [answers[0]["choices"][0]["message"], {"role": "user", "content": "Why?"}]
        answers += [server.ask("/v1/chat/completions", options | {"messages": messages})]
        stage(counts(answers[1])[0] > 100, "the follow-up finds the image in the cache")
        # Where positions are fewer than tokens, the cached ones go by what the slot held last.
        slow_image = ["slow-encoding", "slow-front", "long-prompt"]
        check_answers(server, answers, int("qwen" in name), true_findings=slow_image)
        held = [request["context_tokens"] for request in server.requests]
        server.equal("context_tokens", held, [sum(counts(answer)) for answer in answers])
        return server.wrong


def wakes(name, source, **others):
    """The server warms up at each load."""
    rng = random.Random(1)
    with Server(source, deep(name), ["--sleep-idle-seconds", 1], **others) as server:
        answers = [server.ask("/completion", completion(token_ids(30, rng), 10))]
        server.wait_for("its sleep", lambda: server.ask("/props")["is_sleeping"])
        # This one has the size of a warm-up.
        answers += [server.ask("/completion", completion(token_ids(2, rng), 1))]
        answers += [server.ask("/completion", completion(token_ids(20, rng), 8))]
        stage(server.log().count("warming up") >= 2, "the server warms up again")
        check_answers(server, answers, true_findings=["reloading"])
        return server.wrong


def one_slot(source, **others):
    rng = random.Random(1)
    with Server(source, ZOO / "raw/llama-dense.gguf", ["-np", 1], **others) as server:
        bodies = [completion(token_ids(20 + i % 13, rng), 1 + i % 4) for i in range(200)]
        check_answers(server, [server.ask("/completion", body) for body in bodies])
        most = max(sum(r["state"] in ("prefill", "decode") for r in x["requests"]) for x in server.reports)
        server.demand(most <= 1, f"{most} requests were running in one slot")
        return server.wrong


def long_prompt(source, **others):
    """Two batches, in pieces of 512 tokens. With one thread, the ops add up to the time."""
    with Server(source, deep("qwen3moe"), interval_ms=250, **others) as server:
        answer = server.ask("/completion", completion(token_ids(2500, random.Random(1)), 2))
        took_ms = answer["timings"]["prompt_ms"]
        stage(took_ms > 1250, "the prompt takes several intervals")
        check_answers(server, [answer], true_findings=["long-prompt"])
        counted = [x["tokens"]["prefill"] for x in server.reports if x["tokens"]["prefill"]]
        server.demand(len(counted) >= 4, f"the prompt's five pieces were counted as {counted}")
        rows = [r for x in server.reports for r in x["requests"] if r["state"] == "prefill"]
        shown = sorted({row["prompt_tokens"] for row in rows})
        server.demand(len(shown) >= 3, f"the request's prompt_tokens grew as {shown}")
        ops_ms = [sum(op["total_us"] or 0 for op in x["ops"]) / 1000 for x in server.reports]
        # An op counts when it ends, so the one that was under way at an interval's start is extra.
        longest_ms = max(op["p99_us"] or 0 for x in server.reports for op in x["ops"]) / 1000
        fullest = max(
            (ms - longest_ms) / 1000 / x["interval_s"] for ms, x in zip(ops_ms, server.reports)
        )
        server.demand(fullest <= 1.05, f"ops fill {fullest:.0%} of an interval")
        share = sum(ops_ms) / (took_ms + answer["timings"]["predicted_ms"])
        server.demand(0.8 <= share <= 1.05, f"ops add up to {share:.0%} of the request's time")
        return server.wrong


NGRAMS = ["--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", 2]
CHECKS = {
    "drafting-head": partial(drafts, "mtp-qwen35-wide", ["--spec-type", "draft-mtp"]),
    "rollbacks": partial(drafts, "qwen35", [*NGRAMS, "--spec-ngram-simple-size-m", 3]),
    "past-the-window": past_the_window,
    "mean-pooling": partial(embeds, []),
    "cls-pooling": partial(embeds, ["--pooling", "cls"]),
    "rerank": reranks,
    "encoder-decoder": encodes_and_decodes,
    "qwen35-image": partial(sees, "image-qwen35", 1400),
    "gemma3-image": partial(sees, "image-gemma3", 448),
    "wake": partial(wakes, "gemma4-26b"),
    "hybrid-wake": partial(wakes, "qwen35-wide"),
    "one-slot": one_slot,
    "long-prompt": long_prompt,
}
