"""What Claude Code and Codex have in common: a coding agent's program, run once for each answer.

A `Driver` knows one program's flags, output and session files. The rest is shared: the settings,
the environment and directories that it gets, the login check, and transactional sessions.
"""
