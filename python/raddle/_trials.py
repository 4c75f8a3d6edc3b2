"""Carries the tuner's trials to an executor's machines, each as one line of text, and back."""

import contextlib
import os
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

from raddle import _tools
from raddle._errors import InternalError

# A process is kept for the next trial, since it remembers the reference's results.
_IDLE_SECONDS = 30
# By the process that owns them. Each has the timer that will end it.
_idle: dict[int, dict[subprocess.Popen[bytes], threading.Timer]] = {}


def run(job: bytes) -> bytes:
    """What the executor calls."""
    idle = _idle.setdefault(os.getpid(), {})
    try:
        process, timer = idle.popitem()
        timer.cancel()
    except KeyError:
        pipe, command = subprocess.PIPE, [*_tools.command(), "delegated-trials"]
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    assert process.stdin and process.stdout
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(job)
        process.stdin.flush()
    outcome = process.stdout.readline()
    if not outcome:
        complaint = process.communicate()[1].decode(errors="replace")
        raise InternalError(f"the process for trials ended: {complaint}")

    def retire() -> None:
        if idle.pop(process, None):
            process.communicate()

    idle[process] = timer = threading.Timer(_IDLE_SECONDS, retire)
    timer.daemon = True
    timer.start()
    return outcome


@contextlib.contextmanager
def carried_by(executor: Executor, socket: Path) -> Iterator[None]:
    """Answers the tuner at this socket. What the executor raises is raised at the end."""
    failures: list[BaseException] = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            try:
                outcome = executor.submit(run, self.rfile.readline()).result()
            except BaseException as failure:
                failures.append(failure)
            else:
                with contextlib.suppress(BrokenPipeError):
                    self.wfile.write(outcome)

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 1024

    with Server(str(socket), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        except Exception:
            if failures:
                raise failures[0] from None
            raise
        finally:
            server.shutdown()
