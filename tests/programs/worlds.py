"""Jobs with several worlds, or with worlds that change. A comment with the scenario's name marks the line to report."""

import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from spawner import FORK, join, main, spawn
from torch.distributed import distributed_c10d as c10d


def reduce_and_leave():
    dist.all_reduce(torch.ones(4))
    dist.destroy_process_group()


def side_by_side(folder, is_faulty):
    """The stores differ only in their folders, beneath a prefix."""

    def run(index):
        world, rank = [(0, 0), (1, 1), (1, 0), (0, 1)][index]
        time.sleep(0.1 * index)
        os.makedirs(f"{folder}/{world}", exist_ok=True)
        store = dist.PrefixStore("job", dist.FileStore(f"{folder}/{world}/store", 2))
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        if world == 0:
            dist.barrier()
        elif not (is_faulty and rank == 1):
            dist.all_reduce(torch.ones(4))  # @side_by_side
        dist.destroy_process_group()

    spawn(run, 4)


def renumbered(folder, _):
    def run(index):
        join(folder, "large", index, 3)
        reduce_and_leave()
        if index != 0:
            join(folder, "small", 2 - index, 2)
            reduce_and_leave()

    spawn(run, 3)


def replaced(folder, _):
    """The second world meets where the first did."""
    changeover = FORK.Barrier(3)

    def run(index):
        for turn in ([0, 1], [0], [1])[index]:
            if turn == 1:
                changeover.wait()
            join(folder, "store", min(index, 1), 2)
            reduce_and_leave()
        if index == 1:
            changeover.wait()

    spawn(run, 3)


def two_programs(folder, _):
    def leader():
        join(folder, "store", 0, 2)
        dist.all_reduce(torch.ones(1))

    def follower():
        join(folder, "store", 1, 2)
        dist.all_reduce(torch.zeros(1))

    processes = [FORK.Process(target=program) for program in (leader, follower)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def weight_sync(folder, is_faulty):
    """The first trainer and an engine share a group. In the faulty twin the cycle goes through both worlds."""

    def run(index):
        join(folder, *(("engine", 0, 1) if index == 2 else ("trainer", index, 2)))
        if index != 1:
            store, place = dist.FileStore(f"{folder}/sync", 2), index // 2
            sync, _ = c10d._new_process_group_helper(
                2, place, [], "gloo", store, group_name="sync", timeout=timedelta(seconds=600)
            )
            c10d._world.pg_group_ranks[sync] = {0: 0, 1: 1}
            dist.broadcast(torch.ones(4), src=0, group=sync)
            if index == 0 and is_faulty:
                dist.recv(torch.ones(1), 1, group=sync)  # @weight_sync
            elif is_faulty:
                dist.recv(torch.ones(1), 0, group=sync)  # @weight_sync
        dist.barrier()
        dist.destroy_process_group()

    spawn(run, 3)


def by_hand(store, rank, size):
    group = dist.ProcessGroup(store, rank, size)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    backend = c10d.ProcessGroupGloo(store, rank, size, timeout=timedelta(seconds=600))
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, backend)
    return group


def stateless(folder, is_faulty):
    """Two pairs of engines with no default group share a store. In one pair an engine votes once too often."""

    def run(index):
        pair, rank = divmod(index, 2)
        group = by_hand(dist.PrefixStore(f"pair{pair}", dist.FileStore(f"{folder}/store", 4)), rank, 2)
        for _ in range(3):
            dist.all_reduce(torch.ones(1 + pair), group=group)
        if is_faulty and index == 3:
            dist.all_reduce(torch.ones(2), op=dist.ReduceOp.MAX, group=group)  # @stateless
        group.broadcast([torch.ones(1)]).wait()

    spawn(run, 4)


def outliving(folder, _):
    """One member joins a world of its own, and goes on using the group that it made before."""

    def run(rank):
        group = by_hand(dist.FileStore(f"{folder}/store", 2), rank, 2)
        dist.all_reduce(torch.ones(1), group=group)
        if rank == 1:
            join(folder, "engine", 0, 1)
            time.sleep(1)
        dist.all_reduce(torch.ones(1), group=group)

    spawn(run, 2)


def dismissed(folder, _):
    """A server's follower waits for the next request when the driver ends it."""
    done = FORK.Barrier(3)

    def serve(rank):
        join(folder, "store", rank, 2)
        dist.all_reduce(torch.ones(4))
        done.wait()
        dist.broadcast(torch.ones(1), 0) if rank else time.sleep(600)

    workers = [FORK.Process(target=serve, args=(rank,)) for rank in range(2)]
    for worker in workers:
        worker.start()
    done.wait()
    time.sleep(0.2)
    for worker in workers:
        worker.kill()
        worker.join()


def probes_mpi(folder, is_faulty):
    def run(rank):
        from mpi4py import MPI

        assert MPI.COMM_WORLD.Get_size() == 1
        join(folder, "store", rank, 2)
        dist.all_reduce(torch.ones(4), op=dist.ReduceOp.MAX if is_faulty and rank else dist.ReduceOp.SUM)  # @probes_mpi
        dist.destroy_process_group()

    spawn(run, 2)


def one_store(folder, _):
    """Two worlds differ only in a prefix, which cannot be read."""

    def run(index):
        world, rank = [(0, 0), (1, 1), (1, 0), (0, 1)][index]
        time.sleep(0.1 * index)
        store = dist.PrefixStore(str(world), dist.FileStore(f"{folder}/store", 4))
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        dist.barrier() if world else dist.all_reduce(torch.ones(4))

    spawn(run, 4)


def claimed_twice(folder, _):
    spawn(lambda index: join(folder, "store", index % 2, 3, timeout=2), 3)  # @claimed_twice


def two_addresses(folder, _):
    spawn(lambda rank: join(folder, "old" if rank == 2 else "new", rank, 3, timeout=2), 3)  # @two_addresses


if __name__ == "__main__":
    main(globals())
