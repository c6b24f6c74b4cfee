"""The flags and variables that leave Claude Code with nothing but its prompt.

Where two barriers stop the same leak, both stay: the program changes every week.
"""

from collections.abc import Mapping
from pathlib import Path

from nunchi_actors.participants.agent_cli.driver import RETRIES
from nunchi_actors.participants.agent_cli.program import Product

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

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# Where credentials are renewed.
_LOGIN_TOKENS = "https://platform.claude.com"
_GOOGLE_TOKENS = "https://oauth2.googleapis.com"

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
        if _is_on(environ, switch):
            passed += (switch, *names)
    return Product(
        kind="claude-code",
        title="Claude Code",
        npm_package="@anthropic-ai/claude-code",
        home_variable="CLAUDE_CONFIG_DIR",
        login_arguments=("auth", "login"),
        key_variables=_KEYS,
        base_url_variable="ANTHROPIC_BASE_URL",
        passed_variables=tuple(passed),
        provider_urls=_provider_urls,
        system_files=(
            "/etc/claude-code",  # The administrator's policy.
            *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
            "GOOGLE_APPLICATION_CREDENTIALS",
        ),
    )


def _provider_urls(env: Mapping[str, str], _login_directory: Path) -> list[str]:
    if _is_on(env, "CLAUDE_CODE_USE_BEDROCK"):
        region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
        default = f"https://bedrock-runtime.{region}.amazonaws.com"
        return [env.get("ANTHROPIC_BEDROCK_BASE_URL") or default]
    if _is_on(env, "CLAUDE_CODE_USE_VERTEX"):
        region = env.get("CLOUD_ML_REGION") or "us-east5"
        default = f"https://{region}-aiplatform.googleapis.com".replace("//global-", "//")
        tokens = [] if _is_on(env, "CLAUDE_CODE_SKIP_VERTEX_AUTH") else [_GOOGLE_TOKENS]
        return [env.get("ANTHROPIC_VERTEX_BASE_URL") or default, *tokens]
    api = env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    return [api] if any(map(env.get, _KEYS)) else [api, _LOGIN_TOKENS]


def _is_on(env: Mapping[str, str], switch: str) -> bool:
    return env.get(switch, "").lower() not in ("", "0", "false")
