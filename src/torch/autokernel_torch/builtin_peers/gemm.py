import torch

from . import EAGER, Peers, Size, normals


def inputs(size: Size, device: torch.device) -> list[torch.Tensor]:
    return [normals(device, size[rows], size["k"]) for rows in ("m", "n")]


def peers(size: Size, device: torch.device) -> Peers:
    return {"cuBLAS" if device.type == "cuda" else EAGER: torch.nn.functional.linear}
