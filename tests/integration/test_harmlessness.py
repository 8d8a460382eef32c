"""Whatever goes wrong around the recorder, the job's result stays, and the report says what it missed."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ENVIRONMENT, INCONCLUSIVE, LIMIT_S, PROGRAMS, findings_in, is_alive, mpirun, wait_until
from test_mpi import EXPECTED, FAULTS

LOGS = '"$ODDRANK_LOG_DIR"'
# Longer than ranks must stay blocked to count as deadlocked.
LONG_PAUSE = "sleep 1.5"
FILL_DISK = f"! cat /dev/zero 2>/dev/null >{LOGS}/../filler"


def plain(job, folder, env=None):
    environment = {**ENVIRONMENT, **os.environ, **(env or {})}
    words = [str(word) for word in job]
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=LIMIT_S)


@pytest.fixture(scope="module")
def awkward(compiled):
    return lambda *words: mpirun(2, compiled(PROGRAMS / "awkward.c"), *words)


@pytest.fixture(scope="module")
def usual_output(awkward, tmp_path_factory):
    output = plain(awkward("nothing"), tmp_path_factory.mktemp("plain")).stdout
    assert output.startswith("total ")
    return output


def expect_gap(run, output, says):
    assert (run.status, run.report["job"]["exit_status"], run.stdout) == (INCONCLUSIVE, 0, output), run.stderr
    assert run.findings == []
    assert re.search(says, " ".join(run.report["coverage"]["notes"])), run.stderr


def expect_wrapped(oddrank, run, output):
    """The run is clean only if the launcher has kept up with so small a ring."""
    assert "overwritten" in oddrank("analyze", run.out).stdout
    if run.report["coverage"]["complete"]:
        run.expect_clean()
        assert run.stdout == output
    else:
        expect_gap(run, output, "overwritten unread")


def wrap_command(oddrank, script):
    """The script ends with the words that go in front of oddrank."""
    wrapper = oddrank.folder / "wrapper"
    wrapper.write_text(f'#!/bin/sh\n{script} oddrank "$@"\n')
    wrapper.chmod(0o755)
    oddrank.command = wrapper


@pytest.fixture
def small_disk(oddrank):
    """The run's folder is a file system of 4 MB, which goes when the run does."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    wrap_command(oddrank, """exec unshare -Urm sh -ec 'mkdir out; mount -t tmpfs -o size=4m small out; exec "$@"' sh""")


@pytest.fixture
def without_privilege(oddrank):
    if os.geteuid() == 0:
        wrap_command(oddrank, "exec setpriv --bounding-set=-dac_override --inh-caps=-dac_override")


def after(command, job):
    return ["sh", "-c", f'{command} && exec "$@"', "sh", *job]


@pytest.mark.usefixtures("small_disk")
def test_a_disk_that_is_full_from_the_start(oddrank, awkward, usual_output):
    run = oddrank.run(after(FILL_DISK, awkward("nothing")))
    assert (run.status, run.stdout) == (INCONCLUSIVE, usual_output), run.stderr
    assert "cannot write its log" in run.stderr
    assert "No space left on device" in run.stderr


@pytest.mark.usefixtures("small_disk")
def test_a_disk_that_fills_up(oddrank, awkward, usual_output):
    run = oddrank.run(awkward("runs_command", FILL_DISK))
    assert (run.status in (0, INCONCLUSIVE), run.stdout) == (True, usual_output), run.stderr
    assert "report.json: No space left on device" in run.stderr


@pytest.mark.usefixtures("small_disk")
def test_logs_leave_the_last_of_a_disk_to_the_job(oddrank, awkward):
    job = [
        "sh",
        "-c",
        '"$@" && head -c 200k /dev/zero >out/checkpoint && echo saved',
        "sh",
        *awkward("handles_signals"),
    ]
    run = oddrank.run(after("head -c 2m /dev/zero >out/data", job))
    assert "saved" in run.stdout, run.stderr


