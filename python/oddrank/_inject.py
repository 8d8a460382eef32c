"""Runs at the start of every Python in the job, so it imports nothing until the process may be a rank."""

from __future__ import annotations

import os
import sys

from . import _import_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_AGENT_PID = "ODDRANK_AGENT_PID"


def start() -> None:
    hooks = {
        "torch.distributed.distributed_c10d": _watch_c10d,
        "torch.distributed.elastic.agent.server.local_elastic_agent": _mark_workers,
        "multiprocessing.process": _watch_process_targets,
        "mpi4py": _prepare_for_mpi,
    }
    _import_hook.install(hooks)
    # RANK alone would also select a rank's own helpers, which inherit it.
    if os.environ.get(_AGENT_PID) == str(os.getppid()) and "RANK" in os.environ:
        from . import _rank

        _rank.become_torchrun_candidate()


def _watch_c10d(module: Any) -> None:
    from . import _c10d

    _c10d.watch(module)


def _mark_workers(module: Any) -> None:
    start_workers = module.LocalElasticAgent._start_workers

    def start_marked_workers(*args: Any, **kwargs: Any) -> Any:
        os.environ[_AGENT_PID] = str(os.getpid())
        return start_workers(*args, **kwargs)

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


def _prepare_for_mpi(_module: Any) -> None:
    from . import _rank

    _rank.attach()
