import torch


def route(logits):  # each token's 8 best of 256 experts, and their weights
    weights, experts = logits.float().softmax(-1).topk(8)
    return weights / weights.sum(-1, keepdim=True), experts


def get_inputs(tokens=4096):
    return torch.randn(tokens, 256, dtype=torch.bfloat16)
