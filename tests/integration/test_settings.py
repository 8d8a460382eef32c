"""oddrank.toml and [tool.oddrank], suppressions, and --fail-on."""

import junitparser
import pytest
from harness import FAULT, PROGRAMS, USAGE, mpirun
from recordings import TRAFFIC, analyze

FAULTS = PROGRAMS / "faults.c"
PRINT_SETTINGS = ("--", "sh", "-c", "echo $ODDRANK_LEVEL $ODDRANK_RANKS $ODDRANK_GUARDS $ODDRANK_MODULES")


@pytest.fixture
def settings(oddrank):
    def write(text, name="oddrank.toml"):
        (oddrank.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


def test_a_warning_fails_the_run_only_on_request(oddrank, recorded, settings):
    out = recorded(FAULTS, "buffered_cycle")
    assert analyze(oddrank, out)[0] == 0
    status, report = analyze(oddrank, out, "--fail-on", "warning")
    assert (status, report["verdict"], report["fail_on"]) == (FAULT, "clean", "warning")
    settings('fail-on = "warning"')
    assert "The run fails, because --fail-on" in oddrank("analyze", out).stdout
    assert junitparser.JUnitXml.fromstring(oddrank("analyze", out, "--format", "junit").stdout.encode()).failures == 1
    assert [analyze(oddrank, out, *words)[0] for words in ([], ["--fail-on", "error"], ["--no-config"])] == [
        FAULT,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("rule", "is_suppressed"),
    [
        ('kind = "argument-mismatch"', True),
        ('kind = ["stall", "argument-mismatch"]', True),
        ('kind = "stall"', False),
        ('file = "traffic.c"', True),
        ('file = "programs/*.c"', True),
        ('file = "tests/programs/"', True),
        ('file = "affic.c"', False),
        ('module = "layers"', True),
        ('module = "layers.*"', True),
        ('module = "layers.1"', False),
        ('module = "layers"\nfile = "other.c"', False),
    ],
)
def test_a_suppression_matches_by_all_that_it_names(rule, is_suppressed, oddrank, recorded, settings):
    settings(f'[[suppress]]\nreason = "known"\n{rule}')
    status, report = analyze(oddrank, recorded(TRAFFIC, 1, "mismatch"))
    assert (status, report["verdict"]) == ((0, "clean") if is_suppressed else (FAULT, "fault"))
    assert [finding["reason"] for finding in report["suppressed"]] == ["known"] * is_suppressed
    assert any("may hide later" in note for note in report["coverage"]["notes"]) == is_suppressed


def test_run_lists_what_it_suppressed(oddrank, compiled, settings):
    settings('fail-on = "warning"\n[[suppress]]\nkind = "deadlock"\nreason = "The messages are tiny"')
    run = oddrank.run(mpirun(3, compiled(FAULTS), "buffered_cycle"))
    run.expect_clean()
    assert "Suppressed: warning[deadlock]" in run.stderr
    assert f"Settings: {oddrank.folder / 'oddrank.toml'}" in run.stderr
    (suite,) = junitparser.JUnitXml.fromfile(str(run.out / "junit.xml"))
    assert [result.message for case in suite if case.is_skipped for result in case.result] == ["The messages are tiny"]


def test_what_stopped_a_job_cannot_be_suppressed(oddrank, samples, settings):
    settings('[[suppress]]\nkind = "deadlock"\nreason = "wishful"')
    status, report = analyze(oddrank, samples / "mpi-wait_cycle")
    assert (status, report["suppressed"]) == (FAULT, [])
    assert "the job had to be stopped" in report["findings"][0]["details"][-1]


LINES = ['level = "values"', "ranks = [0, 2]", "guards = true", 'modules = ["a.*", "b"]']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("oddrank.toml", "\n".join(LINES)),
        ("oddrank.toml", "\r\n".join(["# Größe", *reversed(LINES), ""]).encode("utf-8-sig")),
        ("oddrank.toml", "\n".join(["[tool.oddrank]", *LINES])),
        ("pyproject.toml", "\r\n".join(["[tool.oddrank]", *LINES, "[project]", 'name = "x"']).encode("utf-8-sig")),
        ("pyproject.toml", "\n".join(['[[tool.oddrank.suppress]]\nreason="r"\nkind="stall"\n[tool.oddrank]', *LINES])),
    ],
)
def test_settings_reach_the_job_and_options_win(name, content, oddrank, settings):
    settings(content, name)
    assert oddrank("run", *PRINT_SETTINGS).stdout == "values 0,2 1 a.* b\n"
    assert oddrank("run", "--level", "ops", "--modules", "c", *PRINT_SETTINGS).stdout == "ops 0,2 1 c\n"


def test_the_nearest_file_within_the_repository_is_used(oddrank, settings):
    settings('level = "comm"')
    top = oddrank.folder
    oddrank.folder = top / "project"
    oddrank.folder.mkdir()
    settings("[tool.other]\nnot even TOML", "pyproject.toml")
    assert oddrank("run", *PRINT_SETTINGS).stdout == "comm\n"
    (oddrank.folder / ".git").mkdir()
    assert oddrank("run", *PRINT_SETTINGS).stdout == "ops\n"
    assert oddrank("run", "--config", "../oddrank.toml", *PRINT_SETTINGS).stdout == "comm\n"
    (top / "oddrank.toml").write_text('baseline = "saved.toml"')
    assert f"no baseline {top / 'saved.toml'}" in oddrank("run", "--config", "../oddrank.toml", "--", "true").stderr


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('\nfail_on = "warning"', "oddrank.toml:2: unknown key 'fail_on'. Did you mean 'fail-on'?"),
        ("timeout = 3", "Did you mean 'hang-timeout'?"),
        ("[[suppressions]]", "Did you mean 'suppress'?"),
        ("zzz = 1", "Choose from: level, log-limit"),
        ('fail-on = "never"', "oddrank.toml:1: fail-on: never not in {error,warning}"),
        ("hang-timeout = -1", "not a positive number of seconds"),
        ("hang-timeout = [1, 2]", "takes one value"),
        ('guards = "no"', "true or false"),
        ("level = values", "oddrank.toml:1: "),
        ('level = "ops"'.encode("utf-16"), "Save it as UTF-8"),
        ('[[suppress]]\nkind = "stall"\nreason = " "', "needs a reason"),
        ('[[suppress]]\nreason = "all"', "would hide everything"),
        (
            '[[suppress]]\nreason = "r"\nkind = "dedlock"',
            "oddrank.toml:3: unknown kind 'dedlock'. Did you mean 'deadlock'?",
        ),
        ('[[suppress]]\nreason = "r"\nfiles = "a.py"', "Did you mean 'file'?"),
        ('[[suppress]]\nreason = "r"\nkind = "stall"\nfile = []', "cannot be empty"),
        ('[[suppress]]\nreason = "r"\nkind = "stall"\nfail-on = "warning"', "move this line above"),
    ],
)
def test_a_mistake_is_named_before_the_job_starts(content, complaint, oddrank, settings):
    settings(content)
    for result in (oddrank("run", "--", "echo", "ran"), oddrank("analyze", ".")):
        assert (result.returncode, result.stdout) == (USAGE, "")
        assert complaint in result.stderr
    assert [path.name for path in oddrank.folder.iterdir()] == ["oddrank.toml"]
