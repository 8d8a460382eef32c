"""Data-parallel training in which one rank skips a bad batch, and with it a collective.

oddrank run -- torchrun --standalone --nproc-per-node 3 examples/skipped_all_reduce.py [--fixed]
"""

import sys

import torch
import torch.distributed as dist


def load_batch(step: int) -> torch.Tensor:
    batch = torch.randn(16, 8)
    if (dist.get_rank(), step) == (1, 3):
        batch[0, 0] = float("nan")
    return batch


def main() -> None:
    dist.init_process_group("gloo")
    weights = torch.zeros(8, requires_grad=True)
    for step in range(6):
        loss = (load_batch(step) @ weights - 1).square().mean()
        is_usable = loss.isfinite().float()
        if "--fixed" in sys.argv:
            dist.all_reduce(is_usable, op=dist.ReduceOp.MIN)
        if is_usable:
            (gradient,) = torch.autograd.grad(loss, weights)
            dist.all_reduce(gradient)
            weights.data -= 0.01 * gradient
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
