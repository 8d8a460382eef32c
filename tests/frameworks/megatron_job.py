"""Megatron-Core's tensor parallelism, with the bugs that its users report."""

import torch
import torch.distributed as dist

torch.cuda.current_device = lambda: "cpu"
# Megatron-Core still asks for this, and then uses torch.compile.
torch.jit.script = lambda function: function

from launching import main  # noqa: E402
from megatron.core import ModelParallelConfig, parallel_state, tensor_parallel  # noqa: E402


def job(rank, bug):
    dist.init_process_group("gloo")
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=3)
    torch.manual_seed(0)
    settings = {
        "config": ModelParallelConfig(tensor_model_parallel_size=3, use_cpu_initialization=True),
        "init_method": torch.nn.init.normal_,
        "bias": False,
    }
    up = tensor_parallel.ColumnParallelLinear(6, 12, **settings)
    down = tensor_parallel.RowParallelLinear(12, 6, input_is_parallel=True, skip_bias_add=False, **settings)
    optimizer = torch.optim.SGD([up.weight, down.weight], lr=0.001)
    for step in range(3):
        length = 5 if bug == "own_batch" and (rank, step) == (1, 2) else 4
        output, _ = down(up(torch.randn(length, 2, 6))[0])  # @own_batch
        loss = output.square().mean()
        if bug == "sample_on_main" and rank == 0 and step == 1:  # @sample_on_main
            down(up(torch.randn(4, 2, 6))[0])  # @sample_on_main
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if bug != "local_nan_skip" or (rank, step) != (2, 1):  # @local_nan_skip
            dist.all_reduce(loss.detach().clone(), group=parallel_state.get_model_parallel_group())  # @local_nan_skip
        dist.barrier()
    dist.destroy_process_group()
    return loss.item()


if __name__ == "__main__":
    main(job, ranks=3)
