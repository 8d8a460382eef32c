"""DeepSpeed's ZeRO-3, with the bugs that its users report."""

import os
import sys

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
from launching import main
from torch import nn

# Its operator for shared memory would take minutes to compile.
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.text, self.head = nn.Linear(8, 8), nn.Linear(8, 16), nn.Linear(16, 1)

    def forward(self, x, has_image=True):
        if has_image:  # @batch_without_image
            x = self.vision(x)  # @batch_without_image
        return self.head(self.text(x))


def job(rank, bug):
    torch.manual_seed(0)
    model = Captioner()
    zero = {
        "stage": 3,
        "stage3_param_persistence_threshold": 0,
        "stage3_prefetch_bucket_size": 0,
        "reduce_bucket_size": 1000,
    }
    settings = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": zero, "zero_allow_untested_optimizer": True}
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=settings)
    torch.manual_seed(rank)
    for step in range(3):
        loss = engine(torch.randn(4, 8), bug != "batch_without_image" or (rank, step) != (1, 0)).square().mean()
        engine.backward(loss)
        engine.step()
    if bug != "save_on_main" or rank == 0:  # @save_on_main
        engine.save_checkpoint("checkpoint")  # @save_on_main
    if bug != "gather_on_main" or rank == 0:  # @gather_on_main
        with deepspeed.zero.GatheredParameters(model.head.weight):  # @gather_on_main
            model.head.weight.sum()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return loss.item()


if __name__ == "__main__":
    main(job, ranks=3)
