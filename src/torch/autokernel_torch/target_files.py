"""Writes what a survey found as the files of an ordinary target."""

import json
import re
from pathlib import Path
from string import Template
from typing import Any

from .families import families_of
from .layout import TYPE_NAMES, all_leaves, dense_strides
from .signature import ANY_VALUES, AS_GIVEN, SAME_SIGN, SHUFFLED, Signature, Size, TensorSpec
from .survey import Survey, elements

# What the harness may multiply a winner's inputs by. Squares must stay within fp32.
SCALES = {"float32": [1e-6, 1e4], "bfloat16": [1e-6, 1e4], "float16": [1e-3, 1e3]}
ROLES = {
    "input": "read",
    "weight": "read; a weight",
    "index": "read",
    "output": "written",
    "in_place": "read, and updated in place",
}
VALUES = {
    ANY_VALUES: "any",
    SAME_SIGN: "any, with the example's signs",
    SHUFFLED: "any in the example's range, in any order",
    AS_GIVEN: "any that get_inputs() could give",
}
LONGEST_SHOWN_SOURCE = 40_000


def _filled(template: str, **values: object) -> str:
    text = (Path(__file__).parent / "templates" / template).read_text(encoding="utf-8")
    return Template(text).substitute(values)


def _axes(signature: Signature) -> dict[str, dict[str, Any]]:
    """A target has at least one size field."""
    return signature.axes or {"fixed": {"default": 1, "min": 1, "max": 1, "multiple_of": 1}}


def _in_c(formula: str, owner: str) -> str:
    return re.sub(r"[A-Za-z]\w*", owner + r"\g<0>", formula).replace("//", "/")


def _is_dense(spec: TensorSpec, signature: Signature) -> bool:
    dense = TensorSpec(spec.name, spec.dtype, spec.role, spec.shape, dense_strides(spec.shape))
    ends = [{name: axis[end] for name, axis in signature.axes.items()} for end in ("min", "max")]
    return all(spec.layout(size) == dense.layout(size) for size in ends)


def _tensor_entry(spec: TensorSpec) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": spec.name, "type": TYPE_NAMES[spec.dtype], "role": spec.role}
    if spec.is_read and spec.role != "index":
        is_free = spec.values == ANY_VALUES and not spec.state
        entry["scales"] = SCALES.get(spec.dtype, []) if is_free else []
    return entry


