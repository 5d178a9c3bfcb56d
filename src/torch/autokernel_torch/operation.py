"""The user's code as a kernel sees it: named tensors in, named tensors out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from .channel import Refusal
from .signature import Signature, Size, build, tensors_in
from .user_code import UserCode

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Inputs:
    size: Size
    tensors: Tensors
    scalars: dict[str, float]

    def changed(self, tensors: Tensors) -> "Inputs":
        return replace(self, tensors=self.tensors | tensors)


def use_device(device: torch.device) -> torch.device:
    if device.type == "cuda" and not torch.cuda.is_available():
        raise Refusal(
            f"PyTorch {torch.__version__} cannot use the GPU. Install a build for this "
            "machine's CUDA driver, or name another Python with --python PATH."
        )
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


class Operation:
    def __init__(self, code: UserCode, signature: Signature) -> None:
        self.code = code
        self.signature = signature
        self.function = code.function
        self.device = code.device
        self.read = [spec for spec in signature.tensors if spec.is_read]
        self.written = [spec for spec in signature.tensors if spec.is_written]

    @classmethod
    def load(cls, folder: str | Path, device: torch.device) -> "Operation":
        """From an imported target's folder."""
        use_device(device)
        signature = Signature.parse((Path(folder) / "signature.json").read_text(encoding="utf-8"))
        code = UserCode(Path(folder), signature.source, signature.entry, signature.settings, device)
        return cls(code, signature)

    def _arguments(self, size: Size) -> dict[str, Any]:
        axes = {name: size[name] for name in self.signature.axes}
        return self.code.example(axes, self.signature.resized, self.device)

    def example(self, size: Size) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Fresh arguments for `function`, as the user's file makes them."""
        return self.code.spread(self._arguments(size))

    def given(self, size: Size) -> Inputs:
        """The same by tensor, with the module's own."""
        tensors = tensors_in({"dict": self.signature.arguments}, self._arguments(size))
        state = self.code.state()
        tensors |= {spec.name: state[spec.state] for spec in self.read if spec.state}
        tensors = {name: tensor.detach().to(self.device) for name, tensor in tensors.items()}
        self._require_shapes(tensors, size)
        return Inputs(size, tensors, self.signature.example_scalars)

    def call(self, inputs: Inputs) -> Tensors:
        """Every tensor that the code writes. The inputs stay as they are."""
        tensors = dict(inputs.tensors)
        tensors |= {spec.name: tensors[spec.name].clone() for spec in self.written if spec.is_read}
        arguments = build({"dict": self.signature.arguments}, tensors | inputs.scalars, inputs.size)
        state = {spec.state: tensors[spec.name] for spec in self.read if spec.state}
        result = self.code.call(arguments, state, self.device)
        tensors = tensors_in(self.signature.result, result) | tensors
        results = {spec.name: tensors[spec.name] for spec in self.written}
        self._require_shapes(results, inputs.size)
        return results

    def _require_shapes(self, tensors: Tensors, size: Size) -> None:
        for spec in self.signature.tensors:
            if spec.name in tensors and list(tensors[spec.name].shape) != spec.layout(size)[0]:
                raise Refusal(
                    f"`{spec.name}` does not always have the shape [{', '.join(spec.shape)}]. A "
                    "kernel needs shapes that follow from the sizes alone, not from values or "
                    "chance: pad it, or keep the size fixed with --set."
                )
