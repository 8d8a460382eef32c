"""Keeps what `make gpu-check` has learnt, after every check, in at most eight files of at most 10 MiB."""

import io
import json
import statistics
import tarfile
import zipfile
from collections import defaultdict

SUMMARY = "summary.json"
ARCHIVES, ARCHIVE_BYTES = 6, 10 << 20


def costs_in(checks):
    """The medians of each timed job's figures at each level, and their ratios to those without oddrank."""
    turns = defaultdict(list)
    for name, result in checks.items():
        if result.get("figures") and result["status"] == "passed":
            turns[name.rpartition("-")[0]].append(result["figures"])
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in turns.items()}
    costs = {}
    for name, figures in medians.items():
        plain = medians.get(name.partition("-")[0] + "-plain", ())
        ratios = [round(figure / base, 3) for figure, base in zip(figures, plain, strict=False)]
        costs[name] = {"turns": len(turns[name]), "figures": figures, "ratios": ratios}
    return costs


class Results:
    """`build` names the code and the machine. Results from another are kept until their checks have run again."""

    def __init__(self, out, work, earlier, machine, build):
        self.out, self.work, self.machine, self.build = out, work, machine, build
        self.checks = {}
        for path in (*earlier, work / SUMMARY):
            self.checks.update(json.loads(path.read_text())["checks"] if path.exists() else {})

    def current(self):
        return {name: result for name, result in self.checks.items() if result["build"] == self.build}

    def pending(self, checks):
        """First what may have been mended, then what has never run, what passed on other code, and what failed."""
        turns = {
            ("failed", False): 0,
            (None, False): 1,
            ("passed", False): 2,
            ("skipped", False): 2,
            ("failed", True): 3,
        }

        def turn_of(check):
            result = self.checks.get(check.name, {})
            return turns.get((result.get("status"), result.get("build") == self.build))

        return sorted((check for check in checks if turn_of(check) is not None), key=turn_of)

    def say(self, text):
        print(text, flush=True)
        with (self.out / "log.txt").open("a") as log:
            print(text, file=log)

    def add(self, name, status, **details):
        self.checks[name] = {"status": status, "build": self.build, **details}
        summary = {
            "machine": self.machine,
            "build": self.build,
            "costs": costs_in(self.current()),
            "checks": self.checks,
        }
        for folder in (self.work, self.out):
            draft = folder / "draft"
            draft.write_text(json.dumps(summary, indent=1))
            draft.replace(folder / SUMMARY)

    def keep_recording(self, folder):
        """Returns the name of the archive that had room, if any."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as archive:
            archive.add(folder, folder.name)
        for path in (self.out / f"recordings-{number}.zip" for number in range(1, ARCHIVES + 1)):
            if packed.tell() + (path.stat().st_size if path.exists() else 0) < ARCHIVE_BYTES - 1024:
                with zipfile.ZipFile(path, "a") as archive:
                    archive.writestr(f"{folder.name}.tar.gz", packed.getvalue())
                return path.name
        return None
