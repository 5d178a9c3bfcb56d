"""Makes a target of the user's file."""

import re
import sys
from pathlib import Path
from typing import Any

import torch

from .channel import Message, Refusal, serve
from .definition import convert
from .reached_code import library_source
from .signature import Budget, Signature
from .survey import CPU, survey
from .target_files import target_files
from .user_code import UserCode


def _own_shapes(code: UserCode) -> list[dict[str, Any]]:
    shapes = code.namespace.get("SHAPES", [])
    is_sound = isinstance(shapes, list | tuple) and all(
        isinstance(shape, dict)
        and all(type(value) is int or name == "weight" for name, value in shape.items())
        for shape in shapes
    )
    if not is_sound:
        raise Refusal(
            'SHAPES must be a list such as [{"tokens": 16, "weight": 3}, {"tokens": 64}].'
        )
    return [{n: v for n, v in shape.items() if n not in code.settings} for shape in shapes]


def _lengths(shape: str) -> dict[str, int]:
    """Of a --shape, which the harness goes on to check."""
    return {name: int(n) for name, n in re.findall(r"(\w+)\s*=\s*(\d{1,9})\s*(?:,|$)", shape)}


def _allowed(signature: Signature, shapes: list[dict[str, int]]) -> list[dict[str, Any]]:
    sizes = [{n: shape.get(n, a["default"]) for n, a in signature.axes.items()} for shape in shapes]
    return [
        size
        for size in sizes
        if all(
            size[n] in range(a["min"], a["max"] + 1, a["multiple_of"])
            for n, a in signature.axes.items()
        )
    ]


def _scored(signature: Signature, shapes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for shape in shapes:
        for name in shape.keys() - signature.axes.keys() - {"weight"}:
            raise Refusal(
                f"SHAPES names `{name}`, which cannot vary. These can: "
                f"{', '.join(signature.axes) or 'none'}. Make it a parameter of get_inputs() that "
                "the shapes follow, or leave it out."
            )
    return [signature.example_size | shape for shape in shapes or [{}]]


def import_target(folder: Path, request: Message) -> dict[str, str]:
    """`folder` is empty. The request is a PythonImport of judge.hpp."""
    source, files, entry = request["source"], request["files"], request["entry"]
    converted = convert(source, files) if "definition.json" in files else None
    if converted:
        files, entry = converted.files, "run"
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    code = UserCode(folder, source, entry, request["settings"], CPU)
    shapes = _own_shapes(code)
    asked = [_lengths(text) for text in request["shapes"]]
    if converted and converted.shapes:
        found = survey(code, converted.sizes, converted.shapes)
    else:
        found = survey(code, shapes + asked)
    found.signature.source_hash = request["source_hash"]
    found.signature.budget = request["budget"] and Budget(**request["budget"])
    shown = {source: code.text} | ({} if converted else files)
    shown.pop("reference.py", None)
    shown |= library_source(found.reached, {source, *(str(folder / name) for name in files)})
    # The hidden and off-grid sizes follow these, so that --shape can cut an example that is too big.
    scored = _allowed(found.signature, asked) or _scored(found.signature, shapes)
    return files | target_files(found, request["name"], scored, shown)


def main() -> None:
    torch.set_num_threads(min(torch.get_num_threads(), 8))
    serve(lambda request: {"files": import_target(Path(sys.argv[-1]), request)})
