"""A synchronous wrapper around the official MCP client."""

import json
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from feedback.server.mcp import _build_server
from tests.harness import SIGNOFF


class McpHost:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def list_tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def call_tool(self, name, /, **arguments):
        result = self.portal.call(self.client.call_tool, name, arguments)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def get_tool_error(self, name, /, **arguments):
        result = self.portal.call(self.client.call_tool, name, arguments)
        assert result.is_error, result.content
        return result.content[0].text


def start_mcp_host(harness, **env):
    """Connect to a new `signoff mcp` process over stdio."""
    command, *args = SIGNOFF
    server_parameters = StdioServerParameters(
        command=command, args=[*args, "mcp"], env=harness.build_environment(**env)
    )
    return _connect_host(server_parameters)


def start_in_process_mcp_host(signoff_client):
    """Connect to an MCP server in this process, whose tools call `signoff_client`."""
    return _connect_host(_build_server(signoff_client))


@contextmanager
def _connect_host(server):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield McpHost(portal, client)
