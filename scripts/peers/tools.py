"""What needs no PyTorch: failing, building, and reading a target."""

from __future__ import annotations

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[2]


def fail(message: str) -> NoReturn:
    print(f"{Path(sys.argv[0]).stem}: {message}", file=sys.stderr)
    sys.exit(2)


def run_tool(*command: str | Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        fail(f"cannot run {command[0]}: {error.strerror}. Build or install it first.")
    if done.returncode != 0:
        fail(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def import_export(folder: Path) -> tuple[Any, dict[str, Any]]:
    """The export's package and its card. Builds the library if that has not been done."""
    card = json.loads((folder / "card.json").read_text(encoding="utf-8-sig"))
    if not (folder / "build" / f"lib{card['name']}.so").exists():
        run_tool("cmake", "-S", folder, "-B", folder / "build")
        run_tool("cmake", "--build", folder / "build", "--parallel")
    sys.path.insert(0, str(folder.resolve()))
    return importlib.import_module(card["name"]), card


def build_probes(folder: Path, capability: int) -> Path:
    headers = folder / "autokernel"
    headers.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "harness/oracle/cuda/tensor_rate.cuh", headers)
    shutil.copy(ROOT / "include/autokernel/core/judge_layout.hpp", headers)
    architecture = f"{capability}a" if capability == 90 else str(capability)
    library = folder / "libprobes.so"
    run_tool(
        *("nvcc", "-std=c++20", "-shared", "-Xcompiler=-fPIC", "-I", folder, "-o", library),
        f"-gencode=arch=compute_{architecture},code=sm_{architecture}",
        Path(__file__).with_name("probes.cu"),
    )
    return library


def read_sizes(target: str, names: list[str]) -> list[dict[str, Any]]:
    """The target's timed sizes, or only those named, each with "is_scored" and every field."""
    text = (ROOT / "harness/targets" / target / "target.json").read_text()
    description = json.loads(re.sub(r"^\s*//.*", "", text, flags=re.MULTILINE))
    sizes = [
        {"is_scored": kind == "scored", **description["size_fields"], **size}
        for kind, listed in description["gpu"].items()
        for size in listed
    ]
    known = [size["name"] for size in sizes]
    if unknown := [name for name in names if name not in known]:
        fail(f"there is no size {unknown[0]}. The sizes are {', '.join(known)}.")
    return [size for size in sizes if not names or size["name"] in names]
