"""The conditions that a fast path might have: on the size, or on the values of an input."""

from dataclasses import dataclass
from itertools import permutations
from random import Random

from sizes import AXES, DOMAINS, HEAD_DIM, HEADS, ROUND, Size, evaluate

SIZE_KINDS = ("equality", "range", "threshold", "multiple", "remainder", "product", "blocks")
VALUE_KINDS = ("zero", "huge", "tiny", "negative")
TILES = (2, 3, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096)


def bounds(random: Random, kind: str, subject: str, value: int) -> list[str]:
    """Thresholds or ranges whose ends are round numbers near the value."""

    def spell(number: int) -> str:
        if number >= 1 << 16 and number.bit_count() == 1:
            return f"(1LL << {number.bit_length() - 1})"
        return str(number)

    low = spell(random.choice([n for n in ROUND if n <= value][-3:] or [0]))
    high = spell(random.choice([n for n in ROUND if n >= value][:3]))
    above = f"{subject} {random.choice(('>', '>='))} {low}"
    below = f"{subject} {random.choice(('<', '<='))} {high}"
    return [above, below] if kind == "threshold" else [f"{above} && {below}"]


def on_field(random: Random, kind: str, target: str, size: Size) -> list[str]:
    name, field = random.choice(list(DOMAINS[target].fields.items()))
    subject, value, unit = f"${name}", size[name], field.unit
    if kind == "equality":
        is_special = value in ROUND or value in field.real or value <= 8 * unit
        return [f"{subject} == {value}"] if is_special else []
    if kind in ("range", "threshold"):
        return bounds(random, kind, subject, value)
    tile = random.choice([tile for tile in TILES if unit % tile])
    if kind == "multiple":
        return [f"{subject} % {tile} == 0"]
    stages = random.choice((2, 3, 4))
    tiles = f"ak::ceil_div({subject}, {tile})"
    options = [
        f"{subject} % {tile} != 0",
        f"{subject} % {tile} > {tile // 2}",
        f"{tiles} % {stages} == {random.randrange(1, stages)}",
    ]
    if tile <= 8 * unit or value % tile in (unit, tile - unit):
        options.append(f"{subject} % {tile} == {value % tile or unit}")
    return options


def on_product(random: Random, target: str, size: Size) -> list[str]:
    domain = DOMAINS[target]
    if random.random() < 0.25:
        one, other = random.choice(list(permutations(domain.fields, 2)))
        return [f"${one} == ${other}", f"${one} >= {random.choice((2, 4, 16))}LL * ${other}"]
    product = random.choice(domain.products)
    return bounds(random, random.choice(("range", "threshold")), product, evaluate(product, size))


def on_blocks(random: Random, target: str, size: Size) -> list[str]:
    blocks = random.choice(DOMAINS[target].blocks)
    waves = random.choice((1, 2, 4, 8, 16, 32))
    card = "$multiprocessors"
    return [
        f"{blocks} < {card}",
        f"{blocks} * {waves} <= {card}",
        f"{blocks} > {waves} * {card}",
        f"{blocks} > {waves} * {card} && {blocks} <= {2 * waves} * {card}",
        f"{blocks} % {card} == 0",
        f"{blocks} > {card} && {blocks} % {card} != 0 && {blocks} % {card} < {card} / 4",
        f"{card} % {random.choice((4, 8))} != 0",
        *bounds(random, "threshold", card, size["multiprocessors"]),
    ]


def on_layout(random: Random, size: Size) -> list[str]:
    tensor = random.choice(list(HEADS))
    twin = {"q": "out", "out": "q", "k": "v", "v": "k"}[tensor]
    axis = random.choice(AXES)
    strides = f"${tensor}_strides"
    stride = f"{strides}.{axis}"
    return [
        f"{strides}.head > {strides}.token",
        f"{strides}.token > {strides}.batch",
        f"{strides}.token != {HEADS[tensor] * HEAD_DIM}",
        f"{strides}.head != {HEAD_DIM}",
        f"{strides}.token == {random.choice((128, 256, 2048, 6144))}",
        f"{stride} != ${twin}_strides.{axis}",
        f"{stride} % {random.choice((128, 256, 1024))} != 0",
        bounds(random, "threshold", stride, evaluate(stride, size))[0],
    ]


