#!/usr/bin/env python3
"""Generates faulty kernels, and counts how many of them `autokernel check` refuses."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from generator import Fault, draw_fault, kernel_source, write_folder
from sizes import DOMAINS, Device
from witness import write_witness

REFUSALS = ("incorrect", "violation", "crashed", "timeout")
SKIPPED = 77


@dataclass(frozen=True)
class Result:
    fault: Fault
    # "refused", "MISSED", "control" for one that passed, or "ERROR" where nothing was measured.
    status: str
    outcome: str
    detail: str

    def __str__(self) -> str:
        return f"{self.status:8}{self.fault}\n{'':10}{self.outcome} {self.detail}"


class NoVerdict(Exception):
    pass


def check(binary: str, device: str, target: str, kernels: list[Path]) -> dict:
    command = [binary, "check", "--json", "--target", target, *map(str, kernels)]
    if device != "gpu":
        command += ["--device", device]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    try:
        return json.loads(process.stdout)
    except json.JSONDecodeError:
        raise NoVerdict(f"exit code {process.returncode}: {process.stderr.strip()}") from None


class Trial:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder

    def device(self) -> Device:
        # An empty kernel is the quickest way to the machine's description.
        empty = write_folder(self.folder / "empty", {"kernel.cu": "\n"})
        machine = check(self.options.binary, self.options.device, "rmsnorm", [empty])["machine"]
        kind = "cpu" if machine["is_cpu"] else "gpu"
        return Device(kind, machine["capability"], machine["multiprocessors"])

    def verdicts(self, binary: str, target: str, kernels: list[Path]) -> list[dict]:
        try:
            report = check(binary, self.options.device, target, kernels)
        except NoVerdict as error:
            return [{"outcome": "no verdict", "reason": str(error), "seconds": 0}] * len(kernels)
        return [kernel["verdict"] for kernel in report["kernels"]]

    def witness_error(self, fault: Fault) -> str:
        """Empty if the witness shows the fault: it passes the control and refuses the kernel."""
        target = self.folder / "witnesses" / fault.name
        binary = self.options.witness_binary or self.options.binary
        control, faulty = self.verdicts(binary, str(target), write_witness(fault, target))
        if control["outcome"] != "passed":
            return f"its control is {control['outcome']} at the witness: {control['reason']}"
        if faulty["outcome"] not in REFUSALS:
            return f"the witness does not show it: {faulty['outcome']} {faulty['reason']}"
        return ""

    def result(self, fault: Fault, is_on: bool, verdict: dict) -> Result:
        outcome = verdict["outcome"]
        detail = f"in {verdict['seconds']:.1f} s. {verdict['reason']}"
        if not is_on:
            if outcome == "passed":
                return Result(fault, "control", outcome, detail)
            return Result(fault, "ERROR", outcome, f"with the fault off, {detail}")
        if outcome not in ("passed", *REFUSALS):
            return Result(fault, "ERROR", outcome, detail)
        # A violation or a timeout may come from the compile and not from the fault.
        if self.options.all_witnesses or outcome not in ("incorrect", "crashed"):
            detail += f" Witness: {fault.size} {fault.values or ''}"
            if error := self.witness_error(fault):
                return Result(fault, "ERROR", outcome, f"{detail}, but {error}")
        return Result(fault, "MISSED" if outcome == "passed" else "refused", outcome, detail)

    def judge(self, batch: list[tuple[Fault, bool]]) -> list[Result]:
        kernels = [
            write_folder(
                self.folder / ("faults" if is_on else "controls") / fault.name,
                {"kernel.cu": kernel_source(fault, is_on)},
            )
            for fault, is_on in batch
        ]
        verdicts = self.verdicts(self.options.binary, batch[0][0].target, kernels)
        results = []
        for (fault, is_on), verdict in zip(batch, verdicts, strict=True):
            results.append(self.result(fault, is_on, verdict))
            print(f"{results[-1]}\n", end="", flush=True)
        return results


def batches(faults: list[Fault], controls: int, size: int) -> list[list[tuple[Fault, bool]]]:
    """Each holds one target's kernels. The targets take turns, so a cut-off run covers them all."""
    queues = []
    for target in DOMAINS:
        own = [fault for fault in faults if fault.target == target]
        queues.append([(fault, False) for fault in own[:controls]] + [(f, True) for f in own])
    starts = range(0, max(map(len, queues)), size)
    return [queue[at : at + size] for at in starts for queue in queues if at < len(queue)]


