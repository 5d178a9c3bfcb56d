"""Draws sizes that an export accepts, and evaluates expressions about them."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from random import Random

ROOT = Path(__file__).resolve().parents[2]

# The members of ak::Problem in order, as "rows" or "k_strides.token", then "multiprocessors".
Size = dict[str, int]

HEADS = {"q": 32, "k": 8, "v": 8, "out": 32}
HEAD_DIM = 128
AXES = ("batch", "token", "head")
MOST_ATTENTION_ELEMENTS = 3 << 30

ROUND = sorted(
    {factor << shift for factor in (1, 3) for shift in range(40)}
    | {factor * 10**power for factor in (1, 5) for power in range(2, 7)}
)
TOKENS = (1, 1, 2, 3, 4, 5, 8, 16, 24, 32, 40, 48, 64, 77, 128, 197, 256, 257, 512, 577, 1500)
CONTEXTS = (77, 128, 448, 512, 1024, 1500, 2048, 4096, 8192, 16384, 32768, 40960, 65536, 131072)
NARROW = (64, 128, 512, 576, 768, 896, 1024, 1152, 1280, 1536, 2048, 2304, 2560, 2880, 3072, 3584)
WIDTHS = NARROW + (4096, 4608, 5120, 5376, 6144, 6656, 7168, 8192, 12288, 16384)
LAYERS = WIDTHS + (1408, 4864, 5632, 8960, 11008, 13824, 14336, 18432, 18944, 28672, 29568, 53248)
VOCABULARIES = (32000, 32064, 50257, 50304, 51865, 128256, 129280, 151936, 152064, 201088, 262144)
# Of cards and MIG slices, by capability. An export runs on any card of its capability.
MULTIPROCESSORS = {80: (14, 28, 42, 56, 98, 108), 90: (16, 32, 60, 78, 114, 132)}
OTHER_MULTIPROCESSORS = (20, 28, 46, 58, 76, 82, 84, 128, 142, 148, 170)


@dataclass(frozen=True)
class Field:
    most: int
    real: tuple[int, ...]
    unit: int = 1


@dataclass(frozen=True)
class Domain:
    fields: dict[str, Field]
    # What a witness can afford, on either device.
    gpu: str
    cpu: str
    # What a plan might count its blocks or its work by.
    blocks: tuple[str, ...]
    products: tuple[str, ...]


DOMAINS = {
    "gqa-attn": Domain(
        {
            "batch": Field(2048, (1, 1, 1, 2, 4, 8, 16, 24, 32, 48, 64, 128, 256)),
            "q_len": Field(8192, (1,) * 8 + TOKENS + CONTEXTS),
            "kv_len": Field(1 << 18, CONTEXTS),
        },
        gpu="$q_len <= $kv_len && $batch * $kv_len <= 1 << 19 && $batch * $q_len <= 1 << 16"
        " && $batch * ceil_div($q_len, 32) * $kv_len <= 1 << 21",
        cpu="$q_len <= $kv_len && $batch * ceil_div($q_len, 8) * ($kv_len + 16) <= 800",
        blocks=("$batch * 8", "$batch * 32 * ak::ceil_div($q_len, 128)"),
        products=("1LL * $batch * $kv_len", "1LL * $batch * $q_len", "($kv_len - $q_len)"),
    ),
    "gemm": Domain(
        {
            "m": Field(1 << 18, TOKENS + CONTEXTS),
            "n": Field(1 << 18, LAYERS + VOCABULARIES, 8),
            "k": Field(1 << 16, LAYERS, 8),
        },
        gpu="max($m * $k, $n * $k, $m * $n) <= 1 << 30 && $m * $n * $k <= 1 << 38",
        cpu="ceil_div($m, 64) * ceil_div($n, 64) * ($k + 64) <= 20000",
        blocks=tuple(f"ak::ceil_div($m, {t}) * ak::ceil_div($n, {t})" for t in (64, 128, 256)),
        products=("$m * $n", "$m * $k", "$n * $k", "$m * $n * $k"),
    ),
    "rmsnorm": Domain(
        {"rows": Field(1 << 20, TOKENS + CONTEXTS), "width": Field(16384, WIDTHS, 8)},
        gpu="$rows * $width <= 1 << 29",
        cpu="$rows * ($width + 600) <= 3000000",
        blocks=("$rows", "ak::ceil_div($rows, 4)"),
        products=("$rows * $width",),
    ),
    "q4k-matvec": Domain(
        {"rows": Field(1 << 19, LAYERS + VOCABULARIES), "columns": Field(32768, LAYERS, 256)},
        gpu="$rows * $columns <= 1 << 31",
        cpu="$rows * ($columns + 600) <= 3000000",
        blocks=("ak::ceil_div($rows, 4)", "ak::ceil_div($rows, 16)"),
        products=("1LL * $rows * $columns",),
    ),
}


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def evaluate(expression: str, size: Size) -> int:
    """Takes the part of C++ that is nearly Python, with `$name` for a member of the size."""
    text = re.sub(r"\$([\w.]+)", lambda name: str(size[name[1]]), expression)
    for cpp, python in (("&&", "and"), ("/", "//"), ("ak::", ""), ("LL", "")):
        text = text.replace(cpp, python)
    return eval(text, {"ceil_div": ceil_div})


def counts(size: Size, tensor: str) -> dict[str, int]:
    """The length of each axis of an attention tensor."""
    tokens = size["kv_len" if tensor in ("k", "v") else "q_len"]
    return {"batch": size["batch"], "token": tokens, "head": HEADS[tensor]}


def dense_strides(size: Size, tensor: str) -> dict[str, int]:
    token = HEADS[tensor] * HEAD_DIM
    return {"batch": counts(size, tensor)["token"] * token, "token": token, "head": HEAD_DIM}


def draw_strides(random: Random, size: Size, tensor: str, may_be_far: bool) -> dict[str, int]:
    lengths = counts(size, tensor)
    room = dict(lengths)
    stride = HEAD_DIM
    spare = random.choice(("none", "none", "cache", "cache", "fused", "row"))
    if spare == "cache":
        room["token"] = next(n for n in ROUND if n > lengths["token"])
    elif spare == "fused":
        room["head"] = 48 if tensor == "q" else 2 * lengths["head"]
    elif spare == "row":
        stride += random.choice((64, 128))
    strides = {}
    orders = (("head", "token", "batch"), ("token", "head", "batch"), ("head", "batch", "token"))
    for axis in random.choices(orders, (5, 4, 1))[0]:
        strides[axis] = stride
        stride *= room[axis]
    if may_be_far and size["batch"] > 1 and random.random() < 0.03:
        strides["batch"] = max(stride, 64 * ceil_div(1 << 25, size["batch"] - 1))
    # The export gives an axis of length 1 the stride of a dense tensor.
    dense = dense_strides(size, tensor)
    return {axis: (strides if lengths[axis] > 1 else dense)[axis] for axis in AXES}


def add_strides(size: Size, tensor: str, strides: dict[str, int]) -> None:
    size.update({f"{tensor}_strides.{axis}": strides[axis] for axis in AXES})


def draw_field(random: Random, field: Field) -> int:
    while True:
        round_value = random.choice([n for n in ROUND if n <= field.most])
        anywhere = int(math.exp(random.uniform(0, math.log(field.most / field.unit + 1))))
        beside = round_value + random.choice((-1, 1)) * field.unit
        choices = (random.choice(field.real), round_value, beside, anywhere * field.unit)
        value = random.choices(choices, (7, 3, 3, 7))[0]
        if 0 < value <= field.most and value % field.unit == 0:
            return value


@dataclass(frozen=True)
class Device:
    kind: str  # "cpu" or "gpu"
    capability: int
    multiprocessors: int


def strided_axes(size: Size, tensor: str) -> list[tuple[int, int]]:
    """The stride and length of an attention tensor's axes, the longest stride first."""
    axes = [(size[f"{tensor}_strides.{axis}"], n) for axis, n in counts(size, tensor).items()]
    return sorted((axis for axis in axes if axis[1] > 1), reverse=True)


