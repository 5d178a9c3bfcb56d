"""The official MCP client does one experiment with the server whose command line it is given."""

import asyncio
import sys

from mcp import Client, StdioServerParameters


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with Client(server) as client:
        assert "task.md" in client.instructions
        tools = (await client.list_tools()).tools
        print(*(tool.name for tool in tools))
        assert tools[-1].input_schema["required"] == ["hypothesis"]
        for name, arguments in [
            ("read", {"file": "../run.json"}),
            ("edit", {"old_text": "100", "new_text": "50"}),
            ("bench", None),
            ("submit", {"hypothesis": "Half the time \N{ROCKET}"}),
        ]:
            result = await client.call_tool(name, arguments)
            print(name, result.is_error, result.content[0].text)


asyncio.run(main())
