"""The values that a kernel is checked on. Example inputs alone hide most faults: torch.rand is
never negative, and a weight of ones may as well be left out."""

import torch

from .operation import Inputs, Operation, Tensors
from .signature import ANY_VALUES, SHUFFLED, Size, TensorSpec, evaluate

FAMILIES = {
    "example": "values like the example's",
    "either_sign": "values of either sign",
    "large": "large values",
    "tiny": "tiny values, where an epsilon matters",
    "negative": "large negative values",
    "zeros": "rows of zeros",
    "outliers": "a few huge values",
    "overflow": "values whose sum overflows fp16",
    "cancel_in_rows": "large values that cancel along the last dimension",
    "cancel_across": "large values that cancel along another dimension",
    "ends": "huge values at both ends of each long dimension",
    "masked": "logits of which some are masked with -inf",
    "rare_indices": "negative, ignored or larger indices",
    "offset": "values close to a mean that is far from zero",
}
# Past where exp() overflows fp32, for one value in six.
LARGE = 64.0
# Along a shorter dimension, ordinary values show an element that is left out.
LONG_DIMENSION = 64
# Below an epsilon of 1e-8, as an optimiser has. Its fourth power is still a normal fp32.
VANISHING = 1e-9


def families_of(specs: list[TensorSpec]) -> dict[str, str]:
    """Those that apply. The harness names a family by its position among them."""
    applies = {
        "masked": any(spec.may_be_masked for spec in specs),
        "rare_indices": any(spec.has_rare_indices for spec in specs),
    }
    return {id: name for id, name in FAMILIES.items() if applies.get(id, True)}


