"""Every `kind`, and the class whose fields are its keys. A module loads only when it is named."""

from collections.abc import Mapping

OFF = "off"
LOCAL = "local"
DEFAULT_ATTENTION = LOCAL
DEFAULT_TRANSPORT = "terminal"

TRANSPORTS: Mapping[str, str] = {
    "terminal": "nunchi_actors.transports.terminal:TerminalSettings",
    "stdio": "nunchi_actors.transports.stdio:StdioSettings",
    "discord": "nunchi_actors.transports.discord.settings:DiscordSettings",
    "websocket": "nunchi_actors.transports.websocket:WebSocketSettings",
}

ATTENTION: Mapping[str, str] = {
    "openai": "nunchi_actors.models.settings:OpenAIAttentionSettings",
    "anthropic": "nunchi_actors.models.settings:AnthropicAttentionSettings",
    "command": "nunchi_actors.models.settings:CommandAttentionSettings",
    "claude-code": "nunchi_actors.participants.claude_code:ClaudeCodeAttentionSettings",
    LOCAL: "nunchi_actors.models.local:LocalSettings",
    OFF: "nunchi_actors.config.parsed:NoSettings",
}

PARTICIPANTS: Mapping[str, str] = {
    "openai": "nunchi_actors.participants.chat:OpenAIParticipantSettings",
    "anthropic": "nunchi_actors.participants.chat:AnthropicParticipantSettings",
    "embedded": "nunchi_actors.participants.embedded:EmbeddedSettings",
    "command": "nunchi_actors.participants.command:CommandParticipantSettings",
    "claude-code": "nunchi_actors.participants.claude_code:ClaudeCodeSettings",
    "codex": "nunchi_actors.participants.codex:CodexSettings",
    "mcp": "nunchi_actors.participants.mcp:McpSettings",
}

# Transports whose platform gives an agent its actor id. On the others it is the agent's `id`.
ASSIGN_ACTOR_IDS = frozenset({"discord"})
# Transports that take over standard input and output.
USE_STANDARD_STREAMS = frozenset({"terminal", "stdio"})
