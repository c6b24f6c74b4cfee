"""The hosted models that the manual and the source name are current, by the SDKs' own lists."""

import re
from typing import get_args

import pytest
from anthropic.types import Model
from openai.types import ChatModel

from nunchi_actors.models.anthropic_chat import AnthropicChat
from nunchi_actors.participants.chat import ChatParticipant
from tests.support.model_server import ModelServer
from tests.support.needs import ROOT
from tests.support.turns import turn_with

NAME = re.compile(r"\b(?:claude-(?:[a-z]+-)?\d|gpt-\d)[\w.-]*(?<=\w)")
CURRENT = {*get_args(get_args(Model)[0]), *get_args(ChatModel)}
FOLDERS = ("docs", "nunchi_actors", "actors", "supervisors")
FILES = [
    ROOT / "README.md",
    *(
        path
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".md", ".py", ".toml", ".html", ".js", ".yml", ".yaml")
    ),
]
NAMED = sorted(
    {
        (str(path.relative_to(ROOT)), name)
        for path in FILES
        for name in NAME.findall(path.read_text(encoding="utf-8"))
    }
)


def test_the_search_finds_the_manuals_examples():
    assert "docs/models.md" in dict(NAMED)


@pytest.mark.filterwarnings("error:.*end-of-life")
@pytest.mark.parametrize(("path", "name"), NAMED)
async def test_a_named_model_is_listed_and_has_no_end_of_life(path, name):
    assert name in CURRENT, f"{path} names a model that the SDK does not list"
    with ModelServer({"kind": "silence"}) as server:  # Anthropic's SDK warns as it is called.
        await ChatParticipant(AnthropicChat(name, base_url=server.anthropic_url))(turn_with())
