"""Several hosts on this machine. Each has its own network, name, processes, clock and temporary folder."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ENVIRONMENT, LIMIT_S, PROGRAMS, Run, wait_until

NAMESPACES = ["--net", "--uts", "--mount", "--time", "--pid", "--fork", "--kill-child", "--mount-proc"]
CLOCK_SKEW_S = 100_000


def can_make_hosts():
    return (
        bool(shutil.which("ip"))
        and subprocess.run(["unshare", *NAMESPACES, "true"], capture_output=True).returncode == 0
    )


class Hosts:
    """node0, node1, ... on one switch. All see `folder`, but each has its own `folder/private`."""

    def __init__(self, folder, count):
        self.folder = folder
        self.private = folder / "private"
        self.private.mkdir()
        # The path of a socket must be short.
        self.sockets = Path(tempfile.mkdtemp(prefix="rsh"))
        self.rsh = self.sockets / "ssh"
        self.rsh.write_text(f'#!/bin/sh\nexec {sys.executable} -IS {PROGRAMS / "rsh.py"} "$@"\n')
        self.rsh.chmod(0o755)
        self.runs = []
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"10.77.0.{n + 1} node{n}\n" for n in range(count))
        )
        self.switch = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec sleep 1000"], stdout=subprocess.PIPE
        )
        self.switch.stdout.readline()
        self.on_switch("link add bridge0 type bridge", "link set bridge0 up")
        self.holders = [self.boot(number) for number in range(count)]
        for number, holder in enumerate(self.holders):
            wait_until((self.sockets / f"node{number}").exists)
            port = f"port{number}"
            self.on_switch(
                f"link add {port} type veth peer name eth0 netns {holder.pid}", f"link set {port} master bridge0 up"
            )
            self.ip(holder.pid, f"address add 10.77.0.{number + 1}/24 dev eth0", "link set eth0 up", "link set lo up")

    def boot(self, number):
        script = f"""hostname node{number} && mount --bind {self.folder / "hosts"} /etc/hosts &&
            mount -t tmpfs none {self.private} && mkdir {self.private}/work && mount -t tmpfs none /dev/shm &&
            exec {self.rsh} serve {self.sockets}/node{number}"""
        words = ["unshare", *NAMESPACES, f"--monotonic={CLOCK_SKEW_S * ((number + 1) % 3)}", "sh", "-c", script]
        return subprocess.Popen(
            words, env={**os.environ, "RSH_SOCKETS": str(self.sockets), "TMPDIR": str(self.private)}
        )

    @staticmethod
    def ip(pid, *commands):
        subprocess.run(
            ["nsenter", f"--net=/proc/{pid}/ns/net", "ip", "-batch", "-"],
            input="\n".join(commands),
            text=True,
            check=True,
        )

    def on_switch(self, *commands):
        self.ip(self.switch.pid, *commands)

    def cut_off(self, number):
        self.on_switch(f"link set port{number} nomaster")

    def reconnect(self, number):
        self.on_switch(f"link set port{number} master bridge0")

    def kill(self, number):
        """As by a loss of power: not even a reset gets out."""
        self.cut_off(number)
        self.holders[number].kill()

    def seen_from(self, number, path):
        return Path(f"/proc/{self.holders[number].pid}/root{path}")

    def start(self, number, words, is_shared=False, env=None):
        """Runs a command in `private/work`, or in a folder that all hosts see."""
        work = self.folder / "work" if is_shared else self.private / "work"
        seen = self.seen_from(number, work)
        seen.mkdir(exist_ok=True)
        variables = {
            **ENVIRONMENT,
            "GLOO_SOCKET_IFNAME": "eth0",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_oob_tcp_if_include": "eth0",
            "OMPI_MCA_plm_rsh_agent": self.rsh,
            "HYDRA_LAUNCHER_EXEC": self.rsh,
            "UCX_TLS": "self,tcp",
            **(env or {}),
        }
        command = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *map(str, words)])
        streams = self.folder / f"streams{len(self.runs)}"
        streams.mkdir()
        with (streams / "stdout").open("w") as stdout, (streams / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                [self.rsh, f"node{number}", f"cd {shlex.quote(str(work))} && exec {command}"],
                env={"RSH_SOCKETS": str(self.sockets), "RSH_SIGNALS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        (streams / "out").symlink_to(seen / "out")
        self.runs.append(Run(process, streams))
        return self.runs[-1]

    def run(self, number, words, **keywords):
        return self.start(number, words, **keywords).finish()

    def close(self):
        for process in (*self.holders, self.switch):
            process.kill()
        for process in (*self.holders, self.switch, *(run.process for run in self.runs)):
            process.wait(LIMIT_S)
        self.switch.stdout.close()
        shutil.rmtree(self.sockets)
