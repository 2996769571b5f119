"""Each kind of server that has clients, under each of ggmltop's instruments."""

import json
import shutil
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from .clients import MODEL, Clients, Question
from .rig import ROOT, Command, Launcher, Monitor, Process, Report, output_of, shell

FRONTS = ("server", "unix", "router", "ollama-0.33", "ollama-0.24")
SOURCES = ("bpf", "preload", "inject")
NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups".split()


@dataclass(frozen=True)
class Setup:
    front: str = "server"
    source: str = "bpf"
    is_root: bool = True
    model: str = "model thin"  # a command of scripts/lib.sh
    slots: int = 0  # by default two, and ollama's one
    flags: str = ""  # llama-server's
    interval_ms: int = 200
    may_end: bool = False
    variables: tuple[str, ...] = ()  # of the environment: ggmltop adds its hook to an LD_PRELOAD
    ssh: str = ""  # a login on this machine, through which ggmltop watches

    def __str__(self) -> str:
        return f"{self.front}, {self.source}{', unprivileged' * (not self.is_root)}{', over ssh' * bool(self.ssh)}"


@dataclass(frozen=True)
class Served:
    setup: Setup
    clients: Clients
    monitor: Monitor
    front: Process  # its log is the server's

    def settle(self) -> list[Report]:
        """The reports, once they cover all that has happened, or after 10 s if a request does not end."""
        count, deadline = len(self.monitor.lines()), time.monotonic() + 10
        while time.monotonic() < deadline and self.monitor.process.child.poll() is None:
            time.sleep(0.1)
            new = self.monitor.lines()[count + 1 :]
            if new and all(row["state"] == "done" for row in json.loads(new[-1])["requests"]):
                break
        return self.monitor.reports()


def copy_for_all(rig: Launcher, folder: Path, model: Path) -> tuple[Path, Path, Path]:
    """ggmltop, llama-server and the model, since other users cannot reach the cache."""
    folder.chmod(0o1777)
    shell(f'cp -a "{rig.llama_bench.parents[2]}" "{folder}/llama" && debian_set_loader "{folder}/llama"{{,}}')
    ggmltop, copy = (Path(shutil.copy(file, folder)) for file in (rig.ggmltop, model))
    return ggmltop, folder / "llama/usr/bin/llama-server", copy


def llama_command(setup: Setup, server: Path, model: Path, folder: Path, where: int | Path) -> Command:
    slots = setup.slots or 2
    options = f"-ngl 0 -t 1 -np {slots} -c {4096 * slots} {setup.flags}".split()
    options += ["--host", "127.0.0.1", "--port", str(where)] if isinstance(where, int) else ["--host", str(where)]
    if setup.front != "router":
        return [server, "-m", model, *options]
    (folder / "models").mkdir()
    (folder / f"models/{MODEL}.gguf").symlink_to(model)
    return [server, "--models-dir", folder / "models", "--offline", *options]


def ollama_command(setup: Setup, server: Path, folder: Path, where: int | Path) -> Command:
    program = str(ROOT / "tests/standin/ollama")
    if setup.front == "ollama-0.24":
        program = shell("conda_env ollama 'ollama=0.24.0=cpu*'") + "/bin/ollama"
    settings = {"HOST": f"127.0.0.1:{where}", "MODELS": folder / "store", "NUM_PARALLEL": setup.slots or 1, "NO_CLOUD": 1}
    return [*(f"OLLAMA_{name}={value}" for name, value in settings.items()), f"LLAMA_SERVER={server}", program]


@contextmanager
def serving(rig: Launcher, setup: Setup, warm_up: Question = Question(5, 8)) -> Iterator[Served]:
    """A server, and a monitor that has seen it answer."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ggmltop-served.", dir="/tmp")))
        ggmltop, server, model = rig.ggmltop, rig.llama_bench.with_name("llama-server"), Path(shell(setup.model))
        if not setup.is_root:
            ggmltop, server, model = copy_for_all(rig, folder, model)
        where: int | Path = folder / "server.sock" if setup.front == "unix" else int(shell("free_port"))
        clients = stack.enter_context(closing(Clients(where, setup.front.startswith("ollama"))))
        user = [*([] if setup.is_root else NOBODY), "env", *setup.variables]
        env: Command = ["env", "-C", folder, f"HOME={folder}", f"LLAMA_CACHE={folder}/cache"]
        if clients.is_ollama:
            ollama: Command = [*env, *ollama_command(setup, server, folder, where)]
            command: Command = [*ollama, "serve"]
        else:
            command = [*env, *llama_command(setup, server, model, folder, where)]

        file = folder / "reports"
        watch: Command = [*user, ggmltop, "-J", "-o", file, "--source", setup.source, "-s", str(setup.interval_ms)]
        watch = [*watch, "--ssh", setup.ssh] if setup.ssh else watch
        if setup.source == "preload":
            front = process = stack.enter_context(rig.running("ggmltop", [*watch, "--", *command], setup.may_end))
        else:
            front = stack.enter_context(rig.running(setup.front, [*user, *command], setup.may_end))
            front.wait_until(clients.get)
            process = stack.enter_context(rig.running("ggmltop", [*watch, "-p", str(front.pid)], setup.may_end))
        front.wait_until(clients.get)
        if clients.is_ollama:
            (folder / "Modelfile").write_text(f"FROM {model}\n")
            output_of([*ollama, "create", MODEL])

        served = Served(setup, clients, Monitor(process, file), front)
        process.wait_until(lambda: clients.ask(warm_up) and any(report["requests"] for report in served.settle()))
        yield served