def draw_layout(random: Random, size: Size, may_be_far: bool) -> None:
    is_dense = random.random() < 0.3
    while True:
        for tensor in HEADS:
            strides = draw_strides(random, size, tensor, may_be_far)
            add_strides(size, tensor, dense_strides(size, tensor) if is_dense else strides)
        span = sum(stride * (n - 1) for name in HEADS for stride, n in strided_axes(size, name))
        if span <= MOST_ATTENTION_ELEMENTS:
            return


def draw_size(random: Random, target: str, device: Device) -> Size:
    domain = DOMAINS[target]
    while True:
        size = {name: draw_field(random, field) for name, field in domain.fields.items()}
        if target == "gqa-attn" and random.random() < 0.15:
            size["kv_len"] = size["q_len"]
        if evaluate(getattr(domain, device.kind), size):
            break
    if target == "gqa-attn":
        draw_layout(random, size, may_be_far=device.kind == "gpu")
    other_card = random.choice(MULTIPROCESSORS.get(device.capability, OTHER_MULTIPROCESSORS))
    size["multiprocessors"] = other_card if random.random() < 0.25 else device.multiprocessors
    return size


def scored_sizes(target: str, device: Device) -> list[Size]:
    text = (ROOT / "harness/targets" / target / "target.json").read_text()
    manifest = json.loads(re.sub(r"//.*", "", text))
    sizes = []
    for scored in manifest[device.kind]["scored"]:
        size = {name: (manifest["size_fields"] | scored)[name] for name in DOMAINS[target].fields}
        if target == "gqa-attn":
            for tensor in HEADS:
                add_strides(size, tensor, dense_strides(size, tensor))
        sizes.append(size | {"multiprocessors": device.multiprocessors})
    return sizes
