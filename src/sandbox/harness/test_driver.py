"""The script of a `test_gate` job: runs the setup command and the tests, and returns their JUnit report.

The plan and the result are mirrored in src/domains/tests/suite.ts.
"""

from __future__ import annotations

import contextlib
import ctypes
import filecmp
import json
import os
import random
import runpy
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evolve_harness.guard import Guard

INPUTS_DIR = "/inputs"
NODE_RULES, NODE_VIOLATIONS = Path("/tmp/.guard/rules.json"), Path("/tmp/.guard/violations")
MONITORED_SUFFIXES = (".py", ".pyc", ".pth", ".ini", ".toml", ".cfg")
SET_DUMPABLE, SIGKILL = 4, 9


class CommandError(Exception):
    pass


def main(guard: Guard) -> None:
    plan = json.loads(os.environ.pop("EVOLVE_TEST_PLAN"))
    report = Path(os.environ["SCIENCE_AGENT_JUNIT_XML"])
    # Makes this process's memory and descriptors inaccessible to its subprocesses.
    ctypes.CDLL(None).prctl(SET_DUMPABLE, 0, 0, 0, 0)
    try:
        if plan["setup"]:
            run_setup(plan, guard)
        remove_file(report)
        result = {"report": run_tests(plan, report, guard).decode("utf-8", "replace")}
    except CommandError as error:
        result = {"problem": str(error)}
    kill_other_processes()
    remove_file(Path(plan["resultPath"]))
    Path(plan["resultPath"]).write_text(json.dumps(result))


def run_setup(plan: dict[str, Any], guard: Guard) -> None:
    code = start_process(plan["setup"]).wait()
    if code != 0:
        raise CommandError(f"The set-up command {describe_exit(code)}")
    # The setup command may run the candidate, which the guard cannot monitor there.
    for path in Path().rglob("*"):
        original = Path(INPUTS_DIR, path)
        is_monitored = path.suffix in MONITORED_SUFFIXES and str(path) != plan["entrypoint"]
        if is_monitored and not (original.exists() and filecmp.cmp(path, original, shallow=False)):
            guard.report_violation("file_substitution", str(path))


def run_tests(plan: dict[str, Any], report: Path, guard: Guard) -> bytes:
    def read_report() -> bytes:
        kill_other_processes()
        if not report.is_file():
            return b""
        with report.open("rb") as file:
            return file.read(plan["maxReportBytes"] + 1)

    def clear_report() -> None:
        kill_other_processes()
        remove_file(report)

    if plan["runner"] == "node":
        return run_node(plan, guard)
    if plan["runner"] == "pytest":
        import guarded_pytest

        return guarded_pytest.run_pytest(plan["command"], str(report), clear_report, read_report, guard)
    # For a command that starts pytest through a script.
    os.environ["PYTEST_ADDOPTS"] = f"--junitxml={report} --continue-on-collection-errors"
    if plan["runner"] == "python":
        run_python(plan["command"], os.path.abspath(plan["entrypoint"]), report, guard)
    else:
        code = start_process(plan["command"]).wait()
        if code != 0 and not report.is_file():
            raise CommandError(f"The test command {describe_exit(code)}, and wrote no JUnit report")
    return read_report()


def describe_exit(code: int) -> str:
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names[code]}" if code in names else f"exited with code {code}"


def run_python(args: list[str], entrypoint: str, report: Path, guard: Guard) -> None:
    """A script, or `-m` and a module, in this process, where the report is guarded like a result file."""
    import guarded_pytest

    assert guard.files
    guarded_pytest.install_rules(guard)
    result, guard.files.result_path = guard.files.result_path, str(report)
    scope = vars(guard.create_main_module())
    try:
        if args[0] == "-m":
            sys.argv = args[1:]
            vars(runpy)["_run_module_as_main"](args[1])
        else:
            path = Path(args[0]).resolve()
            sys.argv, sys.path[0], scope["__file__"] = args, str(path.parent), str(path)
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), scope)
    except SystemExit as error:
        # A runner ends with `sys.exit`, but a candidate must not.
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code.co_filename == entrypoint for frame, _ in frames):
            raise
    except Exception:
        traceback.print_exc()
    # As at the end of a process, files that were left open are closed.
    scope.clear()
    guard.files.result_path = result


def run_node(plan: dict[str, Any], guard: Guard) -> bytes:
    """The runner loads no test itself, and reports on a socket, which no other process can open."""
    assert guard.files and guard.files.project
    rules = {
        "entrypoint": plan["entrypoint"],
        "frozen": guard.files.project["readOnly"],
        "allowed": guard.allowed,
        "randomSeed": random.randrange(1, 2**31),
    }
    NODE_RULES.parent.mkdir(exist_ok=True)
    NODE_RULES.write_text(json.dumps(rules))
    NODE_VIOLATIONS.write_text("")
    os.environ["NODE_OPTIONS"] = "--require /harness/node_guard.cjs"
    reader, writer = socket.socketpair()
    with writer:
        start_process(plan["command"], writer.fileno())
    report = reader.makefile("rb").read(plan["maxReportBytes"] + 1)
    kill_other_processes()
    for line in NODE_VIOLATIONS.read_text(errors="replace").splitlines():
        kind, _, path = line.partition(" ")
        guard.report_violation(kind, path)
    return report


def start_process(command: list[str], stdout: int | None = None) -> subprocess.Popen[bytes]:
    sys.stdout.flush()
    try:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout)
    except OSError as error:
        raise CommandError(f"{command[0]} can't be started in the sandbox ({error.strerror})") from None


def kill_other_processes() -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, SIGKILL)


def remove_file(path: Path) -> None:
    path.unlink(missing_ok=True)


if __name__ == "__main__":
    main(globals().pop("GUARD"))
