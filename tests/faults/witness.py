"""A fault's witness: a target with one size, one kind of input and a reference of its own.

Its outputs have margins, which a first launch paints along with any gaps between rows, so the
witness sees a stray write whether or not the harness would.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from conditions import Values
from generator import Fault, kernel_source, write_folder
from sizes import HEAD_DIM, HEADS, ROOT, evaluate, strided_axes

# A witness must miss its note's tolerance by a fifth.
CLEARLY = 1.2
TOLERANCES = {"gqa-attn": 0.01, "gemm": 0.005, "rmsnorm": 0.005, "q4k-matvec": 5e-5}
MARGIN = 256
PAINT = "-24576.0f"
ELEMENT_BYTES = {"bf16": 2, "f32": 4, "u8": 1}

# Name, type and elements, with the outputs last.
DENSE_TENSORS = {
    "gemm": (("a", "bf16", "$m * $k"), ("b", "bf16", "$n * $k"), ("c", "bf16", "$m * $n")),
    "rmsnorm": tuple(
        (name, "bf16", "$width" if name == "weight" else "$rows * $width")
        for name in ("x", "residual", "weight", "sum", "out")
    ),
    "q4k-matvec": (
        ("weights", "u8", "$rows * $columns / 256 * 144"),
        ("x", "f32", "$columns"),
        ("y", "f32", "$rows"),
    ),
}
OUTPUTS = ("out", "c", "sum", "y")


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    row: int  # Contiguous elements.
    axes: tuple[tuple[int, int], ...] = ()  # Stride and length, the longest stride first.

    @property
    def is_output(self) -> bool:
        return self.name in OUTPUTS

    @property
    def elements(self) -> int:
        span = self.row + sum(stride * (length - 1) for stride, length in self.axes)
        return span + 2 * MARGIN * self.is_output


def tensors_of(fault: Fault) -> list[Tensor]:
    if fault.target in DENSE_TENSORS:
        dense = DENSE_TENSORS[fault.target]
        return [Tensor(name, kind, evaluate(count, fault.size)) for name, kind, count in dense]
    return [Tensor(name, "bf16", HEAD_DIM, tuple(strided_axes(fault.size, name))) for name in HEADS]


def fill_statement(fault: Fault, tensor: Tensor, stream: int) -> str:
    def values(name: str, default: Values) -> str:
        chosen = fault.values.get(name, default)
        return f"{{{float(chosen.scale)}f, {chosen.sign}}}"

    start = f"trial.{tensor.name}, {tensor.elements}, seed_of(trial, {stream})"
    if tensor.name == "weights":
        usual = Values(0.01, 1)
        return f"fill_blocks({start}, {values('d', usual)}, {values('dmin', usual)});"
    return f"fill({start}, {values(tensor.name, Values())});"


def paint_check(tensor: Tensor) -> str:
    walk = "".join(
        f"    is_inside = is_inside && rest / {stride} < {length};\n    rest %= {stride};\n"
        for stride, length in tensor.axes
    )
    return f"""for (long long i = ak::grid_thread(); i < {tensor.elements}; i += ak::grid_threads()) {{
    long long rest = i - kMargin;
    bool is_inside = rest >= 0;
{walk}    if (is_inside && rest < {tensor.row}) continue;
    if (float(trial.{tensor.name}[i]) != {PAINT}) trial.report(ak::Family::witness, INFINITY, 1);
  }}"""


def target_source(fault: Fault, tensors: list[Tensor]) -> str:
    members = ", ".join(str(v) for name, v in fault.size.items() if name != "multiprocessors")
    lines = "\n  ".join
    extents = lines(
        f"description.tensors[{i}].bytes = {tensor.elements * ELEMENT_BYTES[tensor.type]};"
        for i, tensor in enumerate(tensors)
    )
    fills = lines(fill_statement(fault, t, i) for i, t in enumerate(tensors) if not t.is_output)
    # A small output may be right by chance, so it gets more rounds.
    rounds = 4 if tensors[-1].elements < 4096 else 1
    return f"""#include <autokernel/target.cuh>

constexpr int kMargin = {MARGIN};

#include "{fault.target}.cuh"

__device__ void describe(const ak::Size&, ak::Problem& problem, ak::Description& description) {{
  problem = {{{members}}};
  {extents}
  description.operations = 1;
  description.bytes = 1;
  description.hard_rounds = {rounds};
}}

__device__ ak::Size hidden_size(ak::HiddenSize, ak::Random&, bool) {{ return {{1}}; }}

__device__ void fill_inputs(const ak::Trial& trial) {{
  {fills}
}}

__device__ void compare_outputs(const ak::Trial& trial) {{
  compare_with_reference(trial);
  {lines(paint_check(tensor) for tensor in tensors if tensor.is_output)}
}}
"""


def manifest(fault: Fault, tensors: list[Tensor]) -> str:
    public = {"scored": [{"name": "witness"}]}
    parameters = {"q_heads": HEADS["q"], "kv_heads": HEADS["k"], "head_dim": HEAD_DIM}
    tolerance = CLEARLY * TOLERANCES[fault.target]
    return json.dumps(
        {
            "format": 1,
            "name": "witness",
            "summary": "One size and one kind of input",
            "parameters": {name: {"default": value} for name, value in parameters.items()},
            "tensors": [{"name": t.name, "type": t.type, "output": t.is_output} for t in tensors],
            "size_fields": {"only": 1},
            "size_limits": {"only": {"max": 1}},
            "gpu": public,
            "cpu": public,
            "families": [{"id": "witness", "name": "the witness's values", "tolerance": tolerance}],
            "hidden_sizes": [{"id": "same", "name": "the same size"}],
        }
    )


def wrapped_kernel(fault: Fault, outputs: list[Tensor], is_on: bool) -> str:
    """The kernel, writing inside the margins and planned for the witness's card."""
    text = kernel_source(fault, is_on).replace("void plan(", "void own_plan(")
    paints = ""
    for output in outputs:
        text = re.sub(rf"\bcall\.{output.name}\b", rf"(\g<0> + {MARGIN})", text)
        paints += (
            f"  for (long long i = first; i < {output.elements}; i += 32 * gridDim.x) "
            f"call.{output.name}[i] = {PAINT};\n"
        )
    return f"""{text}
extern "C" __global__ void paint(const __grid_constant__ ak::Call call) {{
  const int first = blockIdx.x * 32 + threadIdx.x;
{paints}}}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {{
  plan.launch<"paint">({{.grid = 16 * gpu.multiprocessors, .block = 32}});
  ak::Gpu card = gpu;
  card.multiprocessors = {fault.size["multiprocessors"]};
  own_plan(problem, card, plan);
}}
"""


def write_witness(fault: Fault, folder: Path) -> list[Path]:
    """Writes the target, and returns the folders of the control and of the faulty kernel."""
    tensors = tensors_of(fault)
    references = Path(__file__).parent / "references"
    files = {
        "target.json": manifest(fault, tensors),
        "target.cu": target_source(fault, tensors),
        "note.md": f"{fault}\n",
        "problem.cuh": (ROOT / "harness/targets" / fault.target / "problem.cuh").read_text(),
    }
    for name in ("common.cuh", f"{fault.target}.cuh"):
        files[name] = (references / name).read_text()
    write_folder(folder, files)
    outputs = [tensor for tensor in tensors if tensor.is_output]
    return [
        write_folder(folder / name, {"kernel.cu": wrapped_kernel(fault, outputs, is_on)})
        for name, is_on in (("kernels/naive", False), ("kernels/faulty", True))
    ]