@pytest.mark.usefixtures("without_privilege")
def test_a_folder_that_is_read_only_from_the_start(oddrank, awkward, usual_output):
    run = oddrank.run(after(f"chmod 500 {LOGS}", awkward("nothing")))
    expect_gap(run, usual_output, ".")
    assert "Permission denied" in run.stderr


@pytest.mark.usefixtures("without_privilege")
def test_logs_that_become_read_only_wrap(oddrank, awkward, usual_output):
    run = oddrank.run(awkward("runs_command", f"chmod -R a-w {LOGS}"))
    (run.out / "logs").chmod(0o700)
    expect_wrapped(oddrank, run, usual_output)


@pytest.mark.parametrize(
    ("name", "harm", "says"),
    [
        ("runs_command", f"rm -r {LOGS}", "No such file|removed|no process"),
        ("runs_command", f"truncate -s 0 {LOGS}/rank-*", "cut short|empty"),
        ("handles_bus_errors", f"truncate -s 20k {LOGS}/rank-*", "cut short"),
        ("runs_command", f"for log in {LOGS}/rank-*; do yes | head -c 400k 1<>$log; done", "damaged|cannot be read"),
    ],
    ids=["removed", "emptied", "truncated under the job's own handler", "written over"],
)
def test_logs_that_are_destroyed(name, harm, says, oddrank, awkward, usual_output):
    """The words depend on whether the launcher has found the logs by then."""
    expect_gap(oddrank.run(awkward(name, f"sleep 0.5; {harm}; {LONG_PAUSE}")), usual_output, says)


def test_a_file_size_limit_that_leaves_no_room_for_a_log(oddrank, compiled):
    job = mpirun(1, "--mca", "btl", "self", *after("ulimit -f 100", [compiled(PROGRAMS / "awkward.c"), "nothing"]))
    expect_gap(oddrank.run(job), plain(job, oddrank.folder).stdout, "File too large")


@pytest.mark.parametrize(
    "name",
    [
        *("limits_file_size", "uses_all_descriptors", "forks_and_execs", "starts_many_threads", "handles_signals"),
        *("finishes_during_exit", "skips_exit_handlers"),
    ],
)
def test_an_awkward_program_sees_no_difference(name, oddrank, awkward):
    expected = plain(awkward(name), oddrank.folder)
    run = oddrank.run(awkward(name))
    assert (0, run.stdout, len(run.logs)) == (expected.returncode, expected.stdout, 2)
    assert "total" in run.stdout
    if name in ("limits_file_size", "uses_all_descriptors"):
        expect_wrapped(oddrank, run, expected.stdout)
    else:
        run.expect_clean()


def test_a_program_with_address_sanitizer_keeps_its_handlers(oddrank, compiled):
    job = mpirun(2, compiled(PROGRAMS / "awkward.c", "-g -fsanitize=address"), "handles_signals")
    options = {"ASAN_OPTIONS": "detect_leaks=0"}
    run = oddrank.run(job, env=options)
    run.expect_clean()
    assert run.stdout == plain(job, oddrank.folder, options).stdout


def test_a_handler_that_passes_its_signal_on_still_ends_the_rank(oddrank, awkward):
    run = oddrank.run(awkward("passes_a_signal_on"))
    assert "SIGTERM" in run.expect_finding("rank-failure", [1])["message"]
    assert run.report["job"]["exit_status"] == plain(awkward("passes_a_signal_on"), oddrank.folder).returncode != 0


def test_a_handler_that_jumps_out_of_the_recorder_stops_only_the_recording(oddrank, awkward, usual_output):
    expect_gap(oddrank.run(awkward("jumps_out_of_calls")), usual_output, "ends early")


def start_waiting(oddrank, awkward, options=()):
    run = oddrank.start(awkward("waits_for_go"), options)
    wait_until(lambda: "ready" in run.stdout)
    return run


