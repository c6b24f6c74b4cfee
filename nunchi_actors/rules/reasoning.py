"""Removing a model's private reasoning from what it wrote."""

import re

_TAG = re.compile(
    r"<(/?)(?:think|thinking|thought|reasoning|scratchpad)(?:\s[^<>]{0,200})?>|\[(/?)THINK\]",
    re.IGNORECASE,
)
_TAG_OR_CODE = re.compile(rf"{_TAG.pattern}|```.*?```|`[^`\n]+`", re.IGNORECASE | re.DOTALL)


def strip_reasoning(text: str, *, spare_code: bool = True) -> str:
    """Drop tagged reasoning wherever it stands. A tag that is quoted as code is only text.

    A tag that never closes hides the rest. A closing tag that never opened hides all before it,
    because some chat templates put the opening tag in the prompt.
    """
    kept: list[str] = []
    depth = copied = position = 0
    while found := (_TAG_OR_CODE if spare_code and not depth else _TAG).search(text, position):
        position = found.end()
        if found[0].startswith("`"):
            continue
        if not (found[1] or found[2]):
            if depth == 0:
                kept.append(text[copied : found.start()])
            depth += 1
        elif depth:
            depth -= 1
        else:
            kept.clear()
        copied = position
    if copied == 0:
        return text
    return "".join([*kept, "" if depth else text[copied:]]).strip()
