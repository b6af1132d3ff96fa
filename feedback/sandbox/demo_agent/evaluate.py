"""Score prompts/router.md on synthetic tickets, and print the metrics as JSON.

A keyword matcher follows the prompt's rules, so that no model is needed. Replace `route_ticket` to call one.
"""

import json
import re
from pathlib import Path

EXPECTED_TEAMS = {
    "The invoice has the wrong address": "billing",
    "Please refund my last order": "billing",
    "I was charged twice and need a refund": "billing",
    "The password reset email never arrives": "accounts",
    "How do I change my password?": "accounts",
    "I am locked out of my account": "accounts",
    "The app crashes on startup": "engineering",
    "Exporting a report causes a crash": "engineering",
    "What are your opening hours?": "general",
    "Do you ship to Norway?": "general",
}


def route_ticket(prompt: str, ticket: str) -> str | None:
    """Return the team of the first rule that has no quoted keyword, or has one that occurs in `ticket`."""
    for condition, team in re.findall(r"^(.*), answer (\w+)\.$", prompt, re.MULTILINE):
        keywords = re.findall(r'"(.+?)"', condition)
        if not keywords or any(keyword in ticket.lower() for keyword in keywords):
            return str(team)
    return None


def main() -> None:
    prompt = Path("prompts/router.md").read_text("utf-8")
    correct_count = sum(route_ticket(prompt, ticket) == team for ticket, team in EXPECTED_TEAMS.items())
    print(json.dumps({"accuracy": correct_count / len(EXPECTED_TEAMS), "prompt_words": len(prompt.split())}))


if __name__ == "__main__":
    main()
