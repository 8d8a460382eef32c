"""A remote shell for hosts that are namespaces of one machine. As with ssh, nothing is inherited but the streams.

rsh.py serve SOCKET       the first process of a host
rsh.py HOST WORD...       runs a command there; the sockets lie in $RSH_SOCKETS
"""

import contextlib
import os
import signal
import socket
import sys
import threading

ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR", "RSH_SOCKETS") if name in os.environ}


def serve(path):
    clients, lock, has_children = {}, threading.Lock(), threading.Semaphore(0)

    def reap():
        while has_children.acquire():
            with contextlib.suppress(ChildProcessError):
                while True:
                    pid, status = os.wait()
                    with lock, contextlib.suppress(KeyError, OSError):
                        code = os.waitstatus_to_exitcode(status)
                        clients.pop(pid).send(bytes([code if code >= 0 else 128 - code]))

    def pass_signals(client, pid):
        with contextlib.suppress(OSError):
            while (number := client.recv(1)) and pid in clients:
                os.kill(pid, signal.SIGKILL if number[0] == signal.SIGUSR1 else number[0])

    threading.Thread(target=reap, daemon=True).start()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path + ".new")
    listener.listen()
    os.rename(path + ".new", path)
    while True:
        client, _ = listener.accept()
        command, streams, *_ = socket.recv_fds(client, 1 << 16, 3)
        actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        actions += [(os.POSIX_SPAWN_CLOSE, stream) for stream in streams]
        with lock:
            words = ["sh", "-c", command]
            pid = os.posix_spawn(
                "/bin/sh", words, ENVIRONMENT, file_actions=actions, setsid=True, setsigdef=[signal.SIGPIPE]
            )
            clients[pid] = client
        for stream in streams:
            os.close(stream)
        has_children.release()
        threading.Thread(target=pass_signals, args=(client, pid), daemon=True).start()


def call(words):
    """SIGTERM is passed on if RSH_SIGNALS is set, and SIGUSR1 as SIGKILL."""
    while words[0].startswith("-"):
        words.pop(0)
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.path.join(os.environ["RSH_SOCKETS"], words[0]))
    socket.send_fds(server, [" ".join(words[1:]).encode()], [0, 1, 2])
    for number in (signal.SIGTERM, signal.SIGUSR1) if "RSH_SIGNALS" in os.environ else ():
        signal.signal(number, lambda received, _: server.send(bytes([received])))
    status = server.recv(1)
    return status[0] if status else 255


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1] == "serve" else call(sys.argv[1:]))
