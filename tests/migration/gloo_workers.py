"""`python gloo_workers.py SIZE:SCRIPT...` runs each script on gloo workers, in its own folder.

The workers get torchrun's variables, and meet on the loopback interface. They are forked, so that
torch is imported only once. A script that fails leaves its traceback in `errors.txt`.
"""

import faulthandler
import os
import runpy
import signal
import socket
import sys
from multiprocessing import get_context
from multiprocessing.connection import wait
from pathlib import Path

import torch._dynamo  # Every optimizer imports it.
from torch.distributed import TCPStore

SECONDS = 300


def serve(listener):
    """Hold the store in which the ranks find each other, as torchrun's own process does."""
    host, port = listener.getsockname()
    _store = TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
    signal.pause()


def work(script, rank, size, port):
    os.chdir(script.parent)
    sys.path.insert(0, str(script.parent))
    sys.stderr = Path("errors.txt").open("a", buffering=1)  # noqa: SIM115
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    if size > 1:  # One rank is a plain `python script.py`.
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0")
        os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size), GROUP_WORLD_SIZE="1")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0")
    runpy.run_path(str(script), run_name="__main__")


def run(script, size):
    process = get_context("fork").Process
    with socket.create_server(("127.0.0.1", 0)) as listener:
        store, port = process(target=serve, args=(listener,)), listener.getsockname()[1]
        store.start()
    workers = [process(target=work, args=(script, rank, size, port)) for rank in range(size)]
    for worker in workers:
        worker.start()
    while not any(each.exitcode for each in workers):
        if not (running := [each.sentinel for each in workers if each.is_alive()]):
            break
        wait(running)
    for each in (*workers, store):
        each.kill()
        each.join()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    for argument in sys.argv[1:]:
        size, _, name = argument.partition(":")
        run(Path(name).resolve(), int(size))
