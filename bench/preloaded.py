"""Starts Python programs from a process that has imported PyTorch, which takes longer than a drill.

    preloaded.py serve SOCKET [MODULE...]
    preloaded.py SOCKET (SCRIPT | -m MODULE | -c CODE) ARGUMENT...

The second stands in for the program: it passes signals on, and ends as the program does.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys

MODULES = (
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.run",
    "torch.distributed.tensor.parallel",
)


def stand_in(address: str, arguments: list[str]) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        request = json.dumps([arguments, dict(os.environ), os.getcwd()])
        socket.send_fds(server, [request.encode()], [0, 1, 2])
        pid = int(server.recv(32))

        def pass_on(number: int, frame: object) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, pass_on)
        code = int(server.recv(32))
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def serve(address: str, more_modules: list[str]) -> list[str]:
    """Returns only in a new process, with the arguments of its program."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen(128)
    print("listening", flush=True)
    gc.disable()
    for module in (*MODULES, *more_modules):
        importlib.import_module(module)
    # Otherwise each program's collector would walk all these objects, and so copy their pages.
    gc.freeze()
    gc.enable()
    running: dict[int, tuple[socket.socket, int]] = {}
    while True:
        clients = [client for client, _ in running.values()]
        watched: list[socket.socket | int] = [listener, *running, *clients]
        ready = select.select(watched, [], [])[0]
        for ending, (client, pid) in list(running.items()):
            if ending not in ready and client not in ready:
                continue
            # A stand-in sends nothing more, so it has been killed.
            os.kill(pid, signal.SIGKILL)
            with client, contextlib.suppress(OSError):
                client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os.close(ending)
            del running[ending]
        if listener not in ready:
            continue
        client = listener.accept()[0]
        request, streams, _, _ = socket.recv_fds(client, 2**20, 3)
        if (pid := os.fork()) == 0:
            for inherited in (listener, client, *clients):
                inherited.close()
            return become(request, streams)
        for stream in streams:
            os.close(stream)
        running[os.pidfd_open(pid)] = client, pid
        with contextlib.suppress(OSError):
            client.send(b"%d" % pid)


def become(request: bytes, streams: list[int]) -> list[str]:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    arguments, variables, directory = json.loads(request)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(directory)
    sys.path[1:1] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules["torch"].seed()
    return list(arguments)


if __name__ == "__main__":
    if sys.argv[1] != "serve":
        stand_in(sys.argv[1], sys.argv[2:])
    sys.argv = serve(sys.argv[2], sys.argv[3:])
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__")
    elif sys.argv[0] == "-c":
        sys.path[0] = ""
        exec(sys.argv.pop(1), {"__name__": "__main__"})
    else:
        sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
