"""Searching every byte under a directory."""

import json
import subprocess
import sys

# In another process: closing a file that SQLite has open here would drop its locks on it.
_SEARCH = """
import json, pathlib, sys
words = [form.encode().lower() for w in sys.argv[2:] for form in (w, json.dumps(w)[1:-1])]
files = (path for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file())
print(json.dumps([str(f) for f in files if any(w in f.read_bytes().lower() for w in words)]))
"""


def holding(directory, *words):
    """The files that hold any of the words, in any case, as UTF-8 or as JSON escapes."""
    command = [sys.executable, "-IS", "-c", _SEARCH, str(directory), *words]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
