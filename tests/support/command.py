"""Running the installed command as a user would, in a scrubbed environment.

    cli = Cli(tmp_path)
    cli.configure(toml_text)                       # writes nunchi.toml in the working directory
    done = cli.run("run", lines=[{"author": "zoe", "text": "hi"}])
    done.rows, done.stderr, cli.turns(), cli.receipts()

    with cli.start("run") as process:              # killed on leaving, if it is still running
        process.send({"author": "zoe", "text": "hi"})
        process.wait_for(lambda: process.rows)
        done = process.finish()                    # or process.stop(signal.SIGTERM)

Everything blocks. From a trio test, call it through `trio.to_thread.run_sync`.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

EXECUTABLE = Path(sys.executable).with_name("nunchi-trio")
PATIENCE_SECONDS = 180  # Ends a hung test with a useful message. Nothing is timed against it.


def json_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def encode(lines):
    """Bytes pass as they are. A string becomes a line, and anything else a line of JSON."""
    texts = (line if isinstance(line, str | bytes) else json.dumps(line) for line in lines)
    return b"".join(text if isinstance(text, bytes) else f"{text}\n".encode() for text in texts)


def wait_until(condition, explain=lambda: ""):
    """The first true result of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition never held\n{explain()}"
        time.sleep(0.05)
    return result


@dataclass
class Done:
    returncode: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        return json_lines(self.stdout)

    def expect(self, returncode):
        """Assert the exit code, unless it is None, and that no traceback was printed."""
        assert returncode in (None, self.returncode), f"exit {self.returncode}\n{self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return self


class Running:
    def __init__(self, popen):
        self.popen = popen
        self.pid = popen.pid
        self._output = {"stdout": bytearray(), "stderr": bytearray()}
        self._readers = [
            threading.Thread(target=self._drain, args=(pipe, output), daemon=True)
            for name, output in self._output.items()
            if (pipe := getattr(popen, name))
        ]
        for reader in self._readers:
            reader.start()

    @staticmethod
    def _drain(pipe, output):
        with pipe:
            while chunk := pipe.read1():
                output += chunk

    @property
    def stdout(self):
        return bytes(self._output["stdout"]).decode(errors="replace")

    @property
    def stderr(self):
        return bytes(self._output["stderr"]).decode(errors="replace")

    @property
    def rows(self):
        return json_lines(self.stdout)

    def send(self, *lines):
        self.popen.stdin.write(encode(lines))
        self.popen.stdin.flush()

    def wait_for(self, condition):
        """The first true result of `condition()`. Fails at once if the process ends first."""

        def holds():
            if self.popen.poll() is None:
                return condition()
            self.wait(expect=None)
            result = condition()
            assert result, f"exit {self.popen.returncode} before the condition held\n{self.stderr}"
            return result

        return wait_until(holds, lambda: self.stderr)

    def wait_for_log(self, text, count=1):
        self.wait_for(lambda: self.stderr.count(text) >= count)

    def wait(self, expect=0):
        wait_until(lambda: self.popen.poll() is not None, lambda: self.stderr)
        for reader in self._readers:
            reader.join(PATIENCE_SECONDS)
        return Done(self.popen.returncode, self.stdout, self.stderr).expect(expect)

    def finish(self, expect=0):
        """End the input, and wait for the exit."""
        self.close_input()
        return self.wait(expect)

    def stop(self, signal_number=signal.SIGTERM, expect=0):
        self.popen.send_signal(signal_number)
        return self.wait(expect)

    def close_input(self):
        if self.popen.stdin:
            with suppress(BrokenPipeError):
                self.popen.stdin.close()


class Cli:
    """The command, working in `directory`. Keyword arguments are extra environment variables."""

    def __init__(self, directory, **environment):
        self.directory = Path(directory)
        self.home = self.directory / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.environment = {
            "PATH": os.pathsep.join([str(EXECUTABLE.parent), os.defpath]),
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "NUNCHI_EMBEDDING_MODEL": "off",  # Or every run would download one.
            **environment,
        }

    def configure(self, text, name="nunchi.toml"):
        path = self.directory / name
        path.write_text(text, encoding="utf-8")
        return path

    @contextmanager
    def start(self, *arguments, env=None, program=EXECUTABLE, **popen_options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        popen = subprocess.Popen(
            [program, *map(str, arguments)],
            env=self.environment | (env or {}),
            **{"cwd": self.directory, **pipes, **popen_options},
        )
        running = Running(popen)
        try:
            yield running
        finally:
            popen.terminate()
            try:
                popen.wait(45)
            except subprocess.TimeoutExpired:
                popen.kill()
                popen.wait()
            running.close_input()

    def run(self, *arguments, lines=(), expect=0, **options):
        """Run to the end, with `lines` as the whole input. `expect=None` takes any exit code."""
        with self.start(*arguments, **options) as process:
            if lines:
                with suppress(BrokenPipeError):
                    process.send(*lines)
            return process.finish(expect)

    def turns(self, *arguments):
        return self.run("turns", "--json", *arguments).rows

    def receipts(self, *arguments):
        return self.run("receipts", "--json", *arguments).rows
