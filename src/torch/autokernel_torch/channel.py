"""Answers the harness: one line of JSON each way. It imports no PyTorch, which may be missing."""

import functools
import gc
import importlib
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable, Generator
from typing import Any, TextIO

# As python_process.cpp passes them. Standard output is left to the user's print().
SOCKET_DESCRIPTOR = 3
MEMORY_DESCRIPTOR = 4
NEEDS_A_GPU = ' There is no GPU here: put that line under `if __name__ == "__main__":`.'

Message = dict[str, Any]
# Yields the words for each stage as it begins, and returns the result.
Task = Generator[str, None, Any]


class Refusal(Exception):
    """Something that the user has to mend. Its text names the cause and the fix."""


def explain(error: BaseException) -> str:
    """One sentence, with the line of the user's code that it came from."""
    if isinstance(error, Refusal):
        return str(error)
    said = str(error).strip().split("\n")[0][:300]
    if type(error).__name__ in ("OutOfMemoryError", "MemoryError"):
        return (
            "the inputs are too large: PyTorch ran out of memory for the reference, which it also "
            "computes in float64. Choose smaller sizes with --shape or --set."
        )
    frames = traceback.extract_tb(error.__traceback__)
    said = said or (frames[-1].line if frames else None) or ""  # A bare assert says nothing.
    places = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError):
        said = error.msg
        places.append((error.filename or "", error.lineno))
    own = [place for place in places if os.path.dirname(place[0]) in ("", sys.argv[-1])]
    own = [place for place in own if place[0].endswith(".py")]
    where = f"{os.path.basename(own[-1][0])}, line {own[-1][1]}: " if own else ""
    advice = ""
    if isinstance(error, ModuleNotFoundError):
        advice = f" Install it for {sys.executable}, or add its folder to PYTHONPATH."
    elif isinstance(error, ImportError) and error.name is None and own:
        advice = " The file runs as a script: import by full names, from what is on PYTHONPATH."
    elif own and (type(error).__name__ == "AcceleratorError" or "/torch/cuda/" in places[-1][0]):
        advice = "" if sys.modules["torch"].cuda.is_available() else NEEDS_A_GPU
    return f"{where}{type(error).__name__}: {said.rstrip('.')}.{advice}"


@functools.cache
def _stream() -> TextIO:
    return socket.socket(fileno=SOCKET_DESCRIPTOR).makefile("rw", encoding="utf-8")


def serve(handle: Callable[[Message], Message]) -> None:
    """Returns when the harness hangs up."""
    while line := _stream().readline():
        try:
            answer = handle(json.loads(line))
        except (Exception, SystemExit) as error:
            answer = {"error": explain(error)}
        print(json.dumps(answer), file=_stream(), flush=True)


def interject(message: Message) -> None:
    """Before an answer: tells the harness something, and waits until it has seen to that."""
    print(json.dumps(message), file=_stream(), flush=True)
    if not _stream().readline():
        os._exit(1)


def serve_task(start: Callable[[Message], Task]) -> None:
    """The other side of run_python_task."""
    task: Task | None = None

    def advance(request: Message) -> Message:
        nonlocal task
        task = task or start(request)
        try:
            return {"stage": next(task)}
        except StopIteration as end:
            return {"result": end.value}

    serve(advance)


def main(module: str) -> None:
    """Runs a module of this package as a program."""
    # Threads that spin would slow a busy machine, and the harness's own work, many times over.
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    # Imports make a million objects that stay. Searching them for cycles takes a sixth of a start.
    gc.disable()
    try:
        importlib.import_module("torch")
    except (ImportError, OSError) as error:
        reason = (
            f"{sys.executable} cannot import PyTorch ({error}). Install it there, or name the "
            "Python that has it with --python PATH."
        )
        serve(lambda _: {"error": reason})
        return
    program = importlib.import_module(module)
    gc.freeze()
    gc.enable()
    program.main()
