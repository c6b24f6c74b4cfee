"""The flags and variables that leave Claude Code with nothing but its prompt.

Where two barriers stop the same leak, both stay: the program changes every week.
"""

from collections.abc import Mapping

from nunchi_actors.participants.agent_cli.confinement import Product
from nunchi_actors.participants.agent_cli.driver import RETRIES

FLAGS: Mapping[str, tuple[str, ...]] = {
    "--tools": ("",),
    # Either one keeps out hooks, and CLAUDE.md, AGENTS.md and rules from ancestor directories.
    "--setting-sources": ("",),
    "--safe-mode": (),
    "--strict-mcp-config": (),
    "--mcp-config": ('{"mcpServers":{}}',),
    "--disable-slash-commands": (),
    "--system-prompt-snapshot": ("off",),  # Or a resumed session keeps its first system prompt.
    "--max-turns": ("1",),
}

VARIABLES: Mapping[str, str] = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Or `@/path` sends that file, tools or no tools.
    "CLAUDE_CODE_RESTRICTED": "1",  # Or it listens on a socket for other sessions' messages.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
    "ENABLE_TOOL_SEARCH": "false",
    "DISABLE_AUTO_COMPACT": "1",  # A summary would drop events that count as shown.
}

MODEL_VARIABLES = ("ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_*_MODEL")

_ANTHROPIC = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    *MODEL_VARIABLES,
)

# A cloud's credentials open far more than a model, so they pass only with their switch.
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": (
        "ANTHROPIC_BEDROCK_BASE_URL",
        "AWS_ACCESS_KEY_ID",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_CONFIG_FILE",
        "AWS_CONTAINER_*",
        "AWS_DEFAULT_REGION",
        "AWS_PROFILE",
        "AWS_REGION",
        "AWS_ROLE_ARN",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH",
    ),
    "CLAUDE_CODE_USE_VERTEX": (
        "ANTHROPIC_VERTEX_BASE_URL",
        "ANTHROPIC_VERTEX_PROJECT_ID",
        "CLAUDE_CODE_SKIP_VERTEX_AUTH",
        "CLOUD_ML_REGION",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_CLOUD_PROJECT",
        "VERTEX_REGION_*",
    ),
}


def product(environ: Mapping[str, str]) -> Product:
    passed = list(_ANTHROPIC)
    for switch, names in _CLOUDS.items():
        if environ.get(switch, "").lower() not in ("", "0", "false"):
            passed += (switch, *names)
    return Product(
        kind="claude-code",
        title="Claude Code",
        npm_package="@anthropic-ai/claude-code",
        home_variable="CLAUDE_CONFIG_DIR",
        login_arguments=("auth", "login"),
        key_variable="ANTHROPIC_API_KEY",
        base_url_variable="ANTHROPIC_BASE_URL",
        passed_variables=tuple(passed),
    )
