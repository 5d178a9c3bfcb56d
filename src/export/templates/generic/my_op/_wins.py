"""The sizes at which the kernel is used, from those at which it was measured."""

import itertools

from ._signature import Size, read_json

# How far past a size at which it won the kernel is trusted, as a factor on each field.
REACH = 2

# For each field, the least and the most.
Region = dict[str, tuple[int, int]]


def _holds(region: Region, size: Size) -> bool:
    return all(low <= size[field] and size[field] <= high for field, (low, high) in region.items())


def _between(one: Size, other: Size, reach: int) -> Region:
    ends = {field: sorted((one[field], other[field])) for field in one}
    return {field: (-(-low // reach), high * reach) for field, (low, high) in ends.items()}


def _contains(outer: Region, inner: Region) -> bool:
    return all(
        low <= inner[name][0] and inner[name][1] <= high for name, (low, high) in outer.items()
    )


def winning_regions(winners: list[Size], losers: list[Size]) -> list[Region]:
    """Between any two winners, and a little beyond, unless a loser lies there."""
    regions: list[Region] = []
    for one, other in itertools.combinations_with_replacement(winners, 2):
        for region in _between(one, other, REACH), _between(one, other, 1):
            is_known = any(_contains(known, region) for known in regions)
            if not is_known and not any(_holds(region, loser) for loser in losers):
                regions = [known for known in regions if not _contains(region, known)] + [region]
    return regions


MEASURED = read_json("speeds.json")
_REGIONS = winning_regions(
    [entry["size"] for entry in MEASURED if entry["wins"]],
    [entry["size"] for entry in MEASURED if not entry["wins"]],
)


def wins_at(size: Size) -> bool:
    """It only compares, so under torch.compile it guards on a range of sizes."""
    for region in _REGIONS:
        if _holds(region, size):
            return True
    return False
