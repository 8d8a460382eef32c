"""A user's tests, for `pytest --oddrank`."""

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from spawner import join
from torch.testing._internal.common_distributed import MultiProcessTestCase


def train(rank, folder, fault):
    join(folder, "store", rank, 2)
    if fault == "deadlock":
        dist.recv(torch.ones(1), 1 - rank)
    dist.all_reduce(torch.ones(4), op=dist.ReduceOp.MAX if fault == "silent" and rank else dist.ReduceOp.SUM)
    dist.destroy_process_group()


def test_deadlock(tmp_path):
    mp.start_processes(train, (tmp_path, "deadlock"), nprocs=2, start_method="fork")


def test_silent(tmp_path):
    mp.start_processes(train, (tmp_path, "silent"), nprocs=2, start_method="fork")


def test_healthy(tmp_path):
    mp.start_processes(train, (tmp_path, None), nprocs=2, start_method="fork")


def test_without_ranks():
    assert torch.ones(2).sum() == 2


class TestAsPyTorchDoes(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_spawned_deadlock(self):
        dist.init_process_group("gloo", store=dist.FileStore(self.file_name, 2), rank=self.rank, world_size=2)
        dist.recv(torch.ones(1), 1 - self.rank)
