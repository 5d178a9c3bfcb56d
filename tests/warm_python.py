"""warm_python.py PROGRAM MODULE...: spares a test that starts many Pythons the same slow imports.

While standard output is read, PROGRAM stands in for `python FILE` and `python -m MODULE`. Each use
forks this process, takes the caller's folder, variables and open files, and ends with the caller.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import socket
import sys
import threading
from pathlib import Path

CALLER = """#!{python} -IS
import json, os, socket, sys
files = [n for n in range(5) if os.path.exists(f"/proc/self/fd/{{n}}")]
link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
link.connect(__file__ + ".socket")
socket.send_fds(link, [json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]).encode()], files)
sys.exit((link.recv(1) or [1])[0])
"""


def run(words):
    if words[0] == "-m":
        sys.argv, sys.path[0] = words[1:], os.getcwd()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = words, os.path.dirname(words[0])
        runpy.run_path(words[0], run_name="__main__")


def stand_in(link):
    """Returns the exit code. After an exception the caller gets none, and fails."""
    request, files, *_ = socket.recv_fds(link, 1 << 20, 5)
    words, folder, variables = json.loads(request)
    for number, file in enumerate(files):
        os.dup2(file, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[1:1] = map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(":")))
    threading.Thread(target=lambda: (link.recv(1), os._exit(1)), daemon=True).start()
    try:
        run(words)
    except SystemExit as end:
        return int(bool(end.code))
    return 0


def main(program, *modules):
    # These two take the numbers 3 and 4, which a caller's files may need.
    listener, _ = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), socket.socket()
    listener.bind(program + ".socket")
    listener.listen()
    Path(program).write_text(CALLER.format(python=os.path.realpath(sys.executable)))
    Path(program).chmod(0o700)
    sys.executable = program
    print("ready", flush=True)

    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # As channel.py does before the import.
    sys.dont_write_bytecode = False
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()

    # A pipe's writing end counts as readable once its reader has gone.
    while sys.stdout not in select.select([sys.stdout, listener], [], [])[0]:
        with listener.accept()[0] as link:
            if os.fork() == 0:
                code = stand_in(link)
                sys.stdout.flush()
                link.send(bytes([code]))
                os._exit(0)
    with contextlib.suppress(ChildProcessError):
        while os.wait():
            pass
    os._exit(0)


main(*sys.argv[1:])
