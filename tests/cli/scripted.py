"""A `command` back end that does what the message that woke it says.

A message whose text is JSON may give an "attention" and a "participant" step. A step is the
answer itself, or has "hold" (wait for that file first), "crash" (last words) or "raw" (output).
"""

import json
import os
import sys
import time

call = json.load(sys.stdin)
role = "attention" if "request" in call else "participant"
snapshot = call.get("request") or call["wake"]
with open("calls.jsonl", "ab", buffering=0) as log:
    log.write(json.dumps(call | {"role": role, "pid": os.getpid()}).encode() + b"\n")

[trigger] = (event for event in snapshot["events"] if event["id"] == snapshot["trigger_event_id"])
text = trigger.get("text", "")
step = json.loads(text).get(role, {}) if text.startswith("{") else {}
gate = step.pop("hold", None)
while gate and not os.path.exists(gate):
    time.sleep(0.02)
if "crash" in step:
    sys.exit(step["crash"])
usual = {"disposition": "WAKE"} if role == "attention" else {"kind": "message", "text": "hello"}
print(step.get("raw", json.dumps(step or usual)))
