"""The commands that examine a configuration: `doctor` and `probe`."""

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from nunchi_actors.errors import ConfigError

from .options import (
    AsJson,
    ConfigPath,
    ConfigPin,
    StateDirectory,
    find_config,
    with_state_in,
)
from .output import complain, exit_code, say, say_json
from .phrases import count

if TYPE_CHECKING:
    from nunchi_actors.config import Config
    from nunchi_actors.ports import Finding


def doctor(
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Check the set-up, and name the fix for each fault.

    Each model is asked one short question. Nothing is posted in any room.
    """
    from nunchi_actors.config.checkup import check_up
    from nunchi_actors.ports import Finding

    from .signals import run_until_signalled
    from .stderr_log import logging_to_stderr

    def show(finding: Finding) -> None:
        findings.append(finding)
        _print(finding, as_json=as_json)

    findings: list[Finding] = []
    try:
        chosen = find_config(config, config_sha256)
    except ConfigError as error:
        for problem in error.problems:
            show(Finding("failed", "configuration", problem))
        raise typer.Exit(exit_code(error)) from None
    chosen = with_state_in(state_directory, chosen)
    with logging_to_stderr(chosen):
        if not run_until_signalled(lambda: check_up(chosen, os.environ, show)):
            raise KeyboardInterrupt
    given = {"--config": config, "--state-directory": state_directory}
    options = [str(word) for pair in given.items() if pair[1] for word in pair]
    _conclude(findings, shlex.join(["nunchi-trio", "run", *options]))


def _print(finding: "Finding", *, as_json: bool) -> None:
    from attrs import asdict

    if as_json:
        say_json([asdict(finding)])
    else:
        remedy = f". Fix: {finding.remedy}" if finding.remedy else ""
        detail = finding.detail.rstrip(".") if remedy else finding.detail
        say([f"{finding.status:7}  {finding.subject}: {detail}{remedy}"])


def _conclude(findings: Sequence["Finding"], run: str) -> None:
    if failed := sum(finding.status == "failed" for finding in findings):
        complain(f"{count(failed, 'check')} of {len(findings)} failed")
        raise typer.Exit(1)
    complain(f"no check failed; start with `{run}`")


def probe(
    config: ConfigPath = None, config_sha256: ConfigPin = None, as_json: AsJson = False
) -> None:
    """Print what the configuration amounts to, as one JSON object."""
    print_probe(find_config(config, config_sha256))


def print_probe(config: "Config") -> None:
    import trio

    from nunchi_actors.config import summarize

    say_json([trio.run(summarize, config, os.environ)])
