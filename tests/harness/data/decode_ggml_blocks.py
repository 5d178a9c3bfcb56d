"""Exits with 1 unless ggml-matvec's problem.cuh decodes random blocks exactly as gguf does."""

import pathlib
import subprocess
import sys
import tempfile

import gguf
import numpy

PROGRAM = """
#include <cstdio>
#define __device__
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
#include "problem.cuh"
int main() {
  for (ak::Block block; std::fread(&block, sizeof block, 1, stdin) == 1;) {
    for (int i = 0; i < ak::Block::kWeights; ++i) {
      const float weight = block.weight(i).value();
      std::fwrite(&weight, sizeof weight, 1, stdout);
    }
  }
}
"""


def decode(
    target: pathlib.Path, kind: gguf.GGMLQuantizationType, span_bytes: int, blocks: numpy.ndarray
) -> numpy.ndarray:
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "autokernel").mkdir()
        (folder / "autokernel/parameters.cuh").write_text(
            f"namespace ak {{ constexpr int kType = {kind.value}, kSpanBytes = {span_bytes}; }}"
        )
        (folder / "main.cpp").write_text(PROGRAM)
        subprocess.run(
            ["c++", "-std=c++20", "-I.", "-I", target, "main.cpp"], cwd=folder, check=True
        )
        output = subprocess.check_output(folder / "a.out", input=blocks.tobytes())
    return numpy.frombuffer(output, numpy.float32).reshape(len(blocks), -1)


for type_name in ["Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]:
    kind = gguf.GGMLQuantizationType[type_name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = numpy.random.default_rng(kind.value).integers(0, 256, (1000, size), numpy.uint8)
    with numpy.errstate(invalid="ignore"):
        expected = gguf.dequantize(blocks, kind)
    finite = numpy.isfinite(expected).all(axis=1)
    found = decode(pathlib.Path(sys.argv[1]).resolve(), kind, 256 // weights * size, blocks)
    if finite.sum() < 900 or not numpy.array_equal(found[finite], expected[finite]):
        sys.exit(f"{type_name} is decoded wrongly")