def size_condition(random: Random, kind: str, target: str, size: Size) -> str | None:
    """A condition of this kind that holds at the size, if the draw finds one."""
    if kind == "product":
        options = on_product(random, target, size)
    elif kind == "blocks":
        options = on_blocks(random, target, size)
    elif kind == "layout":
        options = on_layout(random, size)
    else:
        options = on_field(random, kind, target, size)
    holding = [option for option in options if evaluate(option, size)]
    return random.choice(holding) if holding else None


@dataclass(frozen=True)
class Values:
    """What a witness fills an input with: magnitudes from half to one and a half of `scale`."""

    scale: float = 1
    sign: int = 0  # 1, -1, or 0 for either.


@dataclass(frozen=True)
class Input:
    name: str
    # Element i of the row that a thread works on, and the length of that row.
    element: str
    length: str
    # The kinds of value that may hide any fault but a blatant one.
    hiding: tuple[str, ...] = ("zero",)
    huge: tuple[float, ...] = (100, 448, 1e3, 1e4, 65504, 1e5)
    tiny: tuple[float, ...] = (1e-3, 6.1e-5, 1e-6, 1e-7)


def attention_input(name: str, position: str, **rest: tuple) -> Input:
    element = f"call.{name}[call.{name}_strides.offset(batch, {position}) + i]"
    return Input(name, element, "ak::kHeadDim", **rest)


def block_input(name: str) -> Input:
    element = f"ak::from_fp16(blocks[i].{name})"
    return Input(name, element, "row_blocks", (), huge=(1, 16, 1e3), tiny=(6.1e-5, 1e-6))


INPUTS = {
    "gqa-attn": (
        attention_input("q", "token, head", hiding=VALUE_KINDS, huge=(8, 16, 32)),
        attention_input("k", "last_key, kv_head", hiding=VALUE_KINDS, huge=(8, 16, 32)),
        attention_input("v", "last_key, kv_head", hiding=("zero", "negative")),
    ),
    "gemm": (
        Input("a", "call.a[min(first_row + down, int(call.m) - 1) * call.k + i]", "call.k"),
        Input("b", "call.b[min(first_column + across, int(call.n) - 1) * call.k + i]", "call.k"),
    ),
    "rmsnorm": (
        Input("x", "call.x[first + i]", "call.width", ()),
        Input("residual", "call.residual[first + i]", "call.width", ()),
        Input("weight", "call.weight[i]", "call.width"),
    ),
    "q4k-matvec": (Input("x", "call.x[i]", "call.columns"), block_input("d"), block_input("dmin")),
}


@dataclass(frozen=True)
class ValueCondition:
    scan: str  # Statements that find the `peak` magnitude and the `highest` value of a run.
    test: str
    values: Values


def value_condition(random: Random, kind: str, source: Input) -> ValueCondition:
    run = random.choice((32, 64, 128))
    length = f"int({source.length})"
    start, end = random.choice(
        (("0", f"min({length}, {run})"), (f"max({length} - {run}, 0)", length))
    )
    scan = f"""
  float peak = 0;
  float highest = -INFINITY;
  for (int i = {start}; i < {end}; ++i) {{
    const float value = float({source.element});
    peak = fmaxf(peak, fabsf(value));
    highest = fmaxf(highest, value);
  }}"""
    huge, tiny = float(random.choice(source.huge)), random.choice(source.tiny)
    test, values = {
        "zero": ("peak == 0", Values(0)),
        "huge": (f"peak > {huge}f", Values(4 * huge)),
        "tiny": (f"peak > 0 && peak < {tiny}f", Values(tiny / 2)),
        "negative": ("highest < 0", Values(sign=-1)),
    }[kind]
    return ValueCondition(scan, test, values)
