"""`pytest --oddrank`: each test that starts ranks is recorded by itself, and fails if they have a fault."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_COMMAND = str(Path(__file__).parent / "bin" / "oddrank")
_FAULT = 3


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("oddrank")
    group.addoption("--oddrank", action="store_true", help="find faults between the ranks that each test starts")
    group.addoption("--oddrank-out", metavar="DIR", default="oddrank-runs", help="where their logs and reports go")
    group.addoption("--oddrank-level", choices=("comm", "ops", "values"), default="ops", help="what to record")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This comes before a conftest.py can import PyTorch. The workers of xdist inherit the variables."""
    options = early_config.known_args_namespace
    if not options.oddrank or "PYTEST_XDIST_WORKER" in os.environ:
        return
    if "ODDRANK_LOG_DIR" in os.environ:
        raise pytest.UsageError("--oddrank records by itself. Do not put `oddrank run` before pytest as well")
    # What is recorded between tests goes here, and is dropped.
    scratch = tempfile.TemporaryDirectory(prefix="oddrank-")
    early_config.add_cleanup(scratch.cleanup)
    command = [_COMMAND, "env", scratch.name, "--format", "json", "--level", options.oddrank_level]
    os.environ.update(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    # A process that has only imported PyTorch, as this one may, is then no job of its own.
    os.environ["ODDRANK_HAS_TORCH"] = "1"
    from . import _inject

    _inject.start()


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("oddrank"):
        config.pluginmanager.register(_Session(Path(config.getoption("oddrank_out")).absolute()))


class _Recording:
    """Most tests start no rank, so `oddrank watch` is started only when a log appears."""

    def __init__(self, parent: Path, test: str) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        name = re.sub(r"[^\w.-]+", "-", test, flags=re.ASCII).strip("-.")[-100:]
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))
        self._logs = self.folder / "logs"
        self._logs.mkdir(mode=0o700)
        self._directory = os.getcwd()
        self._before = {name: os.environ[name] for name in ("ODDRANK_LOG_DIR", "ODDRANK_RUN_LOGS")}
        os.environ.update(dict.fromkeys(self._before, str(self._logs)))
        self._watch: subprocess.Popen[bytes] | None = None
        self._is_over = threading.Event()
        self._lookout = threading.Thread(target=self._await_log, name="oddrank", daemon=True)
        self._lookout.start()

    def _await_log(self) -> None:
        while not any(self._logs.iterdir()):
            if self._is_over.is_set():
                return
            self._is_over.wait(0.2)
        command = [_COMMAND, "watch", str(self.folder), "--stop", "stuck", "--until", str(self.folder / "over")]
        command += ["--until-exit", str(os.getpid())]
        # A pipe would stay open in the ranks that the test forks.
        with (self.folder / "watch.txt").open("wb") as output:
            self._watch = subprocess.Popen(
                command, cwd=self._directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def finish(self) -> tuple[int, str] | None:
        """Returns the exit status and the report, or None if the test started no rank."""
        os.environ.update(self._before)
        self._is_over.set()
        self._lookout.join()
        if self._watch is None and any(self._logs.iterdir()):
            self._await_log()
        if self._watch is None:
            self._logs.rmdir()
            self.folder.rmdir()
            return None
        (self.folder / "over").touch()
        status = self._watch.wait()
        (self.folder / "over").unlink()
        report = self.folder / "report.txt"
        return status, (report if report.exists() else self.folder / "watch.txt").read_text(errors="replace")


class _Session:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recording: _Recording | None = None
        self._verdicts: list[tuple[str, str]] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._recording = _Recording(self._folder, item.nodeid)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self._recording is None or (report.when == "setup" and report.passed):
            return
        recording, self._recording = self._recording, None
        if (result := recording.finish()) is None:
            return
        status, text = result
        verdict = {0: "clean", _FAULT: "fault"}.get(status, "inconclusive")
        report.user_properties.append(("oddrank", verdict))
        report.sections.append(("oddrank", f"{text}Logs and reports: {recording.folder}"))
        if status == _FAULT:
            # The test's own failure, such as a rank's end by a signal, is a consequence.
            if report.failed:
                report.sections.append(("the test's own failure", report.longreprtext))
            report.outcome, report.longrepr = "failed", text

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._verdicts += [(str(value), report.nodeid) for name, value in report.user_properties if name == "oddrank"]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("oddrank")
        for verdict, test in self._verdicts:
            terminalreporter.line(f"{verdict:<12}  {test}")
        terminalreporter.line(f"Logs and reports: {self._folder}" if self._verdicts else "No test started a rank.")
