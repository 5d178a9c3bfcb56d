"""The plan of any model: the modules that one kernel could do with fewer passes over memory."""

import inspect
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..channel import explain
from ..importer import import_target
from ..module_facts import module_facts
from ..user_code import MODULE_NAME, UserCode
from .account import Account, Draft, Part, parts_by
from .module_file import Unwritable, module_file
from .trace import Call, Operator, Sketch

# What a GPU's tensor cores do in the time that it reads a byte. It is fixed, so that a rehearsal
# draws the same borders as a card.
OPERATIONS_PER_BYTE = 200
MOST_PRODUCTS = 3
# Of the whole call, between a part's time and its limit.
LEAST_GAIN = 0.005
MOST_TARGETS, MOST_SHAPES = 12, 8
LONGEST_NAME = 24


def _sketches(call: Call) -> list[Sketch]:
    return [leaf for leaf in tree_leaves(call.arguments) if isinstance(leaf, Sketch)]


def _takes_integers(call: Call) -> bool:
    """One call does not show what values an index may have, so no kernel could be checked on all."""
    return not all(it.dtype.is_floating_point or it.dtype == torch.bool for it in _sketches(call))


def _is_fusable(call: Call) -> bool:
    """A product comes along only if what surrounds it costs more, as cuBLAS is hard to beat."""
    if not _sketches(call) or _takes_integers(call):
        return False
    products = [operator for operator in call.operators if operator.operations]
    cost = sum(max(it.bytes, it.operations / OPERATIONS_PER_BYTE) for it in products)
    around = sum(operator.bytes for operator in call.operators if not operator.operations)
    is_small = len(products) <= MOST_PRODUCTS and not any(it.is_attention for it in products)
    return is_small and around > cost


class _Axes:
    """The first tensor's batch, and its tokens if it has three dimensions. Others follow it."""

    def __init__(self, call: Call, most: int) -> None:
        first = _sketches(call)[0].shape
        count = min(most, 2 if len(first) == 3 else min(len(first) - 1, 1))
        self.size = dict(zip(("batch", "tokens")[: max(count, 0)], first))

    def __call__(self, sketch: Sketch) -> dict[int, str]:
        follows = sketch.shape[: len(self.size)] == tuple(self.size.values())
        return dict(enumerate(self.size)) if follows else {}


def _example(sketch: Sketch, device: torch.device) -> Tensor:
    tensor = torch.empty_strided(sketch.shape, sketch.strides, dtype=sketch.dtype, device=device)
    return tensor.zero_()


def _text_of(call: Call, axes: _Axes, device: torch.device) -> str:
    module: Any = call.module
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        raise Unwritable("it has a hook, or another forward")
    args, kwargs = call.arguments
    signature = inspect.signature(module.forward)
    named: dict[str, Any] = {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        kind = signature.parameters[name].kind
        if kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY):
            raise Unwritable("its arguments have no names")
        named |= value if kind == inspect.Parameter.VAR_KEYWORD else {name: value}
    for leaf in tree_leaves(named):
        if not isinstance(leaf, Sketch | bool | int | float | str | torch.dtype | None):
            raise Unwritable(f"it takes a {type(leaf).__name__}")
    args, kwargs = tree_map_only(Sketch, lambda it: _example(it, device), call.arguments)
    facts = module_facts(module, lambda: module(*args, **kwargs))
    return module_file(module, facts, named, axes)


@dataclass
class _Group:
    """Calls that one kernel can serve."""

    text: str
    calls: list[Call] = field(default_factory=list)
    sizes: dict[tuple[Any, ...], list[Call]] = field(default_factory=lambda: defaultdict(list))


def _require_same(text: str, call: Call, sizes: list[dict[str, int]], device: torch.device) -> None:
    """The file must be a target that a night accepts, and compute what the model's module does."""
    request = {"name": "part", "source": "part.py", "entry": "", "source_hash": ""}
    shapes = [",".join(f"{name}={n}" for name, n in size.items()) for size in sizes]
    more = {"files": {"reference.py": text}, "settings": {}, "shapes": shapes, "budget": None}
    module: Any = call.module
    users_file = sys.modules.get(MODULE_NAME)
    try:
        with tempfile.TemporaryDirectory() as folder:
            import_target(Path(folder), request | more)
            code = UserCode(Path(folder), "part.py", "target", {}, device)
        if code.named_axes().keys() != sizes[0].keys():
            raise Unwritable("its sizes cannot vary")
        arguments = code.example({}, [], device)
        state = code.state()
        found, wanted = (
            torch.func.functional_call(
                own,
                {name: tensor.clone() for name, tensor in state.items()},
                *code.spread(tree_map_only(Tensor, Tensor.clone, arguments)),
            )
            for own in (code.function, module)
        )
        torch.testing.assert_close(found, wanted, equal_nan=True)
    except Exception as error:
        raise Unwritable(explain(error).split(". ")[0].rstrip(".")) from None
    finally:
        if users_file:
            sys.modules[MODULE_NAME] = users_file


