"""An agent that improves its own prompt file.

python improve_prompt.py propose prompt.txt "Cite the file that you read."
python improve_prompt.py apply prompt.txt
"""

import difflib
import sys
from pathlib import Path

from proposals import Agent, Job, Stuck

command, prompt = sys.argv[1], Path(sys.argv[2]).resolve()


def apply(job: Job) -> None:
    diff = job.payload["diff"].splitlines(keepends=True)
    before, after = ("".join(difflib.restore(diff, side)) for side in (1, 2))
    if prompt.read_text().splitlines() != before.splitlines():
        raise Stuck(f"{prompt.name} has changed since this diff was made.")
    prompt.write_text(after)
    print("Applied:", job.what)


with Agent() as agent:
    if command == "propose":
        rule, lines = sys.argv[3], [f"{line}\n" for line in prompt.read_text().splitlines()]
        diff = "".join(difflib.ndiff(lines, [*lines, f"{rule}\n"]))
        reply = agent.propose(f"Add to the prompt: {rule}", payload={"diff": diff}, thread=str(prompt), promote=True)
        print(f"Already refused: {reply.reason}" if reply.suppressed else reply.id)
    else:
        agent.work({"approve": apply}, once=True, thread=str(prompt))
