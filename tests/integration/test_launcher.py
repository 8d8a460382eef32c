import os
import pty
import signal
import subprocess
import sys

import pytest
from harness import ENVIRONMENT, FAULT, INCONCLUSIVE, PROGRAMS, USAGE, is_alive, marked_lines, mpirun, wait_until

FAULTS = PROGRAMS / "faults.c"


def test_input_output_and_arguments_pass_through(oddrank):
    words = ["[a,b]", "--out", "", "a b", "--", "-x"]
    script = "import sys; print(sys.stdin.read(), sys.argv[1:])"
    result = oddrank("run", "--", sys.executable, "-c", script, *words, input="hello")
    assert result.stdout == f"hello {words}\n"
    assert result.returncode == INCONCLUSIVE
    assert "no process called MPI_Init, init_process_group or" in result.stderr
    assert len(list(oddrank.folder.glob("oddrank-runs/*/report.json"))) == 1


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_a_job_that_fails_with_no_finding_keeps_its_status(script, status, oddrank):
    run = oddrank.run(["sh", "-c", script])
    assert (run.status, run.report["job"]["exit_status"], run.report["verdict"]) == (status, status, "inconclusive")


def test_the_job_inherits_no_signal_settings_and_no_descriptors(oddrank):
    script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd"
    plain = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert oddrank("run", "--", "sh", "-c", script).stdout == plain.stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["run"], "no command to run"),
        (["run", "--"], "no command to run"),
        (["run", "torchrun", "--standalone"], "put -- before"),
        (["run", "--", "no-such-command"], "cannot run 'no-such-command': command not found"),
        (["run", "--", "/etc/passwd"], "Permission denied"),
        (["run", "--out", "/proc/out", "--", "true"], "cannot write to the folder /proc/out"),
        (["run", "--out", "/etc/passwd", "--", "true"], "cannot write to the folder"),
        (["run", "--hang-timeout", "nan", "--", "true"], "not a positive number of seconds"),
        (["run", "--hang-timeout", "0", "--", "true"], "not a positive number of seconds"),
        (["run", "--level", "all", "--", "true"], "--level"),
        (["analyze", "nowhere"], "No such file or directory"),
        (["analyze", "."], "holds no run"),
        (["analyze", ".", "--format", "pdf"], "--format"),
        (["show", "."], "--rank"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_wrong_usage(words, complaint, oddrank):
    result = oddrank(*words)
    assert (result.returncode, result.stdout) == (USAGE, "")
    assert complaint in result.stderr
    assert list(oddrank.folder.iterdir()) == []


def test_an_earlier_run_is_never_overwritten(oddrank):
    oddrank("run", "--out", "out", "--", "true")
    before = (oddrank.folder / "out" / "report.json").read_text()
    again = oddrank("run", "--out", "out", "--", "echo", "ran")
    assert (again.returncode, again.stdout) == (USAGE, "")
    assert "never overwritten" in again.stderr
    assert (oddrank.folder / "out" / "report.json").read_text() == before


def test_the_users_pythonpath_and_sitecustomize_keep_working(oddrank, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    command = [sys.executable, "-c", "import sitecustomize, sys; print(sitecustomize.MARK, sys.path)"]
    environment = {"PYTHONPATH": str(tmp_path)}
    plain = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True, check=True)
    assert oddrank.run(command, env=environment).stdout == plain.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_a_report_and_leaves_no_process(number, oddrank, compiled):
    run = oddrank.start(mpirun(3, compiled(FAULTS), "spins"), ["--notice-after", 2.5])
    wait_until(lambda: "To look at rank 1: gdb -p" in run.stderr)
    run.process.send_signal(number)
    run.finish().expect_finding("stall", [1], marked_lines(FAULTS, "@spins"), severity="warning")
    assert (run.report["verdict"], run.report["job"]["end"]) == ("inconclusive", "interrupted")
    assert run.status != 0
    assert not any(map(is_alive, run.rank_pids))


def test_what_ignores_the_signal_or_leaves_the_session_is_killed_after_the_grace(oddrank):
    script = "trap '' TERM; setsid sleep 600 & echo $! $$; while :; do sleep 1; done"
    with subprocess.Popen(["sleep", "600"]) as bystander:
        run = oddrank.start(["sh", "-c", script], ["--grace", 0.3])
        wait_until(lambda: run.stdout.endswith("\n"))
        run.process.terminate()
        run.finish()
        has_survived = bystander.poll() is None
        bystander.kill()
    assert has_survived
    assert not any(is_alive(pid) for pid in run.stdout.split())


def test_signals_reach_the_jobs_own_handlers(oddrank):
    script = "trap 'echo user' USR1; trap 'echo saved; exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    run = oddrank.start(["sh", "-c", script])
    for awaited, number in (("ready", signal.SIGUSR1), ("user", signal.SIGTERM)):
        wait_until(lambda awaited=awaited: awaited in run.stdout)
        run.process.send_signal(number)
    assert (run.finish().status, run.stdout) == (9, "ready\nuser\nsaved\n")


def test_keep_alive_reports_a_deadlock_and_leaves_the_ranks(oddrank, compiled):
    run = oddrank.start(mpirun(3, compiled(FAULTS), "wait_cycle"), ["--keep-alive"])
    wait_until(lambda: run.stderr.count("gdb -p") == 3)
    assert run.report["findings"][0]["kind"] == "deadlock"
    assert all(map(is_alive, run.rank_pids))
    run.process.terminate()
    run.finish().expect_finding("deadlock", [])


def test_the_logs_outlive_a_killed_launcher(oddrank, compiled):
    run = oddrank.start(
        ["sh", "-c", 'echo $$; exec "$@"', "sh", *mpirun(3, compiled(FAULTS), "wait_cycle")], ["--keep-alive"]
    )
    wait_until(lambda: "gdb -p" in run.stderr)
    for pid in (run.process.pid, int(run.stdout), *run.rank_pids):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, run.rank_pids)))
    later = oddrank("analyze", run.out)
    assert later.returncode == FAULT
    assert "error[deadlock]" in later.stdout


def test_an_mpirun_that_hangs_after_its_ranks_have_failed_is_stopped(oddrank, compiled, tmp_path):
    launcher = tmp_path / "mpirun-that-hangs"
    launcher.write_text(
        f"#!{sys.executable}\nimport subprocess as s, sys, time\ns.run(sys.argv[1:])\ntime.sleep(600)\n"
    )
    launcher.chmod(0o755)
    run = oddrank.run([launcher, *mpirun(3, compiled(FAULTS), "aborts")])
    assert (run.status, run.report["job"]["end"]) == (FAULT, "cannot-go-on")


def test_colour_and_ctrl_c_on_a_terminal(oddrank, compiled):
    command = [
        str(word)
        for word in ("oddrank", "run", "--out", oddrank.folder / "out", "--", *mpirun(3, compiled(FAULTS), "spins"))
    ]
    controller, terminal = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    environment = {**ENVIRONMENT, **os.environ, "TERM": "xterm", "NO_COLOR": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(command, env=environment, start_new_session=True, preexec_fn=take_terminal, **streams):
        seen = b""
        while seen.count(b"under way") < 3:
            seen += os.read(controller, 4096)
        os.write(controller, b"\x03")
        while b"Logs and reports" not in seen:
            seen += os.read(controller, 4096)
    os.close(controller)
    os.close(terminal)
    assert b"\x1b[1;33minconclusive" in seen
    assert "\x1b" not in (oddrank.folder / "out" / "report.txt").read_text()
