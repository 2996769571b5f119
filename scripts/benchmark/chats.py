"""Users who chat with llama-server, timed by their own clock. They share nothing with ggmltop's --load."""

import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Iterator

from .clients import Clients, Question
from .rig import PATIENCE_S, Command, Failure, Rig, shell

USERS = 3
TURNS = ((5, 2), (2, 4), (3, 3))  # the sizes of questions and answers, in units
SYSTEM_PROMPT = 2  # units
PROMPT_TOKENS = range(40, 128)  # the hybrid has no more
ANSWER_TOKEN = 100  # the only one that is sampled, so a history is known and its text is valid
CONTEXT = 4096


@dataclass(frozen=True)
class Model:
    command: str  # of scripts/lib.sh
    pace: int  # tokens in a unit that make the chats last about a second on two fast cores


MODELS = {
    "135m": Model("model 135m", 5),
    "hybrid": Model("zoo_model qwen35-wide", 8),
    "trained": Model('trained_model "$CHAT_MODEL"', 4),
    "thin": Model("model thin", 20),
}


def server_words(model: str) -> list[str]:
    """What every command line of that model begins with."""
    return ["-m", shell(MODELS[model].command), "-ngl", "0", "--host", "127.0.0.1"]


def question(prompt: list[int], answer: int, patience_s: float = PATIENCE_S) -> Question:
    body = {"prompt": prompt, "logit_bias": [[ANSWER_TOKEN, 100]]}
    return Question(len(prompt), answer, is_text=False, patience_s=patience_s, more=body)


@dataclass(frozen=True)
class Chats:
    """A fixed amount of work. Each user has the same turns, in another order."""

    unit: int

    @staticmethod
    def lasting(model: str, seconds: float) -> "Chats":
        return Chats(round(MODELS[model].pace * seconds))

    @property
    def answer_tokens(self) -> int:
        return USERS * self.unit * sum(answer for _, answer in TURNS)

    def text(self, seed: str, units: int) -> list[int]:
        return random.Random(seed).choices(PROMPT_TOKENS, k=units * self.unit)

    def chat(self, clients: Clients, seed: int, user: int, deadline: float) -> bool:
        history = self.text(f"{seed}", SYSTEM_PROMPT)
        for turn, (asked, answered) in enumerate(TURNS[user:] + TURNS[:user]):
            history += self.text(f"{seed} {user} {turn}", asked)
            tokens, left_s = answered * self.unit, deadline - time.monotonic()
            exchange = clients.ask(question(history, tokens, left_s))
            if exchange.outcome == "cancelled":
                return False
            if exchange.last.get("tokens_predicted") != tokens:
                raise Failure(f"llama-server did not give {tokens} tokens: {exchange.outcome}, {exchange.last}")
            history += [ANSWER_TOKEN] * tokens
        return True

    def seconds(self, clients: Clients, seed: int, most_s: float = PATIENCE_S) -> float:
        """Infinite if they were cut off. Another seed gives other text, so that no cache has it."""
        start = time.monotonic()
        with ThreadPoolExecutor(USERS) as pool:
            ended = list(pool.map(lambda user: self.chat(clients, seed, user, start + most_s), range(USERS)))
        return time.monotonic() - start if all(ended) else math.inf


@contextmanager
def warm_server(rig: Rig, command: Command) -> Iterator[Clients]:
    """On a port of its own, whatever the command says."""
    clients = Clients(int(shell("free_port")))
    with rig.running("llama-server", [*command, "--port", str(clients.where)], may_end=True) as server:
        try:
            server.wait_until(clients.get)
            clients.ask(question(list(PROMPT_TOKENS[:8]), 2))
            yield clients
        finally:
            server.child.kill()  # a hopeless one would take long to finish its step
