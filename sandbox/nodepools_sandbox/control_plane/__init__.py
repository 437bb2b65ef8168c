"""A real etcd, API server and scheduler on loopback. `fit` needs nothing else of the sandbox."""

from nodepools_sandbox.control_plane.api import Api, ApiError, ignoring
from nodepools_sandbox.control_plane.plane import temporary_control_plane
from nodepools_sandbox.control_plane.programs import DryRun
from nodepools_sandbox.errors import SandboxError

__all__ = ["Api", "ApiError", "DryRun", "SandboxError", "ignoring", "temporary_control_plane"]
