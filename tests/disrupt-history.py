"""Kills a history's writer, fills its disk and moves its clock, while clients keep a server busy.

    disrupt-history.py GGMLTOP PID PORT FOLDER SEED WRITERS

FOLDER is on a small file system of its own. The history is then held against the clients' own log.
No step waits for a length of time: each goes by the reports that the writer prints.
"""

import contextlib
import errno
import glob
import http.client
import itertools
import json
import os
import random
import select
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, namedtuple

GGMLTOP, PID, PORT, FOLDER, SEED, WRITERS = sys.argv[1:]
FILLER = os.path.join(os.path.dirname(FOLDER), "filler")
CLIENTS, PATIENCE, INTERVAL = 3, 60, 0.1
# A request's row is done once its answer is known to be whole, and this is how long that may take.
SETTLING = 0.2
HOUR, YEAR = 3600, 365 * 86400
OFFSETS = [0, HOUR, -HOUR, 13 * HOUR, -5 * HOUR, YEAR, -YEAR, 20 * YEAR, -30 * YEAR]

Request = namedtuple("Request", "key began ended")
chance = random.Random(int(SEED))
numbers = itertools.count()
log = []
is_over = threading.Event()


def ask(seed):
    """No two requests have the same token counts. Half of them reuse a connection."""
    own = random.Random(seed)
    connection = http.client.HTTPConnection("127.0.0.1", int(PORT), timeout=PATIENCE)
    while not is_over.wait(own.random() * 0.03):
        more, prompt = divmod(next(numbers), 100)
        body = {"prompt": [own.randrange(300, 1000) for _ in range(prompt + 3)], "n_predict": more + 2}
        body |= {"ignore_eos": True, "cache_prompt": False, "temperature": 0, "grammar": "root ::= [a-z]+"}
        began = time.monotonic()
        connection.request("POST", "/completion", json.dumps(body))
        timings = json.load(connection.getresponse())["timings"]
        # The first token comes from the prompt's step.
        log.append(Request((timings["prompt_n"], timings["predicted_n"] - 1), began, time.monotonic()))
        if own.random() < 0.5:
            connection.close()


def known_over_by(moment):
    """A server that is short of a core may free a slot long after its answer, but does before the next."""
    return max((each.began for each in log if each.ended < moment), default=0)


def count_done(reports):
    """Those that are under way at a writer's start are seen in part, and have no counts to go by."""
    rows = [row for report in reports for row in report["requests"] or [] if row["state"] == "done"]
    rows = [row for row in rows if not row["estimated"] and not (row["id"] <= CLIENTS and row["cached_tokens"])]
    return Counter((row["prompt_tokens"], row["decode_tokens"]) for row in rows)


def move_clock():
    now = open("clock").read() if os.path.exists("clock") else ""
    with open("clock.new", "w") as file:
        file.write(chance.choice([each for each in map("{:+d}".format, OFFSETS) if each != now]))
    os.replace("clock.new", "clock")


def fill_disk():
    with open(FILLER, "ab", buffering=0) as file:
        for size in 1 << 16, 512:
            try:
                while file.write(bytes(size)):
                    pass
            except OSError as error:
                assert error.errno == errno.ENOSPC, error


def free_disk():
    os.unlink(FILLER)


