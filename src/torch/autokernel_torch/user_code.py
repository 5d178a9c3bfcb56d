"""Finds the operation and its example inputs in the user's file."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from .channel import Refusal
from .reached_code import global_names
from .signature import Size
from .user_file import global_integers, on_device, run_file

MODULE_NAME = "autokernel_reference"
HELPERS = ("get_inputs", "get_init_inputs")


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) is dict:
        return {key: map_tensors(change, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_tensors(change, item) for item in value)
    return value


class _ZerosForEmpty(TorchFunctionMode):
    """What memory happens to hold is no example. Zeros are replaced by random values later."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty):
            result.detach().zero_()
        return result


def _unseeded(seed: int) -> torch.Generator:
    return torch.default_generator


def _without_compiling() -> AbstractContextManager[Any]:
    """The code may use torch.compile. If so, its slow import has been made."""
    is_in_use = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_in_use else nullcontext()


def _may_be_the_operation(value: Any) -> bool:
    """A config, a class of results and a main() are not."""
    if isinstance(value, torch.jit.ScriptFunction):
        return True
    if getattr(value, "__module__", "") != MODULE_NAME or isinstance(value, torch.nn.Module):
        return False
    if inspect.isclass(value):
        return any("__call__" in vars(base) for base in value.__mro__)
    return bool(inspect.signature(value).parameters)


def _globals_of(defined: Any) -> set[str]:
    members = vars(defined).values() if inspect.isclass(defined) else [defined]
    functions = filter(inspect.isfunction, map(inspect.unwrap, members))
    return {name for function in functions for name in global_names(function.__code__)}


