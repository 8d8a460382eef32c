"""A correct job on four ranks that goes through much of torch.distributed. It prints what it has computed."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))


def train(model, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def sharded_in_two_dimensions():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    model = parallelize_module(network(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    model[1] = checkpoint_wrapper(model[1])
    for part in (model[0], model):
        fully_shard(part, mesh=mesh["data"])
    loss = train(model, torch.optim.SGD(model.parameters(), lr=0.1))
    folder = os.path.join(os.getcwd(), "checkpoint")
    checkpoint.async_save(model.state_dict(), checkpoint_id=folder).result()
    checkpoint.load(model.state_dict(), checkpoint_id=folder)
    return loss


def replicated_with_sharded_optimizer():
    model = DistributedDataParallel(network(), bucket_cap_mb=1e-4, find_unused_parameters=True)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1))


def pipelined():
    stage = PipelineStage(network(), dist.get_rank(), dist.get_world_size(), torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=nn.MSELoss())
    losses = []
    schedule.step(*[torch.randn(8, 8)] * stage.is_first, target=torch.randn(8, 8), losses=losses)
    return sum(loss.item() for loss in losses)


def in_groups_of_their_own():
    pair, _ = dist.new_subgroups(2)
    own = dist.new_group([dist.get_rank()])
    local = dist.new_group(dist.get_process_group_ranks(pair), use_local_synchronization=True)
    value = torch.tensor([float(dist.get_rank())])
    for group in (pair, own, local):
        dist.all_reduce(value, group=group)
    dist.all_reduce(torch.eye(4)[: dist.get_rank() + 1].sum(0).to_sparse())
    return value.item()


dist.init_process_group("gloo")
torch.manual_seed(0)
parts = (sharded_in_two_dimensions, replicated_with_sharded_optimizer, pipelined, in_groups_of_their_own)
results = [None] * dist.get_world_size()
dist.all_gather_object(results, [part() for part in parts])
if dist.get_rank() == 0:
    print(results)
dist.destroy_process_group()
