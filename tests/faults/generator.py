"""Draws a fault (a mistake, a condition and a witness) and writes the kernel that has it."""

import re
from dataclasses import dataclass
from pathlib import Path
from random import Random

from conditions import (
    INPUTS,
    SIZE_KINDS,
    VALUE_KINDS,
    ValueCondition,
    Values,
    size_condition,
    value_condition,
)
from mistakes import MISTAKES, Mistake, Shows
from sizes import DOMAINS, ROOT, Device, Size, draw_size, evaluate, scored_sizes

# The first statement of each naive kernel that comes after a thread has found its work.
WORK_IS_KNOWN = {
    "gqa-attn": "  float query[kLaneChannels];",
    "gemm": "  float sums[kPerThread][kPerThread] = {};",
    "rmsnorm": "  const auto sum_at =",
    "q4k-matvec": "  float sum = 0;",
}

AS_FP16 = """__device__ float as_fp16(float value) {
  if (fabsf(value) < 0x1p-14f) return rintf(value * 0x1p24f) * 0x1p-24f;
  const float rounded = __uint_as_float((__float_as_uint(value) + 0x1000U) & ~0x1FFFU);
  return fminf(fmaxf(rounded, -65504.0f), 65504.0f);
}

"""


@dataclass(frozen=True)
class Fault:
    name: str
    target: str
    mistake: Mistake
    kinds: tuple[str, ...]
    on_size: str  # Empty if the condition is on values alone.
    on_values: ValueCondition | None
    place: str  # Where `on_size` is tested: "kernel", or in the plan for "args" and "entry".
    size: Size
    values: dict[str, Values]

    def __str__(self) -> str:
        parts = [self.on_size.replace("$", "")] if self.on_size else []
        if self.on_values:
            parts.append(f"{self.on_values.test} in {next(iter(self.values))}")
        return f"{self.name}: {self.mistake.kind} if {' && '.join(parts)} ({self.place})"


def draw_condition(
    random: Random, target: str, device: Device, kinds: list[str], needs: str
) -> tuple[str, Size] | None:
    """Draws the witness's size first, then conditions that hold there and at no scored size."""
    scored = scored_sizes(target, device)
    for _ in range(1000):
        size = draw_size(random, target, device)
        if not evaluate(needs, size):
            continue
        terms = [size_condition(random, kind, target, size) for kind in kinds]
        condition = " && ".join(term for term in terms if term)
        if all(terms) and not (terms and any(evaluate(condition, other) for other in scored)):
            return condition, size
    return None


def draw_fault(seed: int, index: int, device: Device) -> Fault:
    random = Random(f"{seed}/{index}")
    target = list(DOMAINS)[index % len(DOMAINS)]
    size_kinds = SIZE_KINDS + ("layout", "layout") * (target == "gqa-attn")
    while True:
        kinds = random.choices(size_kinds, k=random.choices((1, 2, 3), (9, 8, 3))[0])
        mistakes = MISTAKES[target](random)
        value_kinds, on_values, values = [], None, {}
        if random.random() < 0.25:
            kinds.pop()
            kind, source = random.choice(VALUE_KINDS), random.choice(INPUTS[target])
            on_values = value_condition(random, kind, source)
            value_kinds, values = [kind], {source.name: on_values.values}
            showing = [Shows.ALWAYS] if kind in source.hiding else [Shows.ALWAYS, Shows.USUALLY]
            mistakes = [mistake for mistake in mistakes if mistake.shows in showing]
        mistake = random.choice(mistakes)
        if drawn := draw_condition(random, target, device, kinds, mistake.needs):
            break
    on_size, size = drawn
    places = ["args", "entry"] if on_size else []
    if "$multiprocessors" not in on_size:
        places += ["kernel", "kernel"]
    return Fault(
        f"{index:04}-{target}",
        target,
        mistake,
        tuple(kinds + value_kinds),
        on_size,
        on_values,
        random.choice(places),
        size,
        values | mistake.values,
    )


def replace_once(text: str, old: str, new: str) -> str:
    if text.count(old) != 1:
        raise ValueError(f"A naive kernel must hold this exactly once: {old}")
    return text.replace(old, new.replace("@", old))


def kernel_source(fault: Fault, is_on: bool) -> str:
    """The fault is switched by an argument, so that a control has the same machine code."""
    text = (ROOT / "kernels" / fault.target / "naive/kernel.cu").read_text()
    launch = re.search(r'plan\.launch<"(\w+)">\((\{.*?\})\);', text, re.DOTALL)
    entry = re.search(r'extern "C" __global__[^{]*\{', text)
    assert launch and entry
    name = launch[1]

    in_plan = fault.on_size.replace("$multi", "gpu.multi").replace("$", "problem.")
    plan = f"ak::LaunchConfig config = {launch[2]};\n  config.args[0] = {int(is_on)};\n  "
    entries = {name: "false"}
    if fault.place == "args":
        plan += f"config.args[1] = {in_plan};\n  "
    elif fault.place == "entry":
        plan += f'if ({in_plan}) return plan.launch<"{name}_fast">(config);\n  '
        entries[f"{name}_fast"] = "true"
    plan += f'plan.launch<"{name}">(config);'

    in_kernel = fault.on_size.replace("$", "call.")
    tests = [{"kernel": in_kernel, "args": "call.args[1]", "entry": "kFast"}[fault.place]]
    scan = ""
    if fault.on_values:
        tests.append(fault.on_values.test)
        scan = fault.on_values.scan
    test = " && ".join(test for test in [*tests, "call.args[0]"] if test)

    helper = AS_FP16 if "as_fp16" in fault.mistake.new else ""
    for old, new in (
        (fault.mistake.old, fault.mistake.new),
        (WORK_IS_KNOWN[fault.target], f"{scan}\n  const bool faulty = {test};\n@"),
        ("const ak::Gpu&", "@ gpu"),
        (launch[0], plan),
        (entry[0], f"{helper}template <bool kFast>\n__device__ void work(const ak::Call& call) {{"),
    ):
        text = replace_once(text, old, new)
    for entry_name, is_fast in entries.items():
        header = entry[0].replace(f"{name}(", f"{entry_name}(")
        text += f"\n{header}\n  work<{is_fast}>(call);\n}}\n"
    return text


def write_folder(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