class UserCode:
    """`settings` replace global integers and defaults of get_inputs(). `entry` may be empty."""

    def __init__(
        self, folder: Path, source: str, entry: str, settings: Size, device: torch.device
    ) -> None:
        self.source = source
        self.settings = dict(settings)
        self.device = device
        self.text = (folder / "reference.py").read_text(encoding="utf-8")
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        torch.manual_seed(0)
        with on_device(device) as self._default_devices, _ZerosForEmpty():
            self.namespace = self._execute(self.settings)
            self.entry = entry or self._only_entry()
            self.function = self._instantiate()
        self.is_module = isinstance(self.function, torch.nn.Module)
        if self.is_module:
            self.function.to(device)
        try:
            self.parameters = inspect.signature(
                self.function.forward if self.is_module else self.function
            )
        except ValueError:
            raise Refusal(
                f"`{self.entry}` is compiled, by PyTorch or by torch.jit.script. Name a plain "
                "Python function that does the same."
            ) from None
        if "get_inputs" not in self.namespace and "example_inputs" not in self.namespace:
            raise Refusal(
                f"{source} has no example inputs. Add a function such as "
                "`def get_inputs(tokens=4096): return torch.randn(tokens, 1024),`."
            )

    def own_default_device(self) -> AbstractContextManager[Any]:
        """For calls as the user makes them, with no other mode: the file may count on a default."""
        return self.device if self._default_devices else nullcontext()

    def _execute(self, values: Size) -> dict[str, Any]:
        return vars(run_file(self.text, self.source, MODULE_NAME, values))

    def _only_entry(self) -> str:
        if "Model" in self.namespace and "get_init_inputs" in self.namespace:
            return "Model"
        own = {
            name: value
            for name, value in self.namespace.items()
            if callable(value) and not name.startswith("_") and name not in HELPERS
        }
        modules = [name for name, value in own.items() if isinstance(value, torch.nn.Module)]
        defined = [n for n, value in own.items() if _may_be_the_operation(value)]
        # A function that calls a global module is as likely to be meant as that module.
        callers = [name for name in defined if _globals_of(own[name]) & set(modules)]
        choices = modules + callers if modules else defined
        if len(choices) == 1:
            return choices[0]
        if not choices:
            raise Refusal(f"{self.source} defines no function or module to make faster. Add one.")
        raise Refusal(
            f"{self.source} defines {', '.join(choices)}. Say which to make faster, as in "
            f"--target {self.source}:{choices[-1]}"
        )

    def _instantiate(self) -> Any:
        found = self.namespace.get(self.entry)
        if not callable(found):
            raise Refusal(f"{self.source} has no function or module `{self.entry}`. Name another.")
        if not inspect.isclass(found):
            return found
        arguments = self.namespace.get("get_init_inputs", list)()
        try:
            inspect.signature(found).bind(*arguments)
        except TypeError as error:
            raise Refusal(
                f"{self.entry} cannot be built: {error}. Return its constructor's arguments from "
                f"get_init_inputs(), or add `model = {self.entry}(...)` and name that."
            ) from None
        return found(*arguments)

    def named_axes(self) -> dict[str, int]:
        """The parameters of get_inputs() whose default is an integer."""
        if "get_inputs" not in self.namespace:
            return {}
        parameters = inspect.signature(self.namespace["get_inputs"]).parameters
        return {name: p.default for name, p in parameters.items() if type(p.default) is int}

    def require_settings(self) -> None:
        known = [*self.named_axes(), *global_integers(self.namespace)]
        for name in self.settings.keys() - set(known):
            choices = ", ".join(known) or "none"
            raise Refusal(f"{self.source} has no integer `{name}` for --set. It has: {choices}.")

    def global_axes(self) -> dict[str, int]:
        """In a KernelBench file, the global integers that the model is not built from, and that
        are not derived from others."""
        if "get_init_inputs" not in self.namespace:
            return {}

        integers = global_integers(self.namespace)
        fixed = set()
        with on_device(torch.device("meta")):
            usual = repr(self.namespace["get_init_inputs"]())
            for name, value in integers.items():
                changed = self._execute(self.settings | {name: 2 * value + 2})
                if repr(changed["get_init_inputs"]()) != usual:
                    fixed.add(name)
                followers = global_integers(changed).items() - integers.items()
                fixed |= {other for other, _ in followers if other != name}
        return {name: value for name, value in integers.items() if name not in fixed}

    def state(self) -> dict[str, torch.Tensor]:
        """A module's parameters, buffers and other tensors, by their path."""
        if not self.is_module:
            return {}
        found = dict(self.function.named_parameters()) | dict(self.function.named_buffers())
        for prefix, module in self.function.named_modules():
            for name, value in vars(module).items():
                if isinstance(value, torch.Tensor):
                    found[f"{prefix}.{name}".lstrip(".")] = value
        return found

    def example(self, size: Size, resized: Sequence[int], device: torch.device) -> dict[str, Any]:
        """Fresh arguments by parameter name, with the defaults. See Signature.resized."""
        chosen = self.settings | ({} if resized else dict(size))
        named = {name: n for name, n in chosen.items() if name in self.named_axes()}
        # With the file's own seed, every case would have the same indices and masks.
        with (
            on_device(device),
            _ZerosForEmpty(),
            mock.patch.object(torch, "manual_seed", _unseeded),
        ):
            is_changed = chosen.keys() - named.keys() - self.settings.keys()
            namespace = self._execute(chosen) if is_changed else self.namespace
            if "get_inputs" in namespace:
                given = namespace["get_inputs"](**named)
            else:
                given = namespace["example_inputs"]
        if given is None:
            raise Refusal("get_inputs() returns nothing. Have it return the arguments.")
        arguments = map_tensors(lambda tensor: _moved(tensor, device), self._bind(given))
        return _with_rows(arguments, resized, size["rows"]) if resized else arguments

    def _bind(self, given: Any) -> dict[str, Any]:
        args = given if isinstance(given, tuple | list) else [given]
        args, kwargs = ([], given) if isinstance(given, dict) else (args, {})
        try:
            bound = self.parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise Refusal(
                f"the example inputs do not fit {self.entry}{self.parameters}: {error}. Give a "
                "tuple of its arguments, or a dict of them by name."
            ) from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def spread(self, arguments: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments by parameter name, as they are passed."""
        bound = self.parameters.bind_partial()
        bound.arguments.update(arguments)
        return bound.args, bound.kwargs

    def _with_ties(self, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """functional_call's own tying does not restore a submodule that has two names."""
        given = {id(own): state[path] for path, own in self.state().items() if path in state}
        tied = dict(state)
        for prefix, module in self.function.named_modules():
            for name, own in (module._parameters | module._buffers).items():
                if id(own) in given:
                    tied[f"{prefix}.{name}".lstrip(".")] = given[id(own)]
        return tied

    def call(
        self, arguments: Mapping[str, Any], state: dict[str, torch.Tensor], device: torch.device
    ) -> Any:
        args, kwargs = self.spread(arguments)
        with torch.no_grad(), on_device(device), _without_compiling():
            if self.is_module:
                return torch.func.functional_call(
                    self.function, self._with_ties(state), args, kwargs, tie_weights=False
                )
            return self.function(*args, **kwargs)


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The meta device is where strides are read, and to() would close a slice's gaps."""
    if device.type != "meta" or tensor.is_meta or tensor.layout != torch.strided:
        return tensor.to(device)
    moved = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    return torch.nn.Parameter(moved, False) if isinstance(tensor, torch.nn.Parameter) else moved


def _with_rows(arguments: dict[str, Any], resized: Sequence[int], rows: int) -> dict[str, Any]:
    """Draws that many rows from the example's, the same ones from each tensor."""
    draws = torch.rand(rows, dtype=torch.float64, device="cpu")
    position = -1

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal position
        position += 1
        if position not in resized:
            return tensor
        drawn = tensor.detach()[(draws * len(tensor)).long().to(tensor.device)]
        return tensor.new_empty_strided(drawn.shape, tensor.stride()).copy_(drawn)

    return map_tensors(resize, arguments)
