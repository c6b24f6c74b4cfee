"""The line that tells of a committed action."""

import json
import re

from nunchi_actors.ports import Effect, action_document

# `splitlines` and some other readers end a line at these, and a terminal acts on the rest.
_UNSAFE_IN_A_LINE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def post_id(effect: Effect) -> str:
    """The post's event id. The intent's own id is also its turn's, and `why` takes either."""
    return f"post-{effect.id}"


def post_line(effect: Effect) -> str:
    """The line for a committed action, without its line end."""
    fields = {"room": effect.room.id, "agent": effect.agent_id, "id": post_id(effect)}
    line = json.dumps(fields | action_document(effect.action), ensure_ascii=False)
    return _UNSAFE_IN_A_LINE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)