class _Planner:
    def __init__(self, account: Account, device: torch.device) -> None:
        self.account, self.device = account, device
        self.draft = Draft()
        self.owners: dict[Operator, Part] = {}
        self.reasons: dict[str, str] = {}  # By class, why it is no target.

    def fusable(self, call: Call) -> Iterator[Call]:
        """The outermost such calls inside this one."""
        for child in call.children:
            if _is_fusable(child):
                yield child
            else:
                yield from self.fusable(child)

    def gain(self, calls: list[Call]) -> float:
        pieces = [call.operators for call in calls]
        return self.account.share(pieces) - self.account.least_share(pieces)

    def take(self, calls: list[Call], most_axes: int = 2) -> Generator[str, None, None]:
        """Where a call cannot be a target, its sizes are fixed, and then its parts are tried."""
        groups: dict[str, _Group] = {}
        for call in calls:
            axes = _Axes(call, most_axes)
            try:
                text = _text_of(call, axes, self.device)
            except Unwritable as error:
                self.reasons[type(call.module).__name__] = str(error)
                text = ""
            group = groups.setdefault(text, _Group(text))
            group.calls.append(call)
            group.sizes[tuple(axes.size.items())].append(call)
        inner = [it for call in groups.pop("", _Group("")).calls for it in self.fusable(call)]
        for group in sorted(groups.values(), key=lambda group: -self.gain(group.calls)):
            kind = type(group.calls[0].module).__name__
            if self.gain(group.calls) < LEAST_GAIN or len(self.draft.targets) == MOST_TARGETS:
                continue
            yield f"writing {kind} as a target"
            try:
                self._add(kind, group)
            except Unwritable as error:
                self.reasons[kind] = str(error)
                if most_axes and any(group.sizes):
                    yield from self.take(group.calls, 0)
                else:
                    inner += [it for call in group.calls for it in self.fusable(call)]
        if inner:
            yield from self.take(inner)

    def _add(self, kind: str, group: _Group) -> None:
        shapes = []
        for size, calls in group.sizes.items():
            pieces = [call.operators for call in calls]
            shapes.append((dict(size), self.account.calls(pieces), self.account.share(pieces)))
        shapes = sorted(shapes, key=lambda shape: -shape[2])[:MOST_SHAPES]
        sizes = [size for size, _, _ in shapes]
        defaults = ", ".join(f"{axis}={max(size[axis] for size in sizes)}" for axis in sizes[0])
        text = defaults.join(group.text.rsplit("SIZES", 1))
        _require_same(text, group.calls[0], sizes, self.device)

        spaced = re.sub("(?=[A-Z][a-z])|(?<=[a-z0-9]{2})(?=[A-Z])", " ", kind)
        words = re.findall(r"[a-z][a-z0-9]*", spaced.lower())
        whole = "-".join(words or ["part"])
        stem = f"{whole}-"[: LONGEST_NAME + 1].rsplit("-", 1)[0]  # It ends with a whole word.
        taken = {target["name"] for target in self.draft.targets}
        names = (
            f"{stem}-{number}" if number > 1 else stem for number in range(1, MOST_TARGETS + 1)
        )
        name = next(it for it in names if it not in taken)
        file = name.replace("-", "_") + ".py"
        self.draft.files[file] = text
        paths = list(dict.fromkeys(call.path for call in group.calls))
        self.draft.add(name, file, shapes, binding={"modules": paths})
        self.draft.parts.append(Part(name, [call.operators for call in group.calls]))
        for call in group.calls:
            self.owners |= dict.fromkeys(call.operators, self.draft.parts[-1])


def _label(operator: Operator) -> tuple[str, Any]:
    caller = operator.caller
    if operator.is_attention:
        return "attention", operator
    if caller.module is None:
        return "around the model", caller
    kind = type(caller.module).__name__
    return f"{kind}'s own operators" if caller.children else kind, caller


def _why_untouched(part: Part, reasons: Mapping[str, str]) -> str:
    caller = part.pieces[0][0].caller
    if any(operator.operations for operator in part.pieces[0]):
        return "a library's product is hard to beat"
    if caller.children:
        return "they are no module of their own"
    if _takes_integers(caller):
        return "it takes integers"
    return reasons.get(type(caller.module).__name__, "little to gain")


def draft_plan(
    outermost: Call, account: Account, device: torch.device
) -> Generator[str, None, Draft]:
    planner = _Planner(account, device)
    yield from planner.take(list(planner.fusable(outermost)))
    rest = [operator for operator in outermost.operators if operator not in planner.owners]
    for part in parts_by(_label, rest).values():
        part.why_untouched = _why_untouched(part, planner.reasons)
        planner.draft.parts.append(part)
    return planner.draft
