"""report.html, in headless Chromium. A few long tests, because each of the workers starts a browser."""

import shutil
import time

import pytest
from harness import FAULT, PROGRAMS, marked_lines, mpirun
from made_up_logs import ALL_REDUCE, BROADCAST, MILLISECOND, SECOND, Log
from playwright.sync_api import sync_playwright
from recordings import TRAFFIC, WITH_HEADER
from standins import SHARED, needs_device, on_device

FAULTS = PROGRAMS / "faults.c"
HOSTILE = "</script></title><img src=x onerror=alert(1)>\"'&amp;{0}<!--"
# The least contrast between a text and what lies behind it, as WCAG defines it.
LEAST_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (node) => getComputedStyle(node).backgroundColor.startsWith("rgba")
    ? behind(node.parentElement) : getComputedStyle(node).backgroundColor;
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === Node.TEXT_NODE);
  return Math.min(...[...document.querySelectorAll("body :not(script, svg *)")].filter(hasText).map((node) => {
    const ratio = luminance(getComputedStyle(node).color) / luminance(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium")
    assert chromium, "the page is tested in Chromium: scripts/install-packages chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def visit(tab, oddrank):
    """Opens the page of a run's folder, or a file. Nothing may go wrong in it, and it may load nothing else."""
    trouble = []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "dialog": lambda dialog: trouble.append(dialog.dismiss()),
        "request": lambda request: request.url.endswith(".html") or trouble.append(request.url),
    }

    def open_page(path):
        if path.is_dir():
            html = oddrank("analyze", path, "--format", "html").stdout
            path = oddrank.folder / f"{path.name}.html"
            path.write_text(html)
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_a_run_leaves_a_page_with_the_finding_first_and_the_odd_call_marked(visit, recorded):
    out = recorded(FAULTS, "datatype")
    page = visit(out / "report.html")
    (line,) = marked_lines(FAULTS, "@datatype")
    assert texts(page, "h2")[:2] == ["Findings", "Collectives"]
    assert "error[argument-mismatch] the datatype in MPI_Allreduce differs" in page.text_content(".finding h3")
    marked = page.locator(".location.culprit .line.marked")
    assert (marked.get_attribute("data-number"), "@datatype" in marked.text_content()) == (str(line), True)
    assert page.locator(".location.culprit .line").count() == 5
    assert texts(page, ".grid tbody th") == ["rank 1", "rank 0", "rank 2"]
    assert page.locator("td.odd").get_attribute("title") == "#2 MPI_Allreduce 4 x MPI_FLOAT op=sum"

    page = visit(recorded(FAULTS, "datatype", "--fixed") / "report.html")
    assert texts(page, ".verdict") == ["clean"]
    assert page.locator("td.made").count() > 0
    assert page.locator(".finding, .culprit, td.odd, td.unfinished, td.absent, #waits").count() == 0


def test_a_straggler_has_a_row_of_its_own_although_its_calls_are_the_others(visit, oddrank, compiled):
    run = oddrank.run(mpirun(9, compiled(PROGRAMS / "late_rank.c"), 4))
    assert texts(visit(run.out / "report.html"), ".grid tbody th") == ["rank 4", "ranks 0-3,5-8 (8)"]


def test_the_keyboard_reaches_the_grid_and_both_themes_are_readable(visit, samples):
    page = visit(samples / "nccl-skipped")
    backgrounds = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.reload()
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == backgrounds[0] != backgrounds[1]

    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator("td:focus").count():
            break
    said = [page.text_content(".readout")]
    for key in ("ArrowDown", "ArrowLeft", "PageDown", "Home"):
        page.keyboard.press(key)
        said.append(page.text_content(".readout"))
    assert said == [
        "rank 1: #4 never called",
        "rank 0: #4 ncclAllReduce f32[8] op=sum, did not finish",
        "rank 0: #3 ncclAllReduce f32[8] op=sum",
        "rank 2: #3 ncclAllReduce f32[8] op=sum",
        "rank 2: #0 ncclCommInitRank",
    ]
    page.keyboard.press("Tab")
    assert page.locator("td:focus").count() == 0


def test_waits_shards_and_modules_are_drawn(visit, samples):
    page = visit(samples / "nccl-skipped")
    assert texts(page, "#wait-list li") == ["ranks 0,2 wait in ncclAllReduce f32[8] op=sum for rank 1"]
    assert texts(page, ".node.culprit text")[:2] == ["rank 1", "ends the communicator"]
    page = visit(samples / "mpi-wait_cycle")
    assert (page.locator(".node").count(), page.locator(".arrow").count()) == (2, 2)

    page = visit(samples / "torch-dtensor_placements")
    assert texts(page, ".piece title") == ["rank 2: [0:6, 4:6]", "rank 0: [0:2, 0:6]", "rank 1: [2:4, 0:6]"]
    odd, whole = (page.locator(f".tensor .culprit {part}").bounding_box() for part in (".odd rect", ".whole"))
    assert (odd["x"] - whole["x"], odd["width"]) == pytest.approx((whole["width"] * 2 / 3, whole["width"] / 3), abs=2)

    page = visit(samples / "torch-ddp_local_clip")
    assert len(texts(page, ".modules thead th")) == 4
    assert page.locator(".modules tbody tr").count() > 1
    assert page.locator(".modules .differs").count() == 0
    assert page.locator(".chart .tensors").count() == 3


@needs_device
def test_memory_is_drawn_for_each_device(visit, oddrank):
    run = oddrank.run(mpirun(3, SHARED, "imbalance"), env=on_device())
    page = visit(run.out / "report.html")
    assert page.text_content("#memory figure.culprit figcaption") == "rank 1 device 1"
    peak = max(device["memory"]["driver"]["peak_bytes"] for device in run.report["devices"] if device["memory"])
    assert f"driver, up to {peak / 2**30:.1f} GiB" in page.text_content("#memory figure.culprit .legend")
    axes = [chart.locator("text").all_text_contents() for chart in page.locator("#memory .chart").all()]
    assert axes == [axes[0]] * 3


@needs_device
def test_a_call_that_is_queued_behind_another_is_waited_for(visit, oddrank):
    page = visit(oddrank.run(mpirun(3, SHARED, "one_stream"), env=on_device()).out / "report.html")
    assert sorted(texts(page, "#wait-list li")) == [
        "rank 1 waits in ncclAllReduce f32[8] op=sum for ranks 0,2",
        "ranks 0,2 wait in ncclAllReduce f32[8] op=sum for rank 1",
    ]


def test_names_stay_text_and_a_skipped_module_stands_out(visit, tmp_path):
    for rank in range(3):
        log = Log(rank, 3, word=HOSTILE)
        log.module("Net", SECOND, ["Net.first", *([] if rank == 1 else [f"Net.{HOSTILE}"]), "Net.last\x1b\udcff"])
        log.collective(2 * SECOND, 3 * SECOND, count=4 if rank == 1 else 8)
        log.write(tmp_path / "out", 4 * SECOND)
    page = visit(tmp_path / "out")
    assert texts(page, ".modules tbody th") == ["Net", "first", f"{HOSTILE} ≠", "last\\x1b\\xff"]
    assert [cell[:7] for cell in texts(page, ".modules .differs td")] == ["not run", "1 call ", "1 call "]
    assert HOSTILE in page.text_content(".group summary")
    assert HOSTILE in page.text_content(".readout")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_long_logs_are_drawn_from_their_ends(visit, oddrank, compiled):
    steps = 50_000
    run = oddrank.run(mpirun(2, compiled(TRAFFIC, WITH_HEADER), steps))
    page = visit(run.out / "report.html")
    assert texts(page, ".grid thead th")[-1] == str(3 * steps + 2)
    assert texts(page, ".grid tbody tr:last-child td")[-2:] == ["AR", "Ba"]
    assert page.locator("td.unknown, td.absent").count() == 0
    assert f"in step {steps - 1}," in page.text_content("#modules")
    assert "drawn from the last 100000 records" in page.text_content("#coverage")
    shutil.rmtree(run.out / "logs")


def test_ten_thousand_ranks_fold_into_a_small_quick_page(visit, oddrank, tmp_path):
    size, odd = 10_000, 7_351
    for rank in range(size):
        log = Log(rank, size)
        for call in range(6):
            start = SECOND + call * MILLISECOND
            log.collective(start, start + 1000, BROADCAST if (rank, call) == (odd, 4) else ALL_REDUCE)
        log.write(tmp_path / "out", 2 * SECOND)
    result = oddrank("analyze", "out", "--format", "html")
    assert (result.returncode, len(result.stdout) < 50_000) == (FAULT, True)
    (tmp_path / "page.html").write_text(result.stdout)
    shutil.rmtree(tmp_path / "out")

    began = time.monotonic()
    page = visit(tmp_path / "page.html")
    page.get_by_label("Find rank").fill("9999")
    page.keyboard.press("Enter")
    assert page.text_content(".readout").startswith("ranks 0-7350,7352-9999: #5 all_reduce f32[8]")
    assert time.monotonic() - began < 10
    assert texts(page, ".grid tbody th") == ["rank 7351", "ranks 0-7350,7352-9999 (9999)"]
    assert texts(page, "td.odd") == ["Br"]
    # The map has 256 squares of 4 pixels in each line, within a margin of 8.
    page.locator("canvas").click(position={"x": 8 + odd % 256 * 4 + 1, "y": 8 + odd // 256 * 4 + 1})
    assert page.text_content(".readout").startswith("rank 7351: #5 broadcast")
