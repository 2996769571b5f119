"""chat-users.py PORT USERS CHATS: people who chat with a llama-server, as its own web page would."""

import json
import random
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

WORDS = "red green blue cat dog bird runs sits flies over under near house river hill".split()
port, users, chats = map(int, sys.argv[1:])
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sentence(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def chat(user: int) -> None:
    chance = random.Random(user)
    time.sleep(0.1 * user)
    # With one for all, a new chat would take whichever slot is idle, and the hits go by chance.
    system = f"{user} {sentence(chance, 50)}"
    for _ in range(chats):
        messages = [{"role": "system", "content": system}]
        for _ in range(chance.randint(2, 4)):
            messages.append({"role": "user", "content": sentence(chance, chance.randint(4, 16))})
            body = {
                "messages": messages,
                "max_tokens": chance.randint(8, 32),
                "grammar": "root ::= [a-z]{200}",  # or random weights give broken UTF-8
            }
            url = f"http://127.0.0.1:{port}/v1/chat/completions"
            with opener.open(url, json.dumps(body).encode()) as answer:
                messages.append(json.load(answer)["choices"][0]["message"])
            time.sleep(chance.uniform(0, 0.1))


with ThreadPoolExecutor(users) as pool:
    list(pool.map(chat, range(users)))
