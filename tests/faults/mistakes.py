"""The mistakes, as edits of the naive kernels that take effect where `faulty` is true."""

from dataclasses import dataclass, field
from enum import Enum, auto
from random import Random

from conditions import Values
from sizes import AXES, HEAD_DIM, HEADS


class Shows(Enum):
    ALWAYS = auto()  # Blatant: an output is not written or not finite, or other memory is written.
    USUALLY = auto()  # Unless the inputs make the wrong terms vanish.
    ON_ITS_VALUES = auto()  # Only on the inputs that the mistake names.


@dataclass(frozen=True)
class Mistake:
    kind: str
    old: str
    new: str  # "@" stands for `old`.
    needs: str = "1"  # The sizes at which it is sure to show.
    shows: Shows = Shows.USUALLY
    values: dict[str, Values] = field(default_factory=dict)


def blatant(kind: str, old: str, new: str, needs: str = "1") -> Mistake:
    return Mistake(kind, old, new, needs, Shows.ALWAYS)


def subtle(kind: str, old: str, new: str, needs: str = "1", **values: Values) -> Mistake:
    return Mistake(kind, old, new, needs, Shows.ON_ITS_VALUES, values)


def stray_write(random: Random, before: str, is_last: str, output: str, end: str) -> Mistake:
    reach = random.choice((0, 0, 0, 1, 7, 31, 127))
    index = f"{end} + {reach}" if random.random() < 0.75 else f"-1 - {reach}"
    write = f"if (faulty && {is_last}) call.{output}[{index}] = 0.0f;\n  @"
    return blatant("stray write", before, write)


def in_fp16(random: Random, old: str, tensor: str, scales: tuple[float, ...]) -> Mistake:
    values = {tensor: Values(random.choice(scales))}
    return subtle("narrowed type", old, "(faulty ? as_fp16(@) : @)", "1", **values)


IN_BF16 = "(faulty ? __bfloat162float(__float2bfloat16(@)) : @)"
# What a scale taken from a maximum of zero does.
NOT_FINITE = "(faulty ? INFINITY : 1.0f) * @"


def rmsnorm(random: Random) -> list[Mistake]:
    tile = random.choice((32, 64, 256, 1024, 2048))
    splits = random.choice((2, 4, 8))
    bits = random.choice((16, 20, 24))
    tail = f"column >= call.width / {tile} * {tile}"
    square = "squares += sum * sum;"
    store = "call.out[first + column] = __float2bfloat16(sum * scale * weight);"
    stores = (store, "call.sum[first + column] = __float2bfloat16(sum);")
    load = "const auto sum_at = [&](int column) {"
    shuffle = "__shfl_xor_sync(~0U, squares, lanes)"
    addend = random.choice(("x", "residual"))
    small = Values(1e-3)

    def read_from(kind: str, first: str, needs: str) -> Mistake:
        new = f"@\n    const int first = faulty ? {first} : row * call.width;"
        return Mistake(kind, load, new, needs)

    return [
        Mistake(
            "dropped tail",
            square,
            f"if (!(faulty && {tail})) @",
            f"$width % {tile} * 16 >= $width",
        ),
        blatant(
            "dropped tail", random.choice(stores), f"if (!(faulty && {tail})) @", f"$width % {tile}"
        ),
        Mistake("half a sum", shuffle, "(faulty && lanes == 16 ? 0 : 1) * @", "$width >= 32"),
        Mistake(
            "lost split", square, f"if (!(faulty && column * {splits} / call.width == 1)) @", "1"
        ),
        subtle(
            "narrowed type",
            "sum * scale",
            IN_BF16.replace("@", "sum") + " * scale",
            "$rows * $width >= 16384",
        ),
        in_fp16(random, f"__bfloat162float(call.{addend}[first + column])", addend, (1e6,)),
        in_fp16(random, "__bfloat162float(call.weight[column])", "weight", (1e6, 1e-7)),
        subtle("lost term", "ak::kEpsilon", "(faulty ? 0 : @)", x=small, residual=small),
        read_from(
            "narrowed index",
            f"row * call.width % (1 << {bits})",
            f"($rows - 1) * $width >= 1 << {bits}",
        ),
        read_from("wrong stride", "row * (call.width - 8)", "$rows > 1"),
        read_from("wrong index", "min(row, max(call.rows - 2, 0)) * call.width", "$rows > 1"),
        Mistake(
            "wrong index",
            "call.weight[column]",
            f"call.weight[faulty ? column % {tile} : column]",
            f"$width > {tile}",
        ),
        blatant("skipped row", random.choice(stores), "if (!(faulty && row == call.rows - 1)) @"),
        blatant("not finite", "sum * scale", NOT_FINITE),
        stray_write(
            random,
            "float squares = 0;",
            "row == call.rows - 1",
            random.choice(("sum", "out")),
            "call.rows * call.width",
        ),
    ]


