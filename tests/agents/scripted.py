"""A shell script that stands in for `claude`: quick, and able to misbehave on request."""

import json
import shlex

SCRIPT = """#!/bin/sh
[ "$1" = auth ] && exec echo '{"loggedIn": true}'
while [ $# -gt 0 ]; do
    case $1 in --session-id) id=$2 ;; --resume) parent=$2 ;; esac
    shift
done
folder=$CLAUDE_CONFIG_DIR/projects/any
[ -d "$folder" ] || mkdir -p "$folder" "$CLAUDE_CONFIG_DIR/sessions"
if [ -n "$parent" ] && [ ! -f "$folder/$parent.jsonl" ]; then
    echo "No conversation found with session ID: $parent" >&2
    exit 1
fi
[ -z "$id" ] || cat ${parent:+"$folder/$parent.jsonl"} - > "$folder/$id.jsonl"
echo litter > "$TMPDIR/litter"
echo '{}' > "$CLAUDE_CONFIG_DIR/sessions/$$.json"
. "${0%/*}/behaviour"
"""


def printing(answer=None, **changes):
    """Shell code that prints a result."""
    result = {
        "type": "result",
        "subtype": "success",
        "is_error": False,
        "session_id": "SESSION",
        "structured_output": answer or {"kind": "silence"},
        "usage": {"input_tokens": 3, "output_tokens": 2},
    }
    text = shlex.quote(json.dumps(result | changes)).replace("SESSION", "'\"$id\"'")
    return f"printf '%s\\n' {text}"


class Scripted:
    def __init__(self, bench):
        self._bench = bench
        self.login = bench.state / "claude-code-participant-config"
        self.executable = bench.script(SCRIPT)
        self.does(printing())

    def does(self, code):
        (self._bench.directory / "behaviour").write_text(code)

    def participant(self, **keys):
        return self._bench.participant("claude-code", executable=self.executable, **keys)

    @property
    def transcripts(self):
        return {path.stem: path.read_text() for path in self.login.glob("projects/*/*.jsonl")}
