"""The examples in the docs and in --help. A block marked `console` is run, and its output compared."""

import functools
import json
import os
import re
import subprocess
import sys
from importlib.resources import files

import jsonschema
import pytest
import yaml
from harness import ENVIRONMENT, FAULT, LIMIT_S, ROOT, mpirun
from pages import PAGES, anchors, code_blocks, relative_links
from recordings import TRAFFIC, WITH_HEADER

CI_PAGE = ROOT / "docs" / "guide" / "ci.md"


@functools.cache
def help_of(*command):
    return subprocess.run(["oddrank", *command, "--help"], capture_output=True, text=True, check=True).stdout


def commands():
    return re.findall(r"^  ([a-z-]+) ", help_of().partition("Subcommands:")[2], re.MULTILINE)


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def shell(line, folder, variables=()):
    return subprocess.run(
        ["bash", "-c", line],
        cwd=folder,
        env={**ENVIRONMENT, **os.environ, **dict(variables)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=LIMIT_S,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    for link in relative_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {ROOT / link for link in relative_links(readme)}


def test_each_help_opens_with_an_example_and_each_command_is_documented(oddrank):
    manual = (ROOT / "docs" / "reference" / "commands.md").read_text()
    assert {"run", "analyze", "demo"} < set(commands())
    for command in commands():
        assert re.match(rf"Examples?:\n  oddrank {command}\b", help_of(command))
        assert f"\n## {command}\n" in manual
    assert options_in(help_of("run") + help_of("analyze")) - options_in(manual) == {
        "--module",
        "--nproc-per-node",
    }
    assert help_of().startswith("Examples:\n  oddrank run")
    assert re.fullmatch(r"oddrank \d+\.\d+\.\d+\n", oddrank("--version").stdout)
    assert "Did you mean 'analyze'?" in oddrank("analyse").stderr


def test_every_command_line_uses_options_that_exist():
    texts = [block for page in PAGES for block in code_blocks(page)] + [help_of(command) for command in commands()]
    lines = re.findall(r"^[ $-]*(?:run: )?oddrank ([a-z-]+)(.*)", "\n".join(texts), re.MULTILINE)
    assert len(lines) > 30
    for command, rest in lines:
        listed = help_of(command).partition("Usage:")[2]
        assert options_in(rest.partition(" -- ")[0]) <= options_in(listed), f"oddrank {command}{rest}"


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "console")], ids=lambda page: page.name)
def test_sessions_print_what_the_page_shows(page, tmp_path):
    subprocess.run(["cp", "-r", ROOT / "examples", tmp_path], check=True)
    for step in re.split(r"^\$ ", "".join(code_blocks(page, "console")), flags=re.MULTILINE)[1:]:
        line, *shown = step.splitlines()
        result = shell(line, tmp_path)
        assert result.returncode == (FAULT if "error[" in step else 0), result.stdout
        printed = iter(result.stdout.splitlines())
        for expected in shown:
            assert expected.strip() in ("", "...") or expected in printed, f"{expected}\n{result.stdout}"


def test_the_python_examples_run(tmp_path):
    page = ROOT / "docs" / "reference" / "python.md"
    (tmp_path / "examples.py").write_text("\n".join(code_blocks(page, "python")))
    result = shell(f"'{sys.executable}' examples.py", tmp_path)
    assert result.returncode == 0, result.stdout
    (shown,) = code_blocks(page, "text")
    assert shown in result.stdout


def test_the_settings_examples_are_accepted(oddrank):
    for index, text in enumerate(code_blocks(CI_PAGE, "toml")):
        (oddrank.folder / f"{index}.toml").write_text(text)
        result = oddrank("run", "--config", f"{index}.toml", "--save-baseline", "saved.toml", "--", "echo", "ran")
        assert result.stdout == "ran\n", result.stderr
    assert index > 0


def validate(text, schema):
    # To YAML 1.1, `on` is a truth value.
    recipe = yaml.safe_load(text.replace("\non:", '\n"on":'))
    jsonschema.validate(
        recipe, json.loads((files("check_jsonschema") / f"builtin_schemas/vendor/{schema}.json").read_text())
    )


def test_the_release_workflow_is_valid():
    validate((ROOT / ".github" / "workflows" / "release.yml").read_text(), "github-workflows")


def test_the_page_on_installing_lists_the_libraries_that_the_build_needs():
    libraries = functools.partial(re.findall, r"\b(?:lib\w+|nlohmann-json3)-dev")
    for_tests = {"libgtest-dev", "libgmock-dev", "libbenchmark-dev", "libopenmpi-dev"}
    needed = set(libraries((ROOT / "scripts" / "install-packages").read_text())) - for_tests
    assert needed == set(libraries((ROOT / "docs" / "guide" / "install.md").read_text()))


@pytest.mark.parametrize(("index", "schema"), [(0, "github-workflows"), (1, "gitlab-ci")])
def test_a_recipe_is_valid_and_finds_the_files_that_it_uploads(index, schema, compiled, tmp_path):
    text = code_blocks(CI_PAGE, "yaml")[index]
    validate(text, schema)
    job = " ".join(map(str, mpirun(3, compiled(TRAFFIC, WITH_HEADER), 1, "mismatch")))
    (line,) = re.findall(r"oddrank run .*? -- ", text)
    assert shell(line + job, tmp_path, {"GITHUB_STEP_SUMMARY": "summary"}).returncode == FAULT
    uploads = re.findall(r"oddrank-out/[\w.*]+", text)
    assert uploads
    assert all(list(tmp_path.glob(pattern)) for pattern in uploads)
