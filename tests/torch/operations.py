"""Small operations of each kind that KernelBench has, as files that a user might write."""

PRELUDE = """import torch
import torch.nn.functional as F
from torch import nn, rand, randint, randn
half, bf16, fp8 = dict(dtype=torch.float16), dict(dtype=torch.bfloat16), torch.float8_e4m3fn
"""


def function(parameters, body, inputs, axes="n=12"):
    body = body.replace("; ", "\n    ")
    return (
        f"{PRELUDE}def op({parameters}):\n    {body}\n"
        f"def get_inputs({axes}):\n    return {inputs}\n"
    )


def module(model, inputs, axes="n=6"):
    return f"{PRELUDE}model = {model}\ndef get_inputs({axes}):\n    return {inputs}\n"


def chain(*layers):
    return f"nn.Sequential({', '.join(f'nn.{layer}' for layer in layers)})"


ROWS = "randn(n, 96)"
IMAGES = "rand(n, 4, side, side)", "n=2, side=10"

OPERATIONS = {
    # Elementwise
    "relu": function("x", "return x.relu()", "rand(n, 96)"),
    "gelu_tanh": function("x", "return F.gelu(x, approximate='tanh')", "randn(n, 96, **half)"),
    "scaled_add": function("x, y, scale=1.0", "return x + scale * y", f"{ROWS}, {ROWS}"),
    "logarithm": function("x", "return x.log() + x.sqrt()", "rand(n, 96) + 0.1"),
    "masked_fill": function("x, m", "return x.masked_fill(m, -torch.inf)", f"{ROWS}, {ROWS} > 1"),
    "threshold": function("x, y", "return x * y > 0.5", "randn(n, 96, **bf16), randn(96, **bf16)"),
    "bit_mix": function(
        "a, b", "return (a ^ b >> 3) & 1023", "(randint(9999, (n, 40)).int(),) * 2"
    ),
    "to_int8": function(
        "x",
        "s = x.abs().amax(-1, True).clamp(min=1e-5) / 127; return (x / s).round().to(torch.int8), s",
        "randn(n, 96)",
    ),
    "from_fp8": function("x, s", "return x.bfloat16() * s", f"{ROWS}.to(fp8), rand(n, 1, **bf16)"),
    # Reductions
    "row_sum": function("x", "return x.sum(-1)", "randn(n, 512, **half)"),
    "column_mean": function("x", "return x.mean(0)", "randn(n, 96, **bf16)", "n=64"),
    "arg_max": function("x", "return x.argmax(1)", "randn(n, 96, **bf16)"),
    "min_and_place": function("x", "return x.min(dim=1)", "randn(n, 7, 40)"),
    "top_four": function("x", "return x.softmax(-1).topk(4)", "randn(n, 64, **bf16)"),
    "running_sum": function("x", "return x.flip(1).cumsum(1)", ROWS),
    "log_sum_exp": function("x", "return x.logsumexp(-1)", "randn(n, 96, **bf16)"),
    "softmax": function("x", "return x.softmax(-1)", "rand(n, 2048)"),
    # Norms
    "layer_norm": module("nn.LayerNorm(96, **half)", "randn(n, 96, **half)"),
    "rms_norm": module("nn.RMSNorm(96, **bf16)", "randn(n, 96, **bf16)"),
    "group_norm": module("nn.GroupNorm(2, 4)", *IMAGES),
    "batch_norm_training": module("nn.BatchNorm2d(4)", *IMAGES),
    "batch_norm": module("nn.BatchNorm2d(4).eval()", *IMAGES),
    "unit_length": function("x", "return x / x.norm(dim=1, keepdim=True)", ROWS),
    # Products
    "matmul": function("a, b", "return a @ b", "randn(m, k), randn(k, 24)", "m=12, k=40"),
    "transposed": function("a, b", "return a @ b", "randn(48, n, **bf16).T, randn(48, 32, **bf16)"),
    "batched": function(
        "a, b", "return a.bmm(b)", "randn(n, 8, 32, **half), randn(n, 32, 8, **half)"
    ),
    "fp8_product": function(
        "a, b, s",
        "return torch._scaled_mm(a, b, s, s, out_dtype=torch.half)",
        "randn(n, 64).to(fp8), randn(32, 64).to(fp8).T, rand(()) + 1",
    ),
    "matvec": module("nn.Linear(256, 1, **bf16)", "randn(n, 256, **bf16)"),
    "attention": function(
        "q, k, v",
        "return F.scaled_dot_product_attention(q, k, v, is_causal=True)",
        "randn(3, 1, 2, n, 32, **bf16).unbind()",
    ),
    # Convolutions
    "conv1d_dilated": module("nn.Conv1d(4, 6, 3, stride=2, dilation=2)", "rand(2, 4, n)", "n=30"),
    "conv2d": module("nn.Conv2d(4, 6, 3, padding=1)", *IMAGES),
    "depthwise": module("nn.Conv2d(4, 4, 3, groups=4, bias=False)", *IMAGES),
    "transposed_conv": module("nn.ConvTranspose2d(4, 2, 4, stride=2)", *IMAGES),
    "conv3d": module("nn.Conv3d(2, 3, 2)", "rand(n, 2, 4, 5, 6)"),
    "max_pool": module("nn.MaxPool2d(3, stride=2, padding=1)", *IMAGES),
    # Losses
    "mean_square": function("x, y", "return F.mse_loss(x, y)", f"{ROWS}, {ROWS}"),
    "cross_entropy": function("x, y", "return F.cross_entropy(x, y)", f"{ROWS}, randint(96, (n,))"),
    "binary": function("p, y", "return F.binary_cross_entropy(p, y)", "rand(n, 9), rand(n, 9)"),
    "divergence": function(
        "p, q",
        "return F.kl_div(p.log(), q, reduction='batchmean')",
        f"{ROWS}.softmax(-1), {ROWS}.softmax(-1)",
    ),
    "hinge": function("x, y", "return (1 - x * y).relu().mean()", "rand(n), randn(n).sign()"),
    # Indices and updates
    "embedding": module("nn.Embedding(50, 32)", "randint(50, (n, 3))"),
    "cache_append": function(
        "cache, new, slots",
        "cache[slots] = new",
        "randn(64, 32, **bf16), randn(n, 32, **bf16), torch.randperm(64)[:n]",
    ),
    "scale_a_slice": function("x, s", "return x.mul_(s)", "randn(n, 96)[:, 8:48], randn(40)"),
    "into_empty": function("x, out", "torch.tanh(x, out=out)", f"{ROWS}, torch.empty(n, 96)"),
    "expanded": function("x, y", "return {'sum': x + y}", f"{ROWS}, randn(96).expand(n, 96)"),
    # Fused chains
    "conv_pool": module(
        chain("Conv2d(4, 6, 3)", "Hardswish()", "AvgPool2d(2)", "Flatten()"), *IMAGES
    ),
    "linear_norm": module(chain("Linear(96, 32)", "GroupNorm(4, 32)", "Mish()"), ROWS),
    "swiglu": function("x", "a, b = x.chunk(2, -1); return F.silu(a) * b", "randn(n, 96, **bf16)"),
    # Networks
    "perceptron": module(
        chain("Linear(96, 48)", "GELU()", "Linear(48, 10)", "LogSoftmax(1)"), ROWS
    ),
    "classifier": module(
        chain("Conv2d(1, 4, 3)", "ReLU()", "MaxPool2d(2)", "Flatten()", "Linear(64, 10)"),
        "rand(n, 1, 10, 10)",
    ),
    "weight_norm": module("nn.utils.weight_norm(nn.Linear(96, 8))", ROWS),
    "recurrent": module("nn.GRU(8, 16, batch_first=True)", "randn(n, 5, 8)"),
    "transformer_layer": module(
        "nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, **bf16).eval()",
        "randn(1, n, 32, **bf16)",
    ),
}
