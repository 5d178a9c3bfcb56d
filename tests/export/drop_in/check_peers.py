"""The peers of the built-in targets, at the CPU device's sizes. Put src/torch on PYTHONPATH."""

import functools
import importlib
import unittest
from unittest import mock

import torch
from autokernel_torch import peers
from autokernel_torch.card_turns import CardTurns

ATTENTION = {"batch": 2, "q_len": 3, "kv_len": 5, "q_heads": 4, "kv_heads": 2, "head_dim": 8}
LAYER = {"batch": 3, "hidden": 16, "intermediate": 24, "kv_heads": 2, "capacity": 9, "keys": 7}
LAYER |= {"padded": 1, "fp16": 1, "head_dim": 8, "group": 2, "bias": 1, "qk_norm": 1}
SIZES = {
    "gemm": {"m": 3, "n": 8, "k": 16},
    "rmsnorm": {"rows": 3, "width": 16},
    "gqa_attn": ATTENTION,
    "output_head": {"batch": 2, "hidden": 8, "vocabulary": 21, "fp16": 0},
    "decoder_layer": LAYER,
}
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def builtin(name):
    return importlib.import_module(f"autokernel_torch.builtin_peers.{name}")


class BuiltIn(unittest.TestCase):
    def test_each_peer_is_timed(self):
        backend = "inductor" if DEVICE.type == "cuda" else "eager"
        with mock.patch("torch.compile", functools.partial(torch.compile, backend=backend)):
            for name, size in SIZES.items():
                told = []
                timer = peers.Timer(CardTurns(told.append))
                request = {"builtin": name, "size": size, "device": str(DEVICE), "seconds": 170}
                for peer in timer(request)["peers"]:
                    with self.subTest(target=name, peer=peer):
                        self.assertTrue(0 < timer(request | {"peer": peer})["us"] < 1e6)
                turns = [message["needs_card"] for message in told]
                is_compiled = peers.COMPILED in timer(request)["peers"]
                self.assertEqual(turns[:3], [True, False, True] if is_compiled else [True], name)
                self.assertTrue(turns[-1])

    def test_attention_is_aligned_to_the_last_key(self):
        attention = builtin("gqa_attn")
        q, k, v = attention.inputs(ATTENTION, DEVICE)
        v[:] = torch.arange(5).view(5, 1, 1)
        for attend in attention.peers(ATTENTION, DEVICE).values():
            self.assertEqual(attend(0 * q, k, v)[0, :, 0, 0].tolist(), [1, 1.5, 2])


if __name__ == "__main__":
    unittest.main()