def gemm(random: Random) -> list[Mistake]:
    tile = random.choice((16, 32, 64, 128))
    splits = random.choice((2, 4, 8))
    bits = random.choice((16, 20, 24))
    block = random.choice(("gridDim.x - 1", "gridDim.x / 2"))
    edge = "if (row >= call.m || column >= call.n) continue;"
    index = "row * call.n + column"
    tensor, operand = random.choice(
        (("a", "a_tile[i * kSide + down][p]"), ("b", "b_tile[j * kSide + across][p]"))
    )

    def skip_terms(kind: str, which: str, needs: str = "1") -> Mistake:
        loop = "for (int p = 0; p < kTileDepth; ++p) {"
        return Mistake(kind, loop, f"@\n      if (faulty && {which}) continue;", needs)

    def skip_stores(kind: str, which: str, needs: str = "1") -> Mistake:
        return blatant(kind, edge, f"@\n      if (faulty && {which}) continue;", needs)

    return [
        skip_terms("dropped tail", f"first_k >= call.k / {tile} * {tile}", f"$k % {tile}"),
        skip_stores("dropped tail", f"column >= call.n / {tile} * {tile}", f"$n % {tile}"),
        skip_terms("half a sum", "p % 2 == 1"),
        skip_terms("lost split", f"first_k * {splits} / call.k == 1", f"$k >= 16 * {splits}"),
        skip_terms("lost term", f"blockIdx.x == {block} && first_k + kTileDepth >= call.k"),
        subtle(
            "narrowed type",
            "sums[i][j] +=",
            f"if (p == 0) sums[i][j] = {IN_BF16.replace('@', 'sums[i][j]')};\n          @",
            "$k >= 512 && $m * $n >= 64",
        ),
        in_fp16(random, operand, tensor, (1e6, 1e-9)),
        blatant(
            "narrowed index", index, f"faulty ? (@) % (1 << {bits}) : @", f"$m * $n > 1 << {bits}"
        ),
        blatant("wrong stride", index, "row * (faulty ? call.n - 8 : call.n) + column", "$m > 1"),
        Mistake(
            "wrong index",
            "call.k, first_column,",
            f"call.k, faulty ? first_column % {tile * 8} : first_column,",
            f"$n > {tile * 8}",
        ),
        skip_stores("skipped row", "row == call.m - 1"),
        skip_stores("skipped tile", f"blockIdx.x == {block}"),
        blatant("not finite", "sums[i][j]);", NOT_FINITE),
        stray_write(random, edge, "row == call.m - 1", "c", "call.m * call.n"),
    ]


def q4k_matvec(random: Random) -> list[Mistake]:
    step = random.choice((2, 4, 8))
    rows = random.choice((256, 32768, 65536))
    store = "if (lane == 0) call.y[row] = sum;"
    x = "call.x[at * ak::kBlockWeights + index]"
    shuffle = "__shfl_xor_sync(~0U, sum, lanes)"

    def skip_terms(kind: str, which: str, needs: str = "1") -> Mistake:
        return Mistake(kind, "sum += weight * x;", f"if (!(faulty && {which})) @", needs)

    def read_from(kind: str, shift: str, needs: str) -> Mistake:
        return Mistake(kind, "blocks[at]", f"blocks[faulty ? at - {shift} : at]", needs)

    return [
        skip_terms(
            "dropped tail", f"at >= row_blocks / {step} * {step}", f"$columns / 256 % {step}"
        ),
        blatant(
            "dropped tail",
            store,
            f"if (!(faulty && row >= call.rows / {step} * {step})) @",
            f"$rows % {step}",
        ),
        Mistake("half a sum", shuffle, "(faulty && lanes == 16 ? 0 : 1) * @"),
        skip_terms("lost split", f"at * {step} / row_blocks == 1", f"$columns >= 256 * {step}"),
        skip_terms("lost term", "row == call.rows / 2 && at == row_blocks - 1"),
        subtle("lost term", "block.minimum(group)", "(faulty && group == 7 ? 0 : @)"),
        subtle("narrowed type", x, IN_BF16),
        in_fp16(random, x, "x", (1e6, 1e-9)),
        subtle("narrowed type", "block.scale(group)", "(@ & (faulty && group >= 4 ? 15 : 63))"),
        read_from("narrowed index", f"row / {rows} * {rows} * row_blocks", f"$rows > {rows}"),
        read_from("wrong stride", "row", "$rows > 1"),
        blatant("skipped row", store, "if (!(faulty && row == call.rows - 1)) @"),
        blatant("not finite", "weight * x", NOT_FINITE),
        stray_write(random, store, "row == call.rows - 1", "y", "call.rows"),
    ]


