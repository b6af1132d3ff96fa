"""A fake Linear API on loopback that reproduces the quirks of the real service."""

from feedback.sandbox.linear.errors import SandboxError
from feedback.sandbox.linear.gateway import Request
from feedback.sandbox.linear.model import Comment, Issue, Quirks
from feedback.sandbox.linear.sandbox import Person, Sandbox

__all__ = ["Comment", "Issue", "Person", "Quirks", "Request", "Sandbox", "SandboxError"]
