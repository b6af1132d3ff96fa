"""An agent whose own model recognises a reworded idea.

python spot_repeats.py "Keep the tool list in memory" COMMAND...

The command reads a prompt on standard input and prints a model's answer, as `ollama run MODEL` does.
"""

import subprocess
import sys

from proposals import Agent, Similar, repeat_prompt

what, *model = sys.argv[1:]


def ask_model(idea: dict[str, object], similar: list[Similar]) -> str:
    return subprocess.check_output(model, input=repeat_prompt(idea, similar), text=True, timeout=120)


with Agent(find_repeat=ask_model) as agent:
    reply = agent.propose(what)
    print(f"Already refused: {reply.reason}" if reply.suppressed else f"{reply.outcome} {reply.id}")
