"""Run a program under the hook, or attach to one. docs/architecture.md says how a command builds on this."""
