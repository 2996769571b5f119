"""Trained models on real text and speech. Each must also give a sensible result."""

import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from served.cases import check_answers, check_encoded
from served.sweep import check_bytes_alone, check_operations_alone, check_settings
from served.truth import Truth
from served.watched import Failure, Server, Watched, counts, stage

LIB = Path(__file__).parents[2] / "scripts/lib.sh"


def fetch(*command):
    """What that function of lib.sh prints."""
    done = subprocess.run(
        ["bash", "-c", 'source "$0" && "$@"', LIB, *command], stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise Failure(f"could not do {' '.join(command)}")
    return Path(done.stdout.strip())


def chats(name, source, **others):
    """Two users ask at once, and one goes on. Each answer ends when the model says so."""

    def body(*turns):
        roles = ("user", "assistant", "user")
        messages = [{"role": role, "content": text} for role, text in zip(roles, turns)]
        return {"messages": messages, "temperature": 0, "max_tokens": 200}

    def said(answer, word):
        choice = answer["choices"][0]
        stage(choice["finish_reason"] == "stop", f"the model ends its answer: {choice}")
        stage(word in choice["message"]["content"], f"the answer is {word}: {choice}")
        return choice["message"]["content"]

    model, path = fetch("trained_model", name), "/v1/chat/completions"
    france, italy, germany = (
        f"What is the capital of {c}?" for c in ("France", "Italy", "Germany")
    )
    with Server(source, model, **others) as server:
        answers = server.ask_at_once(path, [body(france), body(italy)])
        paris = said(answers[0], "Paris")
        said(answers[1], "Rome")
        alone_from = server.mark()
        answers += [server.ask(path, body(france, paris, germany))]
        said(answers[2], "Berlin")
        stage(counts(answers[2])[0] > 20, "the second turn finds the first in the cache")
        check_answers(server, answers)
        truth = Truth(model, server.log(), server.props)
        check_settings(server, truth, server.reports[-1])
        check_bytes_alone(server, truth, server.reports[alone_from:], answers[2])
        check_operations_alone(server, truth, server.reports[alone_from:], answers[2])
        return server.wrong


QUESTION = "How many people live in Berlin?"
TEXTS = [
    "Bread rises because yeast turns its sugars into carbon dioxide.",
    "Berlin is well known for its museums and its nightlife.",
    "Berlin has a population of about 3.7 million registered inhabitants.",
    "The cat slept on the windowsill all afternoon, in the sun.",
]


def check_ranking(scores):
    ranking = sorted(range(len(TEXTS)), key=lambda index: -scores[index])
    stage(ranking[:2] == [2, 1], f"the texts about Berlin come first, but they score {scores}")


def embeds(source, **others):
    model = fetch("trained_model", "sentence-transformers/all-MiniLM-L6-v2")
    with Server(source, model, ["--embeddings"], **others) as server:
        answers = server.ask_at_once("/v1/embeddings", [{"input": QUESTION}, {"input": TEXTS}])
        asked, *texts = (row["embedding"] for answer in answers for row in answer["data"])
        check_ranking([sum(x * y for x, y in zip(asked, text)) for text in texts])
        check_encoded(server, answers)
        return server.wrong


def reranks(source, **others):
    model = fetch("trained_model", "cross-encoder/ms-marco-MiniLM-L6-v2")
    with Server(source, model, ["--rerank"], **others) as server:
        answer = server.ask("/rerank", {"query": QUESTION, "documents": TEXTS})
        check_ranking({row["index"]: row["relevance_score"] for row in answer["results"]})
        check_encoded(server, [answer])
        return server.wrong


def transcribes(source, **others):
    """Sound takes three graphs to encode, the prompt one, and each further token one."""
    program, model = fetch("whisper_cli"), fetch("trained_model", "openai/whisper-tiny")
    fetch("need_packages", "espeak-ng")
    with tempfile.NamedTemporaryFile(suffix=".wav") as sound:
        speech = "Hello, how are you today? Thank you very much."
        subprocess.run(
            ["espeak-ng", "-v", "en-us", "-s", "130", "-w", sound.name, speech], check=True
        )
        greedy = ["--beam-size", 1, "--best-of", 1, "--no-fallback"]
        command = [program, "-m", model, "-f", sound.name, "-t", 1, *greedy]
        with Watched(source, command, **others) as run:
            run.finish()
            heard = (run.folder / "out").read_text().lower()
            stage("how are you today" in heard and "thank you" in heard, f"it hears right: {heard}")
            runs = dict(re.findall(r"(\w+) time = .* ms / +(\d+) runs", run.log()))
            stage(runs["encode"] == "1", "the sound is encoded at once")
            run.equal("tokens.graphs", run.total("graphs"), 3 + 1 + int(runs["decode"]))
            for key, own in (("prefill", runs["batchd"]), ("decode", runs["decode"])):
                if any(report["tokens"][key] for report in run.reports):  # or else it is unknown
                    run.equal(f"tokens.{key}", run.total(key), int(own))
            ops = {op["op"] for report in run.reports for op in report["ops"]}
            run.demand({"MUL_MAT", "FLASH_ATTN_EXT"} <= ops, f"the ops are only {ops}")
            run.check_no_finding()
            return run.wrong


CHECKS = {
    "gpt2": partial(chats, "openai-community/gpt2"),
    "smollm2": partial(chats, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "embedder": embeds,
    "reranker": reranks,
    "whisper": transcribes,
}
