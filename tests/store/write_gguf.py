"""Writes a tensor of each type with the gguf package, whole and split, and lists what it reads."""

import pathlib
import sys

import gguf
import numpy

# Q8_1 is for activations, and is in no file.
TYPES = [kind for kind in gguf.GGML_QUANT_SIZES if kind.name != "Q8_1"]


def write(path, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list([f"token {i}" for i in range(1000)])
    writer.add_token_scores([0.5] * 1000)
    writer.add_chat_template("long " * 1000)
    writer.add_rope_freq_base(5e5)
    writer.add_add_bos_token(True)
    for rows, kind in enumerate(TYPES, 2):
        values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = numpy.zeros((rows, 512 // values * block_bytes), numpy.uint8)
        writer.add_tensor(f"blk.{rows}.attn_q.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


folder = pathlib.Path(sys.argv[1])
write(folder / "whole.gguf")
write(folder / "split.gguf", split_max_tensors=len(TYPES) // 3 + 1)
for tensor in gguf.GGUFReader(folder / "whole.gguf").tensors:
    print(tensor.name, tensor.tensor_type.name, *tensor.shape, tensor.n_bytes)
