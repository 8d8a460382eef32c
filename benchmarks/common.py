"""What the benchmarks share."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE.parent / "build" / "benchmarks"
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    **os.environ,
}


def measure(benchmark: Path, **variables: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        env = {**ENVIRONMENT, "ODDRANK_LOG_DIR": folder, **variables}
        result = subprocess.run([str(benchmark), "--benchmark_format=json"], env=env, capture_output=True, check=True)
    return {row["name"].partition("/")[0]: row["cpu_time"] for row in json.loads(result.stdout)["benchmarks"]}