class Writer:
    """It must have kept the requests that began after `since`, and ended before `until`."""

    def __init__(self, stack):
        (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        faked = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": "clock", "FAKETIME_NO_CACHE": "1"}
        faked |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0", "NO_FAKE_STAT": "1"}
        self.process = subprocess.Popen(
            [GGMLTOP, "--history", FOLDER, "-p", PID, "-s", f"{INTERVAL}s", "-J", "--panel", "requests"],
            env=os.environ | faked, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0,
        )
        stack.callback(self.process.kill)
        self.rest, self.is_failing, self.reports = b"", False, []
        self.empty_at = self.until = self.next_until = 0
        self.wait_for(lambda: count_done(self.reports))
        self.since = time.monotonic()

    def read(self):
        """A report is printed after it is saved, and the next is measured after that."""
        looked_at = time.monotonic()
        if not select.select([self.process.stdout], [], [], 0.005)[0]:
            self.empty_at = looked_at
            return True
        more = self.process.stdout.read(1 << 20)
        *lines, self.rest = (self.rest + more).split(b"\n")
        for line in lines:
            if line.startswith(b"{"):
                self.reports.append(json.loads(line))
                self.until, self.next_until = known_over_by(self.next_until - SETTLING), self.empty_at
            else:
                print(line.decode())
                self.is_failing = b"cannot write" in line or (self.is_failing and b"works again" not in line)
        return bool(more)

    def wait_for(self, condition, meanwhile=lambda: None):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.read(), f"the writer has ended with {self.process.wait()}"
            assert time.monotonic() < deadline, "the writer does not get on"
            meanwhile()

    def run(self, meanwhile=lambda: None):
        """Until it owes some requests that have yet to begin."""
        now, count = time.monotonic(), chance.randint(5, 40)
        self.wait_for(lambda: sum(now < each.began and each.ended < self.until for each in log) >= count, meanwhile)

    def end(self, how):
        time.sleep(chance.random() * INTERVAL)
        self.process.send_signal(how)
        while self.read():
            pass
        assert self.process.wait() == (-how if how == signal.SIGKILL else 0)
        assert not self.is_failing


def with_moved_clock(stack):
    writer = Writer(stack)
    for _ in range(2):
        move_clock()
        writer.run()
    return writer


def with_full_disk(stack):
    """It is killed while the disk is full, and the next one starts on that disk."""
    writer = Writer(stack)
    fill_disk()
    move_clock()
    writer.run(fill_disk)
    return writer


def with_no_room_at_all(stack):
    """A writer that ends in good order gives back the room that it had reserved."""
    Writer(stack).end(signal.SIGTERM)
    fill_disk()
    writer = Writer(stack)
    writer.wait_for(lambda: writer.is_failing)
    move_clock()
    writer.run()
    free_disk()
    writer.wait_for(lambda: not writer.is_failing)
    return writer


def undisturbed(stack):
    writer = Writer(stack)
    writer.run()
    return writer


def kill_while_starting():
    with subprocess.Popen([GGMLTOP, "--history", FOLDER, "-p", PID, "-s", "10ms"]) as process:
        time.sleep(chance.random() * 0.1)
        process.kill()


def disrupt(stack):
    ways = [with_moved_clock, with_full_disk, undisturbed, with_no_room_at_all]
    for way in itertools.islice(itertools.cycle(ways), int(WRITERS)):
        move_clock()
        writer = way(stack)
        writer.end(signal.SIGKILL)
        yield writer
        if way is not with_full_disk:
            kill_while_starting()


def judge(writers):
    replay = subprocess.run([GGMLTOP, "--replay", FOLDER, "-J", "--panel", "requests"], capture_output=True)
    assert replay.returncode == 0, replay.stderr
    reports = [json.loads(line) for line in replay.stdout.splitlines()]
    found = count_done(reports)
    owed = [each for each in log if any(w.since < each.began and each.ended < w.until for w in writers)]
    years = {report["time"][:4] for report in reports}
    faults = {
        "twice": [key for key, count in found.items() if count > 1],
        "missing": [each for each in owed if each.key not in found],
        "printed, but not kept": count_done(report for writer in writers for report in writer.reports) - found,
        "never sent": found.keys() - {each.key for each in log},
    }
    print(f"seed {SEED}: {len(log)} sent, {len(owed)} owed, {len(found)} kept, in the years", *sorted(years))
    for report in reports:
        for row in report["requests"] or []:
            if (row["prompt_tokens"], row["decode_tokens"]) in {*faults["twice"], *faults["never sent"]}:
                print(report["time"], report["interval_s"], report["lost"], row)
    assert len({each.key for each in log}) == len(log)
    assert len(years) > 1, "the clock has not moved"
    assert not any(faults.values()), faults


clients = [threading.Thread(target=ask, args=(chance.random(),), daemon=True) for _ in range(CLIENTS)]
for client in clients:
    client.start()
with contextlib.ExitStack() as cleanup:
    killed = list(disrupt(cleanup))
assert all(client.is_alive() for client in clients)
is_over.set()
for client in clients:
    client.join()
judge(killed)