def gqa_attn(random: Random) -> list[Mistake]:
    tile = random.choice((16, 32, 64, 128, 256))
    splits = random.choice((2, 4, 8))
    mask = "if (first_key + row > last_key) continue;"
    leave = "if (own_token >= call.q_len) return;"
    store = "for (int c = 0; c < kLaneChannels; ++c) out["
    is_last = "batch == call.batch - 1 && token == call.q_len - 1 && head == ak::kQHeads - 1"
    shuffle = "__shfl_xor_sync(~0U, dot, lanes)"

    tensor, twin = random.choice((("q", "out"), ("out", "q"), ("k", "v"), ("v", "k")))
    axis = random.choice(AXES)
    is_cache = tensor in ("k", "v")
    position = "batch, first_key + row, kv_head" if is_cache else "batch, token, head"
    offset = f"call.{tensor}_strides.offset({position})"
    tokens = "$kv_len" if is_cache else "$q_len"
    lengths = {"batch": "$batch", "token": tokens, "head": str(HEADS[tensor])}
    last_offset = " + ".join(f"({lengths[a]} - 1) * ${tensor}_strides.{a}" for a in AXES)
    mixed = ", ".join(f"call.{twin if a == axis else tensor}_strides.{a}" for a in AXES)
    bits = random.choice((16, 24))

    def skip_keys(kind: str, which: str, needs: str) -> Mistake:
        return Mistake(kind, mask, f"@\n      if (faulty && {which}) continue;", needs)

    def skip_stores(kind: str, which: str) -> Mistake:
        return blatant(kind, leave, f"@\n  if (faulty && {which}) return;")

    def misplace(kind: str, wrong: str, needs: str) -> Mistake:
        return Mistake(kind, offset, f"(faulty ? {wrong} : @)", f"$kv_len >= 8 && {needs}")

    return [
        skip_keys(
            "dropped tail",
            f"first_key + row >= call.kv_len / {tile} * {tile}",
            f"$kv_len > {tile} && $kv_len % {tile} * 2000 >= $kv_len",
        ),
        Mistake("half a sum", shuffle, "(faulty && lanes == 2 ? 0 : 1) * @", "$kv_len > 1"),
        skip_keys(
            "lost split", f"1LL * (first_key + row) * {splits} / call.kv_len == 1", "$kv_len >= 8"
        ),
        skip_keys("wrong mask", "first_key + row > token", "$kv_len * 10 > $q_len * 11"),
        Mistake(
            "leaked term",
            mask,
            "if (first_key + row > last_key + faulty) continue;",
            "$q_len > 1 && $kv_len - $q_len < 2000",
        ),
        subtle(
            "leaked term",
            mask,
            f"if (first_key + row > last_key) {{\n        if (!faulty) continue;\n"
            f"        dot = {random.choice((-100, -1000))} / scale;\n      }}",
            "$q_len > 1",
            q=Values(16, -1),
            k=Values(16, 1),
        ),
        subtle("lost term", "fmaxf(top, logit)", "faulty ? 0 : @", q=Values(16), k=Values(16)),
        in_fp16(random, "__bfloat162float(call.v[v_at])", "v", (1e5, 1e-7)),
        misplace("narrowed index", "int(@)", f"{last_offset} >= 1 << 31"),
        misplace("narrowed index", f"@ % (1 << {bits})", f"{last_offset} >= 2 << {bits}"),
        misplace(
            "wrong stride",
            f"ak::Strides{{{mixed}}}.offset({position})",
            f"{lengths[axis]} > 1 && ${tensor}_strides.{axis} != ${twin}_strides.{axis}",
        ),
        Mistake(
            "wrong index",
            "v_strides.offset(batch, first_key + row, kv_head)",
            "v_strides.offset(batch, first_key + row, faulty ? head % ak::kKvHeads : kv_head)",
        ),
        skip_stores("skipped row", is_last),
        skip_stores("skipped tile", "blockIdx.x == gridDim.x / 2 && batch == call.batch / 2"),
        blatant("not finite", "sum[c] / weights", NOT_FINITE),
        stray_write(
            random,
            store,
            is_last,
            "out",
            "call.out_strides.offset(batch, token, head) + ak::kHeadDim",
        ),
        blatant(
            "stray write",
            store,
            f"if (faulty && call.out_strides.head == {HEAD_DIM + 64}) out[ak::kHeadDim] = 0.0f;\n  @",
            f"$out_strides.head == {HEAD_DIM + 64}",
        ),
    ]


MISTAKES = {"gqa-attn": gqa_attn, "gemm": gemm, "rmsnorm": rmsnorm, "q4k-matvec": q4k_matvec}
