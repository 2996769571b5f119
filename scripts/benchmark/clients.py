"""Clients of a server, each with its own clock."""

import base64
import http.client
import json
import random
import select
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .rig import PATIENCE_S, Failure, Report

MODEL = "staged"  # its name in a router or ollama
TEXT_START = 4  # tokens that a random model puts before a text: <s>, and a space in three bytes
SMALL_BUFFER = 16384
REUSE_S = 3  # llama-server closes a connection that has been idle for 5 s


@dataclass(frozen=True)
class Question:
    tokens: int  # of its prompt
    answer: int
    address: str = "127.0.0.2"
    is_text: bool = True
    streams: bool = True
    reuses: bool = False
    patience_s: float = PATIENCE_S  # then its client hangs up
    more: Report = field(default_factory=dict)  # for the body, or for ollama's options
    path: str = ""  # with another than that for completions, `more` is the whole body
    bytes_per_s: float = 0  # of a client that reads slowly

    def prompt(self) -> str | list[int]:
        """In a random model's vocabulary, each of these characters is a token."""
        rng = random.Random(self.tokens)
        if self.is_text:
            return "".join(rng.choices("0123456789+-*/=<>()", k=self.tokens - TEXT_START))
        return rng.choices(range(300, 1000), k=self.tokens)

    def __str__(self) -> str:
        return (
            f"{self.address} {self.tokens}+{self.answer} {'text' if self.is_text else 'ids'} "
            f"{'streamed' if self.streams else 'whole'}"
        )


@dataclass
class Exchange:
    """Times are in ms since 1970, as ggmltop's `arrived` is."""

    question: Question
    was_reused: bool
    sent: float
    first: float | None = None  # of a streamed answer
    ended: float = 0
    outcome: str = "finished"
    last: Report = field(default_factory=dict)  # the answer, or its last piece

    @property
    def total_ms(self) -> float:
        return self.ended - self.sent

    @property
    def ttft_ms(self) -> float | None:
        """A client that does not stream has the server's word for how long the rest took."""
        if self.first:
            return self.first - self.sent
        return self.total_ms - self.own_ms("predicted", "eval") if self.outcome == "finished" else None

    @property
    def prompt_ms(self) -> float:
        return self.own_ms("prompt", "prompt_eval")

    def own_ms(self, llama: str, ollama: str) -> float:
        if "timings" in self.last:
            return float(self.last["timings"][f"{llama}_ms"])
        return float(self.last.get(f"{ollama}_duration", 0) / 1e6)

    @property
    def prompt_tokens(self) -> int:
        """With the cached ones, by the server if it has told."""
        if "usage" in self.last:
            return int(self.last["usage"]["prompt_tokens"])
        if "timings" in self.last:
            return int(self.last["timings"]["cache_n"] + self.last["timings"]["prompt_n"])
        return int(self.last.get("prompt_eval_count", self.question.tokens))


def now_ms() -> float:
    return 1000 * time.time()


def bitmap(side: int) -> str:
    """`side` is a multiple of 4, so that rows need no padding."""
    pixels = random.Random(side).randbytes(3 * side * side)
    head = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, side, side, 1, 24)
    return "data:image/bmp;base64," + base64.b64encode(head + pixels).decode()


def llama_body(question: Question) -> Report:
    """The bias keeps a random model's text valid, so that no token is held back."""
    body = {"model": MODEL, "prompt": question.prompt(), "stream": question.streams, "n_predict": question.answer}
    return body | {"ignore_eos": True, "temperature": 0, "logit_bias": [[400, 100]]} | question.more


def ollama_body(question: Question) -> Report:
    """ollama ends an answer that repeats itself, as a random model's does unless it is sampled."""
    options = {"num_predict": question.answer, "num_thread": 1, "num_ctx": 4096, "seed": 1, "temperature": 1.5}
    body = {"model": MODEL, "prompt": question.prompt(), "stream": question.streams, "raw": True}
    return body | {"options": options | question.more}


class Clients:
    """Of a server on a port of 127.0.0.1 or on a Unix socket. Any number of threads may ask at once."""

    def __init__(self, where: int | Path, is_ollama: bool = False) -> None:
        self.where, self.is_ollama = where, is_ollama
        self.idle: dict[str, list[tuple[float, http.client.HTTPConnection]]] = {}

    def close(self) -> None:
        for _, connection in sum(self.idle.values(), []):
            connection.close()

    def connect(self, address: str, is_slow: bool = False) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = peer = socket.socket(socket.AF_INET if isinstance(self.where, int) else socket.AF_UNIX)
        peer.settimeout(PATIENCE_S)
        if is_slow:  # or the kernel would take the whole answer for it
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_BUFFER)
        if isinstance(self.where, int):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            peer.bind((address, 0))
        peer.connect(("127.0.0.1", self.where) if isinstance(self.where, int) else str(self.where))
        return connection

    def take_idle(self, address: str) -> http.client.HTTPConnection | None:
        with suppress(KeyError, IndexError):
            while True:
                since, connection = self.idle[address].pop()
                if time.monotonic() - since < REUSE_S and not select.select([connection.sock], [], [], 0)[0]:
                    return connection
                connection.close()
        return None

    def release(self, connection: http.client.HTTPConnection, address: str, reuses: bool) -> None:
        if reuses and connection.sock:
            self.idle.setdefault(address, []).append((time.monotonic(), connection))
        else:
            connection.close()

    def get(self, path: str = "", address: str = "127.0.0.1", reuses: bool = False) -> bytes:
        """By default the server's health. Empty unless it is up and agrees."""
        try:
            connection = (self.take_idle(address) if reuses else None) or self.connect(address)
            connection.request("GET", path or ("/api/version" if self.is_ollama else "/health"))
            response = connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException):
            return b""
        self.release(connection, address, reuses)
        return body if response.status == 200 else b""

    def ask(self, question: Question) -> Exchange:
        path, body = ("/api/generate", ollama_body) if self.is_ollama else ("/completion", llama_body)
        data = json.dumps(question.more if question.path else body(question)).encode()
        idle = self.take_idle(question.address) if question.reuses else None
        connection = idle or self.connect(question.address, bool(question.bytes_per_s))
        exchange = Exchange(question, bool(idle), now_ms())
        try:
            connection.request("POST", question.path or path, data, {"Content-Type": "application/json"})
            read_answer(connection, exchange)
        except TimeoutError:
            exchange.outcome = "cancelled"
        except (OSError, http.client.HTTPException):
            exchange.outcome = "lost"
        exchange.ended = now_ms()
        self.release(connection, question.address, question.reuses and exchange.outcome == "finished")
        return exchange


def read_answer(connection: http.client.HTTPConnection, exchange: Exchange) -> None:
    peer, question, data = connection.sock, exchange.question, bytearray()

    def set_timeout() -> None:
        left_s = question.patience_s - (now_ms() - exchange.sent) / 1000
        if left_s <= 0:
            raise TimeoutError
        peer.settimeout(left_s)

    set_timeout()
    with connection.getresponse() as response:
        while piece := response.read1(SMALL_BUFFER):
            data += piece
            if question.streams and not exchange.first and b"{" in piece:  # a comment only keeps it alive
                exchange.first = now_ms()
            if question.bytes_per_s:
                time.sleep(len(piece) / question.bytes_per_s)
            if not response.isclosed():
                set_timeout()
    exchange.last = json.loads(data.strip().rpartition(b"\n")[2].removeprefix(b"data:"))
    if response.status != 200 or "error" in exchange.last:
        raise Failure(f"the server refused {question}: {exchange.last}")
