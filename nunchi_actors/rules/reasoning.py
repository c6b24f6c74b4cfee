"""Removing a model's private reasoning from what it wrote."""

import re

_TAG = re.compile(
    r"<(/?)(?:think|thinking|thought|reasoning|scratchpad)(?:\s[^<>]{0,200})?>|\[(/?)THINK\]",
    re.IGNORECASE,
)


def strip_reasoning(text: str) -> str:
    """Drop tagged reasoning wherever it stands.

    A tag that never closes hides the rest. A closing tag that never opened hides all before it,
    because some chat templates put the opening tag in the prompt.
    """
    kept: list[str] = []
    depth = position = 0
    for tag in _TAG.finditer(text):
        if not (tag[1] or tag[2]):
            if depth == 0:
                kept.append(text[position : tag.start()])
            depth += 1
        elif depth:
            depth -= 1
        else:
            kept.clear()
        position = tag.end()
    if position == 0:
        return text
    return "".join([*kept, "" if depth else text[position:]]).strip()
