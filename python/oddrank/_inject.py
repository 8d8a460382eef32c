"""Runs at the start of every Python in the job, so it imports nothing until the process may be a rank."""

from __future__ import annotations

import os
import sys

from . import _import_hook
from ._harmless import Harmless

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_AGENT_PID = "ODDRANK_AGENT_PID"
_LAUNCHERS = ("python", "torchrun", "mpirun", "mpiexec", "srun", "deepspeed", "accelerate")
_REMOTE_LAUNCHERS = ("ssh", "pdsh", "docker", "podman", "kubectl", "sbatch")


def start() -> None:
    hooks = {
        "torch.distributed.distributed_c10d": _watch_c10d,
        "torch.distributed.elastic.agent.server.local_elastic_agent": _mark_workers,
        "torch.distributed._symmetric_memory": _watch_symmetric_memory,
        "multiprocessing.process": _watch_process_targets,
        "ctypes": _watch_lookups,
        "subprocess": _watch_subprocesses,
        "ray.actor": _watch_actors,
        "torch.utils.file_baton": _watch_file_baton,
        "filelock._api": _watch_filelock,
        **dict.fromkeys(("mpi4py", "cupy_backends.cuda.libs.nccl", "nccl", "jaxlib"), _prepare_for_native_calls),
    }
    if os.environ.get("ODDRANK_LEVEL", "comm") != "comm":
        hooks.update({"torch": _watch_torch, "torch.cuda": _watch_cuda})
    _import_hook.install(hooks)
    # RANK alone would also select a rank's own helpers, which inherit it.
    if os.environ.get(_AGENT_PID) == str(os.getppid()) and "RANK" in os.environ:
        with Harmless("a rank was not recorded from its start"):
            from . import _rank

            _rank.become_torchrun_candidate()


def _watch_c10d(module: Any) -> None:
    from . import _c10d, _dynamo, _life_cycle, _waits

    _dynamo.untraced(_life_cycle.report_caught)
    _c10d.watch(module)
    _waits.watch_stores(sys.modules["torch._C._distributed_c10d"])


def _watch_file_baton(module: Any) -> None:
    from . import _waits

    _waits.watch_file_baton(module)


def _watch_filelock(module: Any) -> None:
    from . import _waits

    _waits.watch_filelock(module)


def _watch_symmetric_memory(module: Any) -> None:
    from . import _c10d

    _c10d.watch_symmetric_memory(module)


def _mark_workers(module: Any) -> None:
    start_workers = module.LocalElasticAgent._start_workers

    def start_marked_workers(agent: Any, worker_group: Any) -> Any:
        from . import _nodes

        os.environ[_AGENT_PID] = str(os.getpid())
        _nodes.introduce(worker_group)
        # Its own log counts only if they leave none.
        if rank := sys.modules.get("oddrank._rank"):
            rank.note_hidden_calls("the ranks that torchrun started left no log")
        return start_workers(agent, worker_group)

    module.LocalElasticAgent._start_workers = start_marked_workers


def _watch_process_targets(module: Any) -> None:
    """multiprocessing reports a target's exception itself, without sys.excepthook."""
    run = module.BaseProcess.run

    def run_and_report(process: Any) -> None:
        try:
            run(process)
        except Exception as error:
            life_cycle = sys.modules.get("oddrank._life_cycle")
            if life_cycle is not None:
                life_cycle.report_uncaught(error)
            raise

    module.BaseProcess.run = run_and_report


def _note_unrecorded_workers(how: str) -> None:
    if rank := sys.modules.get("oddrank._rank"):
        rank.note_unrecorded_workers(how)


def _watch_subprocesses(subprocess: Any) -> None:
    execute = subprocess.Popen._execute_child

    def execute_and_note(
        process: Any,
        args: Any,
        program: Any,
        hook: Any,
        close: Any,
        keep: Any,
        cwd: Any,
        env: Any,
        *rest: Any,
        **more: Any,
    ) -> Any:
        with Harmless("a subprocess was not looked at"):
            words = (
                [args]
                if isinstance(args, (str, bytes, os.PathLike))
                else args[:1]
                if isinstance(args, (list, tuple))
                else []
            )
            name = os.path.basename(os.fsdecode(words[0]).partition(" ")[0]) if words else ""
            is_cut_off = env is not None and "ODDRANK_LOG_DIR" not in env and name.startswith(_LAUNCHERS)
            if is_cut_off or name in _REMOTE_LAUNCHERS:
                _note_unrecorded_workers("without oddrank's environment")
        return execute(process, args, program, hook, close, keep, cwd, env, *rest, **more)

    subprocess.Popen._execute_child = execute_and_note


def _watch_actors(module: Any) -> None:
    """The workers of a cluster that was already running get only the variables in their runtime_env."""
    create = module.ActorClass._remote

    def create_and_note(*args: Any, **kwargs: Any) -> Any:
        actor = create(*args, **kwargs)
        node = getattr(sys.modules["ray._private.worker"].global_worker, "node", None)
        if not getattr(node, "head", False):
            _note_unrecorded_workers("on a running Ray cluster")
        return actor

    module.ActorClass._remote = create_and_note


def _watch_lookups(ctypes: Any) -> None:
    """A program that calls NCCL through ctypes imports nothing else that would give it away."""
    look_up = ctypes.CDLL.__getitem__

    def look_up_and_prepare(library: Any, name: Any) -> Any:
        function = look_up(library, name)
        if isinstance(name, str) and name.startswith("ncclCommInit"):
            with Harmless("Python's lines were not recorded"):
                _prepare_for_native_calls(None)
        return function

    ctypes.CDLL.__getitem__ = look_up_and_prepare


def _watch_torch(torch: Any) -> None:
    from . import _rank

    _rank.follow_torch(os.path.dirname(torch.__file__), _record_operators)


def _record_operators(rank: int) -> None:
    from . import _tracing

    _tracing.record(rank)


def _watch_cuda(cuda: Any) -> None:
    def watch_allocator() -> None:
        with Harmless("the memory of PyTorch's tensors was not recorded"):
            from . import _allocator

            _allocator.watch()

    cuda._lazy_call(watch_allocator)


def _prepare_for_native_calls(_module: Any) -> None:
    from . import _rank

    _rank.attach()
