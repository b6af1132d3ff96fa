"""A plan whose first part waits for a secret, and whose second waits for the first.

python gated_plan.py propose
python gated_plan.py work
"""

import asyncio
import os
import sys

from proposals import AsyncAgent, Job, Stuck

PLAN: list[dict[str, object]] = [
    {
        "key": "connect-search",
        "what": "Connect to the search service",
        "human_steps": ["Provision SEARCH_API_KEY in the agent's environment"],
    },
    {"what": "Search before answering questions about prices", "needs": ["connect-search"], "promote": True},
]


async def apply(job: Job) -> None:
    if "SEARCH_API_KEY" not in os.environ:
        raise Stuck("SEARCH_API_KEY is not set.")
    print("Applied:", job.what)


async def main() -> None:
    async with AsyncAgent() as agent:
        if sys.argv[1] == "propose":
            for reply in await agent.propose_plan(part | {"thread": "search"} for part in PLAN):
                print(reply.id)
        else:
            await agent.work({"approve": apply}, once=True, thread="search")


asyncio.run(main())
