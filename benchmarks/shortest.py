"""The shortest job that uses all of oddrank's parts for PyTorch."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.all_reduce(torch.nn.Linear(4, 4)(torch.ones(4)).detach())
dist.destroy_process_group()
