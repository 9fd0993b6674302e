"""Runs shell commands in views of a repository, for src/sandbox/command/supervisor.ts."""