@pytest.mark.skipif(shutil.which("gdb") is None, reason="gdb is not installed")
def test_a_rank_that_is_stopped_in_a_debugger_goes_on_afterwards(oddrank, awkward, usual_output):
    run = start_waiting(oddrank, awkward, ["--notice-after", 2])
    gdb = ["gdb", "-nx", "-q", "-readnever", "-iex", "set auto-solib-add off", "-p", str(run.rank_pids[1])]
    with subprocess.Popen(gdb, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as debugger:
        wait_until(lambda: "note[stall]" in run.stderr)
        debugger.communicate(b"detach\n")
    (run.folder / "go").touch()
    run.finish().expect_clean()
    assert run.stdout == f"ready 0\n{usual_output}"
    assert "rank 1 is suspended" in run.stderr


def test_a_job_outlives_its_launcher_and_can_be_analysed(oddrank, awkward, usual_output):
    run = start_waiting(oddrank, awkward)
    run.process.kill()
    run.process.wait()
    (run.folder / "go").touch()
    wait_until(lambda: "total" in run.stdout and not any(map(is_alive, run.rank_pids)))
    assert run.stdout == f"ready 0\n{usual_output}"
    later = json.loads(oddrank("analyze", run.out, "--format", "json").stdout)
    assert (later["verdict"], later["findings"], later["job"]["exit_status"]) == ("clean", [], None)


def test_a_hundred_correct_jobs_on_an_overloaded_core(oddrank, compiled):
    """Twenty at a time, with their launchers. They are the healthy twins of all MPI faults, and the legal patterns."""
    twins = [mpirun(3, compiled(FAULTS), name, "--fixed") for name in EXPECTED]
    jobs = itertools.islice(itertools.cycle([*twins, mpirun(4, compiled(PROGRAMS / "legal.c"))]), 100)
    wrap_command(oddrank, f"exec taskset -c {max(os.sched_getaffinity(0))}")

    def run(number, job):
        folder = oddrank.folder / str(number)
        folder.mkdir()
        # Open MPI's launchers race for their common folder, and would move their ranks to other cores.
        env = {"TMPDIR": str(folder), "OMPI_MCA_hwloc_base_binding_policy": "none"}
        result = plain([oddrank.command, "run", "--out", "out", "--", *job], folder, env)
        report = json.loads((folder / "out" / "report.json").read_text())
        assert (result.returncode, report["verdict"], findings_in(report)) == (0, "clean", []), result.stderr

    with ThreadPoolExecutor(20) as pool:
        assert len(list(pool.map(run, itertools.count(), jobs))) == 100


def test_awkward_pytorch_jobs_see_no_difference(oddrank):
    names = [
        "data_loader",
        "fork_and_exec",
        "two_threads",
        "short_threads",
        "signal_handlers",
        "no_descriptors",
        "shutdown",
    ]
    job = [sys.executable, PROGRAMS / "awkward.py", *names]
    expected = plain(job, oddrank.folder)
    assert (expected.returncode, expected.stdout.count("destroyed")) == (0, 2), expected.stderr
    run = oddrank.run(job, ["--level", "values"])
    assert (run.report["job"]["exit_status"], run.findings) == (0, []), run.stderr
    # With no descriptor left, a log cannot grow.
    assert all(note.startswith("in launch 6,") and "overwritten" in note for note in run.report["coverage"]["notes"])
    assert sorted(run.stdout.splitlines()) == sorted(expected.stdout.splitlines()), run.stderr
    assert run.launches == len(names)

    isolated = oddrank.run([sys.executable, "-I", PROGRAMS / "awkward.py", names[0]])
    expect_gap(isolated, expected.stdout.splitlines(keepends=True)[0], "option -I keeps oddrank out")


def test_a_python_rank_can_exit_with_no_descriptor_left(oddrank):
    script = (
        "import resource, sys; from mpi4py import MPI; MPI.Finalize();"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0)); sys.exit(7)"
    )
    run = oddrank.run(mpirun(1, sys.executable, "-c", script))
    assert (run.status, run.findings) == (7, []), run.stderr
