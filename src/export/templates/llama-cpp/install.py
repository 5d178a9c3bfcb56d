"""Installs these kernels into a llama.cpp checkout: adds the hook, builds, checks and times each
product on your card, and builds again to take those that are faster."""

from __future__ import annotations

import argparse
import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import timings
from checkout import INTERRUPTS, Checkout, Refusal, Served

EXPORT = Path(__file__).resolve().parent
QUIET_THE_CARD = (
    "Stop what nvidia-smi lists, such as llama-server, a game or a browser, and run this again. If "
    "another card of the kind is idle, name it in CUDA_VISIBLE_DEVICES."
)
MOST_ROWS, MOST_COLUMNS, COLUMN_STEP = 524288, 65536, 256

Matrix = tuple[int, int, int]  # ggml's id of its type, its rows and its columns.


class NoGain(Refusal):
    """Everything ran, and the kernels are wrong or no faster."""


class WrongResult(NoGain):
    pass


def folder(text: str) -> Path:
    """A shell leaves the tilde in --build=~/b."""
    return Path(os.path.expanduser(text))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=folder, help="llama.cpp's top folder")
    parser.add_argument("--build", type=folder, metavar="DIR", help="default: CHECKOUT/build")
    parser.add_argument(
        "--matrix",
        action="append",
        default=[],
        metavar="TYPE:ROWSxCOLUMNS",
        help="time this too, such as q4_k:5120x5120; may be repeated",
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--no-build", action="store_true", help="only add the files and the hook")
    only.add_argument("--remove", action="store_true", help="take them out again")
    return parser.parse_args()


def parse_matrix(text: str, type_ids: dict[str, int]) -> Matrix:
    found = re.fullmatch(r"(\w+):(\d{1,9})x(\d{1,9})", text.strip().lower())
    if found and found[1] in type_ids:
        rows, columns = int(found[2]), int(found[3])
        if 0 < rows <= MOST_ROWS and 0 < columns <= MOST_COLUMNS and columns % COLUMN_STEP == 0:
            return type_ids[found[1]], rows, columns
    raise Refusal(
        f"--matrix {text!r} is not TYPE:ROWSxCOLUMNS with a type of {' or '.join(type_ids)}, up to "
        f"{MOST_ROWS} rows, and a multiple of {COLUMN_STEP} columns up to {MOST_COLUMNS}."
    )


def run(*words: object, output: int | None = None) -> str:
    command = [str(word) for word in words]
    print("+", shlex.join(command), flush=True)
    result = subprocess.run(command, stdout=output, text=True, check=False)
    if result.returncode != 0:
        raise Refusal(f"{command[0]} failed with status {result.returncode}: see above.")
    return result.stdout


def require_build_of(checkout: Checkout, build: Path) -> None:
    """A folder that is not configured yet will be."""
    if not shutil.which("cmake"):
        raise Refusal("There is no cmake on the PATH. Install CMake 3.22 or later.")
    cache = build / "CMakeCache.txt"
    if not cache.exists():
        return
    entries = dict(re.findall(r"^(\w+):\w+=(.*)$", os.fsdecode(cache.read_bytes()), re.MULTILINE))
    if Path(entries.get("CMAKE_HOME_DIRECTORY", "")).resolve() != checkout.root.resolve():
        raise Refusal(f"{build} is a build of another folder. Name this one's with --build.")
    if entries.get("GGML_CUDA", "").upper() not in ("ON", "1", "TRUE", "YES", "Y"):
        raise Refusal(f"{build} is a build without CUDA. Name a new folder with --build.")


def require_gain(found: list[timings.Timing]) -> None:
    if not found:
        raise Refusal("The kernels took no call on this machine's cards: see the messages above.")
    verdicts = {timing.verdict for timing in found}
    if "WRONG" in verdicts:
        raise WrongResult(
            "A result differs from llama.cpp's own, so no kernel can be trusted here."
        )
    if busy := timings.busy_cards(found):
        raise Refusal(f"{' and '.join(busy)}: too busy to time the kernels. {QUIET_THE_CARD}")
    if "noisy" in verdicts:
        print(f"\nWhere the times were noisy, llama.cpp keeps the call. {QUIET_THE_CARD}")
    if "taken" not in verdicts:
        raise NoGain("No kernel was clearly faster. `autokernel run` fits the kernels to a card.")


def build_and_time(
    checkout: Checkout, build: Path, matrices: list[Matrix], type_ids: dict[str, int]
) -> list[timings.Timing]:
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    run("cmake", "-S", checkout.root, "-B", build, "-DGGML_CUDA=ON")
    make = ["cmake", "--build", build, "--config", "Release"]
    run(*make, "--target", "autokernel-time")
    numbers = [number for matrix in matrices for number in matrix]
    lines = run(build / "bin/autokernel-time", *numbers, output=subprocess.PIPE).splitlines()
    found = [timings.parse_line(line) for line in lines]
    print(timings.table(found, {number: name for name, number in type_ids.items()}), flush=True)
    require_gain(found)
    checkout.set_timings([timing.as_cpp() for timing in found])
    run(*make)
    return found


def install(arguments: argparse.Namespace) -> None:
    checkout = Checkout(arguments.checkout)
    build = (arguments.build or arguments.checkout / "build").absolute()
    rebuild = shlex.join(["cmake", "--build", str(build)])
    if arguments.remove:
        checkout.remove()
        print(f"The checkout is free of autokernel. Its programs will be after: {rebuild}")
        return
    served = checkout.served().plus(Served.by(EXPORT)).plus(Served({}, arguments.matrix))
    matrices = list(dict.fromkeys(parse_matrix(text, served.types) for text in served.matrices))
    if arguments.no_build:
        checkout.install(EXPORT, served)
        print("Added the hook. It takes no calls until install.py has run without --no-build.")
        return
    require_build_of(checkout, build)
    is_building = False
    try:
        with checkout.restored_on_failure():
            checkout.install(EXPORT, served)
            is_building = True
            found = build_and_time(checkout, build, matrices, served.types)
    except BaseException as error:
        # The fault may be in an earlier install's kernels.
        if isinstance(error, WrongResult):
            checkout.remove()
        if is_building:
            state = "has the earlier install" if checkout.folder.exists() else "is without the hook"
            print(f"\nThe checkout {state} again. For its programs, run: {rebuild}", flush=True)
        raise
    print(
        f"\nInstalled. The programs in {build / 'bin'} take {sum(t.is_won for t in found)} of "
        f"these {len(found)} forms. Restart any that are running."
    )


def main() -> int:
    # A closed terminal or a kill is cleaned up after, like Ctrl-C.
    for number in INTERRUPTS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # A path may be any bytes.
    try:
        install(parse_arguments())
    except (Refusal, OSError) as error:
        print(f"install.py: {error}", file=sys.stderr)
        return 1 if isinstance(error, NoGain) else 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
