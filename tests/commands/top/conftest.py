from tests.commands.trace.conftest import cgroup

__all__ = ["cgroup"]