def narrowed(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    most = torch.finfo(dtype).max
    return values.clamp(-most, most).to(dtype)


def _ordinary(spec: TensorSpec, given: torch.Tensor, keeps_signs: bool) -> torch.Tensor:
    """Fresh values of the example's magnitude, in fp32."""
    values = given.float()
    noise = torch.randn(values.shape, device=values.device)
    magnitude = float(values.square().mean().sqrt())
    if magnitude == 0:
        return 0.25 * (noise if spec.values == ANY_VALUES else noise.abs())
    if keeps_signs or spec.values != ANY_VALUES:
        return noise.mul_(0.25).exp_().mul_(values)
    return noise.mul_(magnitude)


def _scaled_to(values: torch.Tensor, magnitude: float) -> torch.Tensor:
    return values * (magnitude / values.square().mean().sqrt().clamp(min=1e-20))


def _with_huge_ends(values: torch.Tensor) -> torch.Tensor:
    """A tail that a maximum, a variance or a softmax leaves out hardly ever matters otherwise."""
    factors = torch.ones_like(values)
    for dim, length in enumerate(values.shape):
        if length >= LONG_DIMENSION:
            factors.movedim(dim, 0)[:: length - 1] *= 32
    return values * factors.clamp_(max=32 * 32)


def _offset(values: torch.Tensor, dtype: torch.dtype, is_signed: bool) -> torch.Tensor:
    """Here E[x^2] - E[x]^2 cancels, and whole rows lie in the tail of an activation."""
    shape = (*values.shape[:-1], 1) if torch.rand(()) < 0.5 else ()
    means = torch.empty(shape, device=values.device).uniform_(4, 40)
    means = means * (torch.randn_like(means).sign() if is_signed else values.sign())
    spread = max(2.0**-12, 8 * torch.finfo(dtype).eps) if dtype.itemsize > 1 else 0.125
    return (means * (1 + spread * torch.randn_like(values))).view(values.shape)


def _masked(logits: torch.Tensor, whole_rows: bool) -> torch.Tensor:
    """A running maximum that starts at -inf gives NaN on these, and so does a tile with no value.
    Half of the rows are padded at one end or both."""
    draws = torch.rand(logits.shape, device=logits.device)
    first, last, kind = torch.rand(3, *logits.shape[:-1], 1, device=logits.device)
    places = torch.linspace(0, 1, logits.shape[-1], device=logits.device)
    is_padding = (places < first * (kind < 0.3)) | ((places > last) & (kind > 0.2) & (kind < 0.5))
    draws = torch.where(is_padding, draws / 4, draws)
    is_kept = (draws >= 0.25) | (draws == draws.amax(-1, True))
    return logits.masked_fill(~is_kept | ((kind > 0.8) & whole_rows), -torch.inf)


def _hardened(values: torch.Tensor, family: str, is_signed: bool) -> torch.Tensor:
    if family == "large":
        return _scaled_to(values, LARGE)
    if family == "tiny":
        return _scaled_to(values, 1e-3)
    if family == "negative" and is_signed:
        return -2 * LARGE - _scaled_to(values, LARGE).abs()
    if family == "outliers":
        is_huge = torch.rand_like(values) < 1 / min(256, max(values.numel() // 4, 1))
        return torch.where(is_huge, 300 * values, values)
    if family == "ends":
        return _with_huge_ends(values)
    return values


def _cancel(tensors: Tensors, first: str, dim: int) -> None:
    """Gives the first tensor huge halves of opposite sign along `dim`. The others get equal
    halves along any dimension of that length, so that their products with it cancel too."""
    length = tensors[first].shape[dim]
    half = length // 2
    for name, tensor in tensors.items():
        dims = [dim] if name == first else [d for d, n in enumerate(tensor.shape) if n == length]
        for moved in (tensor.movedim(d, -1) for d in dims):
            low, high = moved[..., :half], moved[..., half : 2 * half]
            if name != first:
                high.copy_(low)
                continue
            is_huge = torch.arange(half, device=tensor.device) % 8 != 0
            low.copy_(torch.where(is_huge, LARGE * low, low))
            high.copy_(torch.where(is_huge, -low, high))


def _harden(tensors: Tensors, specs: list[TensorSpec], family: str) -> None:
    """A module's weights stay ordinary, or nearly all would overflow."""
    data = [spec for spec in specs if not spec.state and spec.role != "weight"]
    if not data:
        return
    first = next((spec for spec in data if tensors[spec.name].dim() > 0), data[0])
    shape = tensors[first.name].shape
    device = tensors[first.name].device
    is_zero = torch.rand(shape[:-1], device=device).unsqueeze(-1) < 0.5
    is_vanishing = family == "tiny" and bool(torch.rand(()) < 0.5)
    for spec in data:
        values = tensors[spec.name]
        if values.shape != shape:
            is_like_first = values.dim() > 1 and family in ("large", "tiny", "outliers", "ends")
            tensors[spec.name] = _hardened(values, family, False) if is_like_first else values
        elif is_vanishing and spec.dtype in ("float32", "bfloat16"):
            tensors[spec.name] = _scaled_to(values, VANISHING)
        elif family == "zeros":
            # A variance may be zero too. But it may be a divisor, so some of those rows keep it.
            is_kept = spec.values != ANY_VALUES and torch.rand(is_zero.shape, device=device) < 0.5
            tensors[spec.name] = torch.where(is_zero > is_kept, 0, values).view(shape)
        elif family == "offset":
            tensors[spec.name] = _offset(values, spec.torch_dtype, spec.values == ANY_VALUES)
        elif family == "overflow":
            magnitude = 6e3 if spec.dtype == "float16" else 1e5
            tensors[spec.name] = _scaled_to(values, magnitude).abs()
        else:
            tensors[spec.name] = _hardened(values, family, spec.values == ANY_VALUES)
    if family.startswith("cancel") and shape and first.values == ANY_VALUES:
        others = [d for d in range(len(shape) - 1) if shape[d] > 1]
        is_across = family == "cancel_across" and others
        _cancel(
            tensors, first.name, others[int(torch.randint(len(others), ()))] if is_across else -1
        )


def _shuffled(given: Inputs, names: list[str]) -> Inputs:
    """Or a kernel could take positions for 0, 1, 2 and so on, and a mask for a causal one. Tensors
    of one length keep step, since together they may name distinct places."""
    orders: dict[int, torch.Tensor] = {}
    shuffled = {}
    for name in names:
        tensor = given.tensors[name]
        length = tensor.shape[-1]
        if length not in orders:
            orders[length] = torch.randperm(length, device=tensor.device)
        shuffled[name] = tensor[..., orders[length]]
    return given.changed(shuffled)


def _softened(tensor: torch.Tensor) -> torch.Tensor:
    """Labels that are all 0 or 1 in the example may be smoothed or mixed in use."""
    if not tensor.is_floating_point() or tensor.itemsize == 1:
        return tensor
    if not ((tensor == 0) | (tensor == 1)).all():
        return tensor
    return tensor.lerp(tensor.roll(1, -1), float(torch.rand(())))


def _with_rare_indices(indices: torch.Tensor, spec: TensorSpec, size: Size) -> torch.Tensor:
    draws = torch.rand(indices.shape, device=indices.device)
    if spec.wraps_at:
        indices = torch.where(draws > 0.7, indices - evaluate(spec.wraps_at, size), indices)
    for position, value in enumerate(spec.rare_values):
        is_chosen = (draws / 0.4 * len(spec.rare_values)).floor() == position
        indices = indices.masked_fill(is_chosen, value)
    return indices


def vary(given: Inputs, specs: list[TensorSpec], family: str) -> Inputs:
    """New values of a family for those of the tensors that may take them."""
    if family != "example":
        given = _shuffled(given, [spec.name for spec in specs if spec.values == SHUFFLED])
    if family in ("large", "outliers", "offset"):
        labels = [spec.name for spec in specs if spec.values == SHUFFLED and not spec.state]
        given = given.changed({name: _softened(given.tensors[name]) for name in labels})
    for spec in specs:
        if family == "rare_indices" and spec.has_rare_indices:
            rare = _with_rare_indices(given.tensors[spec.name], spec, given.size)
            given = given.changed({spec.name: rare})
    specs = [spec for spec in specs if spec.takes_new_values]
    fresh = {
        spec.name: _ordinary(spec, given.tensors[spec.name], family == "example" and not spec.state)
        for spec in specs
    }
    _harden(fresh, specs, family)
    fresh = {spec.name: narrowed(fresh[spec.name], spec.torch_dtype) for spec in specs}
    if family == "masked":
        fresh |= {
            spec.name: _masked(fresh[spec.name], spec.may_be_all_masked)
            for spec in specs
            if spec.may_be_masked
        }
    return given.changed(fresh)


def draw(operation: Operation, size: Size, family: str, seed: int) -> Inputs:
    torch.manual_seed(seed)
    given = operation.given(size)
    torch.manual_seed(seed ^ 1)  # The user's file may have set a seed of its own.
    return vary(given, operation.read, family)
