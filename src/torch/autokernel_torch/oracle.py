"""Makes the harness's inputs and judges a kernel's results. Tensors pass through shared memory."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from .accuracy import Findings, Reference
from .channel import Message, Refusal, explain, serve
from .exchange_memory import ExchangeMemory
from .families import draw, families_of
from .least_bytes import least_bytes
from .operation import Inputs, Operation
from .self_test import self_test
from .signature import Size, TensorSpec

ALWAYS_CACHED_BYTES = 1 << 30
# Counted in distinct sizes. Code with a rule such as q_len <= kv_len declines about half.
MOST_DECLINED_PER_JUDGED = 8

SizeKey = tuple[tuple[str, int], ...]


class Declined(Exception):
    """The user's own code fails, as it may at a size that the user has not named."""


@contextmanager
def _users_turn() -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        raise Declined from error


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """Integers, which have every operation that fp8 lacks, and no NaN."""
    types = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(types[tensor.element_size()])


def _scatter(flat: torch.Tensor, spec: TensorSpec, size: Size, values: torch.Tensor) -> None:
    shape, strides = spec.layout(size)
    once = tuple(slice(0, 1 if stride == 0 else None) for stride in strides)
    _bits(flat).as_strided(shape, strides)[once].copy_(_bits(values)[once])


def _leave_room() -> None:
    """The harness has tensors of its own on the card. But allocating anew is slow."""
    cached = torch.cuda.memory_reserved()
    if cached <= ALWAYS_CACHED_BYTES:
        return
    free, total = torch.cuda.mem_get_info()
    if free < total / 2:
        torch.cuda.empty_cache()


class Oracle:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.memory = ExchangeMemory()
        self.judged: set[SizeKey] = set()
        self.declined: dict[SizeKey, str] = {}  # With the kind of error.

    def answer(self, request: Message) -> Message:
        if "size" not in request:
            return getattr(self.memory, request["call"])(request)
        size = tuple(request["size"].items())
        try:
            answer = getattr(self, request["call"])(request)
            if request["call"] == "compare":
                self.judged.add(size)
            return answer
        except (Declined, torch.cuda.OutOfMemoryError) as error:
            cause = error.__cause__ or error
            if not request["may_decline"]:
                raise cause from None
            self.declined[size] = type(cause).__name__
            if len(self._never_judged()) > MOST_DECLINED_PER_JUDGED * max(len(self.judged), 1):
                raise Refusal(
                    "the reference fails at nearly all hidden sizes, so no kernel can be checked. "
                    f"Keep an axis fixed with --set, or mend this: {explain(cause)}"
                ) from None
            return {}
        finally:
            if self.operation.device.type == "cuda":
                # Nothing of ours may run while a kernel is timed.
                torch.cuda.synchronize()
                _leave_room()

    def _never_judged(self) -> list[str]:
        return [error for size, error in self.declined.items() if size not in self.judged]

    def coverage(self, _: Message) -> Message:
        """An error's text is left out, since it may name a hidden size."""
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # The checks are over, and others may have the card next.
        errors = self._never_judged()
        text = (
            f"{len(errors)} of {len(errors) + len(self.judged)} sizes, at which the reference "
            f"itself fails with {' or '.join(sorted(set(errors)))}. A drop-in takes your own "
            "code at sizes that were not checked. To use the kernel at more, mend the code, or keep "
            "an axis fixed with --set."
        )
        return {
            "unchecked": text if errors else "",
            "has_gaps": bool(set(errors) - {torch.cuda.OutOfMemoryError.__name__}),
            "checked_sizes": [dict(size) for size in self.judged],
        }

    def least_bytes(self, request: Message) -> Message:
        with _users_turn():
            return {"bytes": least_bytes(self.operation, request["size"], request["seed"])}

    def _shared(self, offset: int, spec: TensorSpec, elements: int) -> torch.Tensor:
        return self.memory.view(offset, spec.torch_dtype, elements)

    def fill(self, request: Message) -> Message:
        """With a `pool`, a tensor whose order does not matter is only sampled, and named."""
        size = request["size"]
        family = list(families_of(self.operation.read))[request["family"]]
        with _users_turn():
            inputs = draw(self.operation, size, family, request["seed"])
        sampled = []
        for spec in self.operation.read:
            values = inputs.tensors[spec.name]
            offset, span = request["inputs"][spec.name], spec.span(size)
            if request["pool"] and spec.takes_new_values:
                count = min(request["pool"], span)
                drawn = torch.randint(values.numel(), (count,), device=values.device)
                _bits(self._shared(offset, spec, count)).copy_(_bits(values).take(drawn))
                sampled.append(spec.name)
                continue
            # All ones are a NaN, which shows a kernel that reads the gaps between the rows.
            flat = values.new_empty(span)
            flat.view(torch.uint8).fill_(0xFF if values.is_floating_point() else 0)
            _scatter(flat, spec, size, values)
            self._shared(offset, spec, span).copy_(flat)
        return {"sampled": sampled}

    def compare(self, request: Message) -> Message:
        size = request["size"]
        torch.manual_seed(request["seed"])

        def fetch(specs: list[TensorSpec], offsets: dict[str, int]) -> dict[str, torch.Tensor]:
            return {
                spec.name: self._shared(offsets[spec.name], spec, spec.span(size))
                .to(self.operation.device, copy=True)
                .as_strided(*spec.layout(size))
                for spec in specs
            }

        before = fetch(self.operation.read, request["inputs"])
        found = fetch(self.operation.written, request["results"])
        inputs = Inputs(size, before, request["scalars"])
        try:
            findings = Reference(self.operation, inputs).judge(found)
        except Exception:
            with _users_turn():
                self.operation.call(inputs)
            raise
        in_place = [spec for spec in self.operation.written if spec.is_read]
        return _as_message(findings) | {
            "wrote_gaps": any(
                _gaps_differ(s, size, before[s.name], found[s.name]) for s in in_place
            )
        }

    def self_test(self, request: Message) -> Message:
        try:
            return {"worst": self_test(self.operation, request["size"], request["seed"])}
        except Refusal as refusal:
            return {"failure": str(refusal)}


def _gaps_differ(spec: TensorSpec, size: Size, before: torch.Tensor, after: torch.Tensor) -> bool:
    span = spec.span(size)
    if span == before.numel():
        return False
    differs = _bits(before).as_strided([span], [1]) != _bits(after).as_strided([span], [1])
    differs.as_strided(*spec.layout(size)).fill_(False)
    return bool(differs.any())


def _as_message(findings: Findings) -> Message:
    # JSON has no infinity.
    worst = findings.worst if math.isfinite(findings.worst) else None
    return dataclasses.asdict(findings) | {"worst": worst}


def main() -> None:
    folder = Path(sys.argv[-1])
    oracles: list[Oracle] = []

    def handle(request: Message) -> Message:
        if oracles:
            return oracles[0].answer(request)
        if not request:  # It only waits for the imports.
            return {}
        device = torch.device(request["device"])
        if device.type == "cpu":
            torch.set_num_threads(1)  # Its sizes are small, and workers run side by side.
        oracles.append(Oracle(Operation.load(folder, device)))
        return {}

    serve(handle)