def _named(sizes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As --shape names them, unless that is too long for a column."""
    named = {}
    for size in sizes:
        fields = {name: value for name, value in size.items() if name != "weight"}
        name = "_".join(f"{name}_{value}" for name, value in fields.items()) or "example"
        if len(name) > 40:
            name = "x".join(map(str, fields.values()))[:40]
        named[name] = {"name": name} | size
    return list(named.values())


def _size_set(signature: Signature, scored: list[dict[str, Any]]) -> dict[str, Any]:
    """Off the grid is about three quarters of the largest size, and not round."""
    sizes = [{name: size[name] for name in signature.axes} for size in scored]
    other = dict(max(sizes, key=lambda size: elements(signature, size)))
    for name, axis in signature.axes.items():
        step = axis["multiple_of"]
        other[name] = max((other[name] * 3 // 4 // step | 1) * step, axis["min"])
    is_new = other not in sizes and not signature.only_sizes
    return {"scored": _named(scored), "off_grid": _named([other] if is_new else [])}


def _hidden_sizes(survey: Survey, largest: Size) -> dict[str, tuple[str, list[str]]]:
    """By id: the name, and C++ that sets `size`."""
    signature = survey.signature
    if signature.only_sizes:
        cases = [
            f"if (pick == {i}) size = {{{', '.join(str(size[n]) for n in signature.axes)}}};"
            for i, size in enumerate([survey.small_size, *signature.only_sizes])
        ]
        pick = f"const long long pick = small ? 0 : random.between(0, {len(cases) - 1});"
        return {"workload": ("one of the workloads", [pick, *cases])}

    def between(name: str, on_cpu: tuple[int, int], on_gpu: tuple[int, int]) -> str:
        axis = signature.axes[name]
        step = axis["multiple_of"]

        def draw(ends: tuple[int, int]) -> str:
            low, high = (min(max(end, axis["min"]), axis["max"]) // step for end in ends)
            return f"random.between({low}, {high})"

        factor = f" * {step}" if step > 1 else ""
        return f"size.{name} = (small ? {draw(on_cpu)} : {draw(on_gpu)}){factor};"

    small = survey.small_size
    short = {
        n: between(n, (small[n] // 2, small[n] + 2), (small[n], 2 * small[n] + 8)) for n in small
    }
    kinds = {"smallest": ("the smallest size", [between(n, (0, 0), (0, 0)) for n in small])}
    if small:
        kinds["all_short"] = ("every axis short", list(short.values()))
    for index, name in enumerate(small):
        long = between(
            name,
            (small[name] + 1, 2 * small[name] + 8),
            (largest[name] // 2, largest[name] * 5 // 4),
        )
        kinds[f"long{index}"] = (f"a long {name}", list((short | {name: long}).values()))
    return kinds


def _target_json(
    survey: Survey, name: str, scored: list[dict[str, Any]], kinds: dict[str, tuple[str, list[str]]]
) -> str:
    signature = survey.signature
    axes = _axes(signature)
    types = dict.fromkeys(TYPE_NAMES[spec.dtype] for spec in signature.tensors)
    target = {
        "format": 1,
        "name": name,
        "summary": f"{signature.entry} of {signature.source}, {', '.join(types)}",
        "parameters": {n: {"default": v, "values": [v]} for n, v in signature.settings.items()},
        "tensors": [_tensor_entry(spec) for spec in signature.tensors],
        "scalars": [
            {
                "name": each["name"],
                "type": "f32",
                "default": each["example"],
                "range": each["range"],
            }
            for each in signature.scalars
        ],
        "size_fields": {name: axis["default"] for name, axis in axes.items()},
        "size_limits": {
            name: {key: axis[key] for key in ("min", "max", "multiple_of")}
            for name, axis in axes.items()
        },
        "gpu": _size_set(signature, scored),
        "cpu": _size_set(signature, [survey.small_size]),
        "families": [
            {"id": id, "name": name} for id, name in families_of(signature.tensors).items()
        ],
        "hidden_sizes": [{"id": id, "name": name} for id, (name, _) in kinds.items()],
    }
    return json.dumps(target, indent=1) + "\n"


def _target_cu(survey: Survey, kinds: dict[str, tuple[str, list[str]]]) -> str:
    signature = survey.signature
    lines = []
    if signature.only_sizes:
        tests = [
            " && ".join(f"size.{n} == {v}" for n, v in s.items()) for s in signature.only_sizes
        ]
        lines.append(
            "if (!((" + ") ||\n        (".join(test or "true" for test in tests) + "))) return;"
        )
    lines += [f"problem.{name} = static_cast<int>(size.{name});" for name in _axes(signature)]
    for spec in signature.tensors:
        pairs = (
            f"{{{_in_c(n, 'size.')}, {_in_c(s, 'size.')}}}"
            for n, s in zip(spec.shape, spec.strides)
        )
        dimensions = ", ".join(pairs) or "{1, 1}"
        lines.append(
            f"add(description, ak::Tensor::{spec.name}, {spec.torch_dtype.itemsize}, {{{dimensions}}});"
        )
    factor, powers = survey.work
    work = [f"{factor:e}"] + [
        f"size.{name}" for name, power in powers.items() for _ in range(power)
    ]
    hidden = [
        f"if (kind == ak::HiddenSize::{id}) {{\n    " + "\n    ".join(body) + "\n  }"
        for id, (_, body) in kinds.items()
    ]
    return _filled(
        "target.cu.in",
        describe="\n  ".join(lines),
        operations=" * ".join(work),
        hidden="\n  ".join(hidden),
    )


def _problem_cuh(signature: Signature) -> str:
    fields = [
        f"int {name};  // From {axis['min']} to {axis['max']}"
        + (f", a multiple of {axis['multiple_of']}." if axis["multiple_of"] > 1 else ".")
        for name, axis in _axes(signature).items()
    ]
    return _filled("problem.cuh.in", fields="\n  ".join(fields))


def _attributes(signature: Signature) -> str:
    """A constructor may be in a library, or have taken them from a file."""
    lines = []
    for path, facts in (signature.module or {}).items():
        read = ", ".join(f"{name}={value!r}" for name, value in facts["attributes"].items())
        lines.append(f"# {f'self.{path}'.rstrip('.')}: {facts['class'].split()[0]}({read})\n")
    return "".join(lines)[: LONGEST_SHOWN_SOURCE // 4]


def _values(spec: TensorSpec) -> str:
    kinds = [VALUES[spec.values]]
    if spec.may_be_masked:
        kinds.append("-inf for a mask" + ", even in a whole row" * spec.may_be_all_masked)
    if spec.wraps_at:
        kinds.append(f"negative ones, which count back from {spec.wraps_at}")
    if spec.rare_values:
        kinds.append(f"any other that the code takes, such as {spec.rare_values}")
    return "; also ".join(kinds)


def _note(signature: Signature, sources: dict[str, str]) -> str:
    budget = signature.budget
    rows = []
    for spec in signature.tensors:
        strides = "dense" if _is_dense(spec, signature) else f"[{', '.join(spec.strides)}]"
        origin = f" (`self.{spec.state}`)" if spec.state else ""
        values = _values(spec)
        rows.append(
            f"| `{spec.name}`{origin} | {TYPE_NAMES[spec.dtype]} | [{', '.join(spec.shape)}] | "
            f"{strides} | {ROLES[spec.role]} | {values if spec.is_read else ''} |"
        )
    facts = []
    for name, node in signature.arguments.items():
        if value := node.get("constant") or node.get("size"):
            facts.append(f"The argument `{name}` is `{value}`.")
    facts += [
        f"`call.{each['name']}` is a float from {each['range'][0]:g} to {each['range'][1]:g}."
        for each in signature.scalars
    ]
    facts += [f"`{name}` is {n}, whatever the file says." for name, n in signature.settings.items()]
    if returned := [leaf["tensor"] for leaf in all_leaves(signature.result) if "tensor" in leaf]:
        facts.append(
            f"The code returns, in this order: {', '.join(f'`{name}`' for name in returned)}."
        )
    if attributes := _attributes(signature):
        sources = {"What the call reads of the module, besides its tensors": attributes} | sources
    code = "\n".join(f"# {name}\n{text}" for name, text in sources.items())[:LONGEST_SHOWN_SOURCE]
    fence = "`" * max([3] + [len(run) + 1 for run in re.findall("`+", code)])
    return _filled(
        "note.md.in",
        entry=signature.entry,
        code=f"{fence}python\n{code.rstrip()}\n{fence}",
        rows="\n".join(rows),
        facts=" ".join(facts),
        budget=f"\nThe user also accepts an error of {budget.atol:g} + {budget.rtol:g} * |value| in "
        "each value, and wants it spent on speed.\n"
        if budget
        else "",
    )


def target_files(
    survey: Survey,
    name: str,
    scored: list[dict[str, Any]],
    sources: dict[str, str],
) -> dict[str, str]:
    """`sources` is the code that the model is shown."""
    signature = survey.signature
    kinds = _hidden_sizes(survey, {n: max(size[n] for size in scored) for n in signature.axes})
    return {
        "signature.json": signature.text(),
        "target.json": _target_json(survey, name, scored, kinds),
        "target.cu": _target_cu(survey, kinds),
        "problem.cuh": _problem_cuh(signature),
        "note.md": _note(signature, sources),
    }
