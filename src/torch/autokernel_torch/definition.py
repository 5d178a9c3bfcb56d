"""Turns a flashinfer-bench definition and its workloads into a Python file like any other."""

import ast
import base64
import json
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .channel import Refusal
from .layout import TYPE_NAMES

MOST_SCORED = 8
MOST_WORKLOADS = 64
STORED_TYPES = {"I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8", "BOOL": "bool"}

INPUTS = """

# The rest was made from the definition's inputs and workloads.
import torch
from workloads import make_input

SHAPES = {scored}


def get_inputs({parameters}):
    size = {size}
    return (
{inputs}
    )
"""

WORKLOADS = '''"""The values that the workloads give. All others are random."""
import base64
import zlib

import torch

GIVEN = {given}


def make_input(size, name, shape, dtype):
    given = next((values for axes, values in GIVEN if axes == size), GIVEN[0][1]).get(name)
    if shape is None:
        return given
    if given is not None:
        data = bytearray(zlib.decompress(base64.b64decode(given[1])))
        return torch.tensor(torch.frombuffer(data, dtype=getattr(torch, given[0])).tolist(), dtype=dtype).view(shape)
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    most = min(torch.iinfo(dtype).max + 1, 1024)
    return torch.randint(-most, most, shape, dtype=dtype)
'''


@dataclass
class Converted:
    files: dict[str, str]
    sizes: list[dict[str, int]]
    # Each tensor's shape, if inputs exist only at those sizes.
    shapes: list[list[str]] | None


def _stored_tensor(blobs: dict[str, str], spec: dict[str, str]) -> tuple[str, str] | None:
    """Integers only: they are indices, with a structure that random ones lack."""
    if spec["path"] not in blobs:
        raise Refusal(f"the workloads need {spec['path']}, which is missing. Fetch the whole set.")
    data = base64.b64decode(blobs[spec["path"]])
    if data.startswith(b"version https://git-lfs"):
        raise Refusal(f"{spec['path']} is only a pointer. Run `git lfs pull` in the set's folder.")
    start = 8 + struct.unpack_from("<Q", data)[0]
    entry = json.loads(data[8:start])[spec["tensor_key"]]
    begin, end = entry["data_offsets"]
    packed = zlib.compress(data[start + begin : start + end])
    return STORED_TYPES[entry["dtype"]], base64.b64encode(packed).decode()


def _whole(value: Any, dtype: str) -> int:
    return bool(value) if dtype == "bool" else int(value)


def _in_call_order(definition: Any) -> dict[str, Any]:
    """The keys' order is the arguments', but a tool may have sorted them."""
    inputs = definition["inputs"]
    for statement in ast.parse(definition["reference"], "reference.py").body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "run":
            names = [parameter.arg for parameter in statement.args.args]
            if set(names) == set(inputs):
                return {name: inputs[name] for name in names}
    return inputs


def _given(definition: Any, workload: Any, blobs: dict[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, declared in definition["inputs"].items():
        spec = workload["inputs"].get(name, {"type": "random"})
        is_float = "float" in declared["dtype"]
        if spec["type"] == "scalar":
            values[name] = (
                float(spec["value"]) if is_float else _whole(spec["value"], declared["dtype"])
            )
        elif spec["type"] == "safetensors" and not is_float:
            values[name] = _stored_tensor(blobs, spec)
        elif spec["type"] not in ("random", "safetensors") or declared["shape"] is None:
            raise Refusal(
                f'a workload gives `{name}` as "{spec["type"]}". Give a scalar its value, and a '
                'tensor "random" or "safetensors".'
            )
    return values


def _shape(definition: Any, names: list[Any]) -> list[str]:
    def length(name: Any) -> str:
        axis = definition["axes"][name]
        if axis["type"] not in ("const", "var"):
            raise Refusal(f'the axis `{name}` is "{axis["type"]}". Make it "const" or "var".')
        return str(int(axis["value"])) if axis["type"] == "const" else name

    return [length(name) for name in names]


def _spread(items: list[Any], most: int) -> list[Any]:
    count = min(len(items), most)
    return [items[i * (len(items) - 1) // max(count - 1, 1)] for i in range(count)]


def _convert(definition: Any, workloads: list[Any], blobs: dict[str, str]) -> Converted:
    definition["inputs"] = _in_call_order(definition)
    axes = [name for name, axis in definition["axes"].items() if axis["type"] == "var"]
    tensors = {**definition["inputs"], **definition["outputs"]}
    for name in axes:
        if not name.isidentifier():
            raise Refusal(f"the axis `{name}` cannot be a name in CUDA. Rename it.")
    for name, declared in tensors.items():
        if declared["dtype"] not in TYPE_NAMES:
            raise Refusal(
                f"`{name}` is {declared['dtype']}, which kernels cannot take. Use one of: "
                f"{', '.join(TYPE_NAMES)}."
            )
    by_size = {tuple(int(each["axes"][name]) for name in axes): each for each in workloads}
    keys = _spread(sorted(by_size, key=math.prod), MOST_WORKLOADS)
    sizes = [dict(zip(axes, key)) for key in keys]
    given = [(size, _given(definition, by_size[key], blobs)) for size, key in zip(sizes, keys)]
    for name, value in given[0][1].items():
        if isinstance(value, int) and any(values[name] != value for _, values in given):
            raise Refusal(
                f"the integer `{name}` differs between workloads, and a kernel is built for one "
                "value. Keep the workloads that share one."
            )
    calls = []
    for name, declared in definition["inputs"].items():
        shape = declared["shape"]
        lengths = "None" if shape is None else f"[{', '.join(_shape(definition, shape))}]"
        calls.append(f"        make_input(size, {name!r}, {lengths}, torch.{declared['dtype']}),")
    source = definition["reference"].rstrip() + INPUTS.format(
        scored=_spread(sizes, MOST_SCORED),
        parameters=", ".join(f"{name}={value}" for name, value in sizes[-1].items()),
        size="{" + ", ".join(f"{name!r}: {name}" for name in axes) + "}",
        inputs="\n".join(calls),
    )
    is_stored = any(isinstance(value, tuple) for _, values in given for value in values.values())
    shapes = [
        _shape(definition, t["shape"])
        for t in definition["inputs"].values()
        if t["shape"] is not None
    ]
    shapes += [_shape(definition, t["shape"] or []) for t in definition["outputs"].values()]
    return Converted(
        {"reference.py": source, "workloads.py": WORKLOADS.format(given=given)},
        sizes,
        shapes if is_stored or definition.get("constraints") else None,
    )


def _workloads(text: str) -> Iterator[Any]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            trace = json.loads(line) if line.strip() else None
        except json.JSONDecodeError as error:
            raise Refusal(
                f"line {number} of the workloads is no JSON: {error.msg}. Mend it."
            ) from None
        if trace is not None:
            yield trace.get("workload", trace)


def convert(source: str, files: dict[str, str]) -> Converted:
    """`files` has definition.json, workloads.jsonl and, in base64, the files that those name."""
    try:
        workloads = list(_workloads(files["workloads.jsonl"]))
        if not workloads:
            raise Refusal(f"{source} has no workloads, which give the sizes. Add one.")
        return _convert(json.loads(files["definition.json"]), workloads, files)
    except (KeyError, TypeError, ValueError, AttributeError, struct.error) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Refusal(
            f"{source} or its workloads do not follow flashinfer-bench's schema: {problem}."
        ) from None