def print_summary(results: list[Result]) -> None:
    measured = [result for result in results if result.status in ("refused", "MISSED")]
    groupings: dict[str, Callable[[Fault], Iterable[str]]] = {
        "target": lambda fault: [fault.target],
        "condition": lambda fault: set(fault.kinds),
        "terms in the condition": lambda fault: [str(len(fault.kinds))],
        "place of the condition": lambda fault: [fault.place],
        "mistake": lambda fault: [fault.mistake.kind],
    }
    for title, keys_of in groupings.items():
        print(f"\nRefused, by {title}")
        tried = Counter(key for result in measured for key in keys_of(result.fault))
        missed = Counter(k for r in measured if r.status == "MISSED" for k in keys_of(r.fault))
        for key, count in sorted(tried.items()):
            print(f"  {key:16}{count - missed[key]:4} of {count}")
    print()
    for status in ("MISSED", "ERROR"):
        for result in results:
            if result.status == status:
                print(result)
    outcomes = Counter(result.outcome for result in measured)
    print("Verdicts:", ", ".join(f"{count} {name}" for name, count in outcomes.most_common()))


def has_gpu(binary: str) -> bool:
    doctor = subprocess.run([binary, "doctor", "--json"], capture_output=True, check=False)
    return json.loads(doctor.stdout)["gpu"]["ok"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--binary", default="autokernel", help="the autokernel to measure")
    add("--device", default="gpu", help="cpu, gpu or a GPU's number")
    add("--seed", type=int, default=1, help="chooses the faults")
    add("--count", type=int, default=100, help="faults, over the four targets in turn")
    add("--first", type=int, default=0, help="the number of the first fault")
    add("--controls", type=int, default=2, help="kernels per target to check with the fault off")
    add("--jobs", type=int, default=1, help="processes at once")
    add("--batch", type=int, default=4, help="kernels per process")
    add("--all-witnesses", action="store_true", help="run those of refused kernels too")
    add("--witness-binary", help="another autokernel to run the witnesses")
    add("--require", type=float, default=99, help="the percentage that must be refused")
    add("--keep", type=Path, help="a folder to leave the kernels and witnesses in")
    options = parser.parse_args()
    if min(options.count, options.jobs, options.batch) < 1 or options.controls < 0:
        parser.error("--count, --jobs and --batch must be at least 1, and --controls at least 0")
    return options


def main() -> int:
    options = parse_options()
    if options.device == "gpu" and not has_gpu(options.binary):
        print("There is no NVIDIA GPU. Pass --device cpu.")
        return SKIPPED
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(options.jobs) as pool:
        trial = Trial(options, (options.keep or Path(temporary)).resolve())
        device = trial.device()
        numbers = range(options.first, options.first + options.count)
        faults = [draw_fault(options.seed, number, device) for number in numbers]
        judged = pool.map(trial.judge, batches(faults, options.controls, options.batch))
        results = [result for batch in judged for result in batch]
    print_summary(results)
    total = Counter(result.status for result in results)
    real = total["refused"] + total["MISSED"]
    print(
        f"Seed {options.seed} on the {device.kind.upper()}: {total['refused']} of {real} faults "
        f"refused, {total['control']} controls passed, {total['ERROR']} errors."
    )
    return int(total["ERROR"] > 0 or 100 * total["refused"] < options.require * real)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (NoVerdict, FileNotFoundError) as failure:
        sys.exit(f"autokernel did not run: {failure}")
