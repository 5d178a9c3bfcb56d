"""Decode steps on memory that stays in place, so that one CUDA graph replays them all."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import pointwise
from .kernels import Kernels
from .structure import BIASES, HEAD_NORMS, Structure

# Slots ahead of a sequence's end. A cache that grows needs a new graph.
LEAST_ROOM, CAPACITY_STEP = 1024, 256


def capacity_for(length: int, longest: int) -> int:
    wanted = min(longest, length + max(LEAST_ROOM, length // 2))
    return -(-wanted // CAPACITY_STEP) * CAPACITY_STEP


def identity_of(model: Structure, batch: int) -> list[Any]:
    """All that a graph holds of a model."""
    places = [(tensor.data_ptr(), tensor.shape) for tensor in model.tensors()]
    return [batch, model.eps, model.windows, places]


class Steps:
    # What outlives a call made in inference mode must not be an inference tensor.
    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(self, model: Structure, kernels: Kernels, batch: int) -> None:
        self.model, self.batch, self.capacity, self.length = model, batch, 0, 0
        self.identity = identity_of(model, batch)
        self.device = model.embedding.device
        self._kernels = kernels
        self.caches: list[list[Tensor]] = [[] for _ in model.layers]
        self._layers = [
            {name: kernels.layer.placed(tensor) for name, tensor in layer.items()}
            for layer in model.layers
        ]
        (q_width, hidden), intermediate = (
            model.layers[0]["q_weight"].shape,
            len(model.layers[0]["up_weight"]),
        )
        self._tokens = self._empty(batch, dtype=torch.long)
        # The new token's slot, then each row's position.
        self._counts = self._empty(1 + batch, dtype=torch.long)
        self._paddings = self._empty(batch, dtype=torch.long)
        self._first_keys = {
            window: self._empty(batch, dtype=torch.long) for window in set(model.windows) if window
        }
        self._rope = self._empty(2, batch, model.head_dim)
        self._states = [self._empty(batch, hidden) for _ in range(2)]
        self._shared = {
            "cos": self._rope[0],
            "sin": self._rope[1],
            "position": self._counts,
            "queries": self._empty(batch, q_width),
            "attended": self._empty(batch, q_width),
            "residual": self._empty(batch, hidden),
            "activated": self._empty(batch, intermediate),
            # Never read where the model has none.
            **dict.fromkeys(BIASES | HEAD_NORMS, self._empty(q_width)),
        }
        self._head = {
            "norm": kernels.layer.placed(model.norm),
            "weight": kernels.layer.placed(model.head),
            "logits": self._empty(batch, len(model.head)),
        }
        self._run_head = kernels.head and kernels.head.prepare(
            self.device, model.head_size(batch), model.eps
        )

    def _empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self._kernels.layer.empty(shape, dtype or self.model.embedding.dtype, self.device)

    @torch.inference_mode(False)
    @torch.no_grad()
    def reserve(self, capacity: int) -> None:
        """Keeps the first `length` slots."""
        model = self.model
        self._graph: torch.cuda.CUDAGraph | None = None
        self._has_run = False
        size = model.layer_size(self.batch, capacity)
        self._run_layer = self._kernels.layer.prepare(self.device, size, model.eps)
        for cache in self.caches:
            grown = [
                self._empty(self.batch, model.kv_heads, capacity, model.head_dim) for _ in "kv"
            ]
            for new, old in zip(grown, cache):
                new[:, :, : self.length] = old[:, :, : self.length]
            cache[:] = grown
        self._table = self._empty(2, capacity, model.head_dim)
        self.capacity = capacity
        self._fill_table()

    def _fill_table(self) -> None:
        positions = torch.arange(self.capacity, device=self.device)[None]
        torch.cat(self.model.rotary(self._table, positions), out=self._table)

    def begin(self, length: int, paddings: Sequence[int], last_positions: Tensor) -> None:
        """For prompts that fill `length` slots."""
        self.length = length
        self._fill_table()
        self._paddings.copy_(torch.tensor(paddings, device="cpu"))
        self._counts[:1] = length
        self._counts[1:] = last_positions + 1

    def logits_of(self, x: Tensor) -> Tensor:
        self._finish(self._states[0].copy_(x))
        return self._head["logits"]

    def _finish(self, x: Tensor) -> None:
        if self._run_head:
            self._run_head(self._head | {"x": x})
        else:
            normal = pointwise.norm(x, self.model.norm, self.model.eps)
            torch.mm(normal, self.model.head.T, out=self._head["logits"])

    def _launch(self) -> None:
        x, out = self._states
        torch.index_select(self.model.embedding, 0, self._tokens, out=x)
        torch.index_select(self._table, 1, self._counts[1:], out=self._rope)
        for window, first_keys in self._first_keys.items():
            torch.maximum(self._paddings, self._counts[:1] - (window - 1), out=first_keys)
        for weights, (keys, values), seen in zip(self._layers, self.caches, self.model.windows):
            first_keys = self._first_keys[seen] if seen else self._paddings
            own = {"x": x, "out": out, "k_cache": keys, "v_cache": values, "first_keys": first_keys}
            self._run_layer(self._shared | weights | own)
            x, out = out, x
        self._finish(x)
        self._counts.add_(1)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _capture(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Other threads may go on using the GPU.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            self._launch()
        return graph

    def advance(self, tokens: Tensor) -> Tensor:
        """Queues a step, which needs a free slot. The next one overwrites the logits."""
        self._tokens.copy_(tokens)
        # The first step loads the kernels, which a capture must not do.
        if self._has_run and self.device.type == "cuda":
            self._graph = self._graph or self._capture()
            self._graph.replay()
        else:
            self._launch()
        self._has_run = True
        self.length += 1
        return self._head["logits"]
