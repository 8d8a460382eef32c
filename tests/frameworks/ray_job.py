"""Ray Train, with the bugs that its users report, and plain actors. It must run where there is only loopback."""

import contextlib
import json
import os
import sys

import ray
import ray.train.torch
import torch
import torch.distributed as dist
from torch import nn


def train(settings):
    bug, rank = settings["bug"], ray.train.get_context().get_world_rank()
    torch.manual_seed(0)
    model = ray.train.torch.prepare_model(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        if bug == "bad_sample" and (rank, step) == (1, 2):
            raise ValueError("a corrupt shard")  # @bad_sample
        optimizer.zero_grad()
        loss = model(torch.ones(2, 4) * rank).square().mean()
        loss.backward()
        optimizer.step()
        if bug != "reduce_on_main" or rank == 0:  # @reduce_on_main
            dist.all_reduce(loss.detach())  # @reduce_on_main
        if bug != "report_on_main":
            ray.train.report({"loss": loss.item()})
        elif rank == 0:  # @report_on_main
            ray.train.report({"loss": loss.item()})  # @report_on_main
    with open(f"{settings['folder']}/result{rank}", "w") as result:
        result.write(f"RESULT {rank} {loss.item()}")


@ray.remote
class Worker:
    def run(self, rank, path, bug):
        dist.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=2)
        dist.all_reduce(torch.ones(4 + (rank if bug == "actors_disagree" else 0)))  # @actors_disagree


def run_actors(bug):
    workers = [Worker.remote() for _ in range(2)]
    with contextlib.suppress(ray.exceptions.RayError):
        ray.get([worker.run.remote(rank, f"{os.getcwd()}/{bug}", bug) for rank, worker in enumerate(workers)])
    for worker in workers:
        ray.kill(worker)


def run_trainer(bug):
    trainer = ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"bug": bug, "folder": os.getcwd()},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=os.getcwd()),
    )
    with contextlib.suppress(ray.train.TrainingFailedError):
        trainer.fit()
        for rank in range(2):
            with open(f"result{rank}") as result:
                print(result.read())


if __name__ == "__main__":
    # As on a cluster that is already running, only the workers get oddrank's variables, if there are any.
    variables = json.loads(os.environ.get("WORKER_VARIABLES", "{}"))
    ray.init(
        num_cpus=3,
        include_dashboard=False,
        object_store_memory=100 << 20,
        runtime_env={"env_vars": variables},
        _node_ip_address="127.0.0.1",
    )
    for word in sys.argv[1:]:
        (run_actors if word.startswith("actors") else run_trainer)(word)
