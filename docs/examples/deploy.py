"""A deploy that pauses for approval, exits, and resumes in a new process.

python deploy.py start 1.4.2
python deploy.py resume
"""

import sys
from pathlib import Path

from proposals import Agent

with Agent() as agent:
    if sys.argv[1] == "start":
        version = sys.argv[2]
        reply = agent.request_call(
            "deploy",
            {"version": version, "target": "production"},
            f"Deploy {version} to production",
            thread="release",
            state={"next": "announce the release"},
        )
        print(f"Already refused: {reply.reason}" if reply.suppressed else reply.id)
    else:
        with agent.claim(thread="release") as job:
            if job is None:
                print("No verdict yet.")
            elif job.approved:
                # The arguments come from the job: they are the ones that the owner saw.
                Path(f"{job.payload['target']}.version").write_text(job.payload["version"])
                print(f"Deployed {job.payload['version']}. Next: {job.state['next']}.")
            else:
                print(f"Not deployed: {job.receipt['verdict']}.")
