"""`verify`: the journal, checked against the V2 contract and against itself."""

import typer

from nunchi_actors.cli.options import AsJson, ConfigPath, ConfigPin, StateDirectory, find_state
from nunchi_actors.cli.output import say, say_json
from nunchi_actors.cli.phrases import count


def verify(
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Check the journal against the contract."""
    from nunchi_actors.journal import open_reader

    with open_reader(find_state(config, config_sha256, state_directory)) as reader:
        result = reader.verify()
    if as_json:
        say_json([{"ok": not result.problems, **result.counts, "problems": result.problems}])
    else:
        checked = ", ".join(count(n, table.removesuffix("s")) for table, n in result.counts.items())
        verdict = f"failed with {count(len(result.problems), 'problem')}"
        say([*result.problems, f"{verdict if result.problems else 'ok'}: {checked}"])
    if result.problems:
        raise typer.Exit(1)
