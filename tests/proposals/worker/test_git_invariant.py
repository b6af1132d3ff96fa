"""The central invariant: for any diff, either nothing is committed or the commit equals what the issue shows.

The oracle reads only the rendered issue and git's output, never the parser. FUZZ_TIMES multiplies the seeds.
"""

import difflib
import random
import re
from collections import Counter, defaultdict

import pytest
from markdown_it import MarkdownIt

from feedback.rendering.issue_text import render_proposal_issue
from proposals.model.content import Content
from proposals.model.proposal import Proposal
from tests.inputs import FUZZ_TIMES
from tests.proposals.worker.git_repository import create_repository

pytestmark = pytest.mark.slow

PATHS = ["f.txt", "a/f.txt", "b/f.txt", "w/g.sql", "two words.md", "né.py", 'quo"te', "tab\there"]
LINES = [
    *["alpha", "beta", "gamma", "}", "}", "", " ", "\tindented", "trailing ", "\ufeffbom", "form\ffeed", "a\u2028b"],
    *["-", "--", "- ", "-- comment", "++", "++ b/f.txt", "@@ -1 +1 @@", "diff --git a/x b/x", "\\ backslash", "c\rr"],
]
NOISE_LINES = [
    "+extra",
    "-alpha",
    " beta",
    "",
    "text",
    "-- ",
    "---",
    "*** Delete File: f.txt",
    "\\ No newline at end of file",
]
DAMAGED_COPY_COUNT = 5


def generate_content(rng, lines):
    ending = "\r\n" if len(lines) % 5 == 0 else "\n"
    return (ending.join(lines) + (ending if lines and rng.random() < 0.85 else "")).encode()


def generate_change(rng, repo_path):
    """Create a repository whose last commit is a random change."""
    paths = rng.sample(PATHS, len(PATHS))
    old_lines = {paths.pop(): rng.choices(LINES, k=rng.randint(0, 25)) for _ in range(4)}
    repo = create_repository(repo_path, {path: generate_content(rng, lines) for path, lines in old_lines.items()})
    for path in rng.sample(list(old_lines), rng.randint(1, 3)):
        lines = old_lines[path]
        for _ in range(rng.randint(1, 3)):
            index = rng.randint(0, len(lines))
            lines[index : index + rng.randint(0, 2)] = rng.choices(LINES, k=rng.randint(0, 2))
        lines.insert(rng.randint(0, len(lines)), "changed")
        operation = rng.choice(["edit", "edit", "edit", "chmod", "delete", "rename", "copy"])
        if operation in ("delete", "rename"):
            repo.write({path: None})
        if operation != "delete":
            repo.write({paths.pop() if operation in ("rename", "copy") else path: generate_content(rng, lines)})
        if operation == "chmod":
            (repo.path / path).chmod(0o755)
    repo.commit({})
    return repo


def generate_diff(rng, repo):
    """Return the last commit as a correct diff, in a random format."""
    options = [
        f"-U{rng.choice([0, 1, 3, 9])}",
        f"--diff-algorithm={rng.choice(['myers', 'minimal', 'patience', 'histogram'])}",
        *rng.choice([["--no-renames"], ["-M20%"], ["-C20%", "--find-copies-harder"]]),
    ]
    statuses = set(repo.git("diff", "--no-renames", "--summary", "HEAD^").split())
    match rng.choice(["diff", "mnemonic", "no-prefix", "format-patch", "show", *["difflib"] * 3 * (not statuses)]):
        case "diff":
            return repo.git("-c", f"core.quotePath={rng.choice(['true', 'false'])}", "diff", *options, "HEAD^")
        case "mnemonic":
            return repo.git("-c", "diff.mnemonicPrefix=true", "diff", *options, "HEAD^")
        case "no-prefix":
            return repo.git("diff", "--no-prefix", *options, "HEAD^")
        case "format-patch":
            repo.git("commit", "--amend", "-m", "Subject\n\n- a list item\n+ another")
            return repo.git("format-patch", "-1", "--stdout", *options)
        case "show":
            return repo.git("show", *options)
    diff_lines = []
    for path in repo.git("diff", "--name-only", "-z", "HEAD^").split("\0")[:-1]:
        old, new = (re.findall(r".*\n|.+", repo.git("show", f"{commit}:{path}")) for commit in ("HEAD^", "HEAD"))
        names = [f'"{prefix}/tab\\there"' if "\t" in path else f"{prefix}/{path}" for prefix in "ab"]
        diff_lines += difflib.unified_diff(old, new, *names, n=rng.choice([1, 3]))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff_lines)


def damage_diff(rng, diff):
    lines = diff.removesuffix("\n").split("\n")
    index = rng.randrange(len(lines))
    match rng.randrange(9):
        case 0:
            del lines[index]
        case 1:
            lines.insert(index, rng.choice(lines))
        case 2:
            lines.insert(rng.choice([index, len(lines)]), rng.choice(NOISE_LINES))
        case 3:
            lines[index] = rng.choice(["", " ", "+", "-"]) + lines[index][1:]
        case 4:
            lines[index] += rng.choice(["\r", " ", "x"])
        case 5:
            lines = lines[: index + 1]
        case 6:
            lines.insert(max(index - 1, 0), lines.pop(index))
        case 7 if headers := [index for index, line in enumerate(lines) if line.startswith("@@ ")]:
            index = rng.choice(headers)
            lines[index] = re.sub(r"\d+", lambda match: str(int(match[0]) + rng.choice([-1, 0, 0, 1])), lines[index])
        case _:
            old, new = rng.choice([(" b/", " a/"), (" a/", " "), (".txt", ".txt.off"), ("644", "755"), ("\r", "")])
            return diff.replace(old, new, rng.choice([1, -1]))
    return "\n".join(lines) + "\n"


def expand_placeholders(text):
    def expand(match):
        runs = re.findall(r"U\+(\w+)(?:\*(\d+))?", match[1].replace("CR", "U+000D"))
        return "".join(chr(int(code, 16)) * int(count or 1) for code, count in runs) or match[1]

    return re.sub("⟦(.*?)⟧", expand, text)


def count_changed_lines(diff):
    """Return the added minus the removed lines of each file, as a reader sees them. Hunk counts are ignored."""
    sections, in_hunk = [], False
    lines = [*diff.split("\n"), "", ""]
    is_git_format = diff.lstrip().startswith("diff --git ")
    for index, line in enumerate(lines[:-2]):
        following = [next_line[:4] for next_line in lines[index : index + 3]]
        if line.startswith("diff --git ") or (not is_git_format and following == ["--- ", "+++ ", "@@ -"]):
            sections.append(Counter())
            in_hunk = False
        elif line.startswith("@@ -"):
            in_hunk = True
        elif in_hunk and line.startswith(("+", "-")):
            ending = "" if lines[index + 1].startswith("\\ No newline") else "\n"
            sections[-1][line[1:] + ending] += 1 if line[0] == "+" else -1
    return sections


def read_issue(diff):
    """Return the (labels, old path, new path, net lines) of each file that the issue lists."""
    content = Content("Tune", payload={"diff": diff})
    proposal = Proposal("p-1", "p-1", content.fingerprint, content, 0, 0)
    body = render_proposal_issue(proposal, {"sightings": 1, "first_seen": "2026-01-01"}).description
    assert "files are not listed" not in body
    tokens = MarkdownIt().parse(body.partition("\n\n**The exact `diff`**")[2] or body)
    fences = [token for token in tokens if token.type == "fence"]
    quote = next(token for token in tokens if token.type == "inline" and token.level > 1)
    file_list = "\n".join(span.content for span in quote.children if span.type == "code_inline")
    displayed_diff = expand_placeholders("".join(token.content for token in fences if token.info == "diff"))
    displayed_diff = (
        displayed_diff.replace("\n", "\r\n") if "end in CR LF" in body or "ends in CR LF" in body else displayed_diff
    )
    entries = re.findall(r"^\+\d+ -\d+ (.*?): (.*)", expand_placeholders(file_list), re.MULTILINE)
    for (labels, names), net_lines in zip(entries, count_changed_lines(displayed_diff), strict=True):
        paths = [name[1:-1].replace('\\"', '"') if name[0] == '"' else name for name in names.split(" → ")]
        yield labels, paths[0], paths[-1], net_lines


def assert_commit_equals_issue(repo, diff):
    old_modes, new_modes = (
        {record.partition("\t")[2]: record[:6] for record in repo.git("ls-tree", "-rz", commit).split("\0")[:-1]}
        for commit in ("HEAD^", "HEAD")
    )
    expected_lines, expected_modes = defaultdict(Counter), dict(old_modes)
    for labels, old_path, new_path, net_lines in read_issue(diff):
        expected_lines[new_path].update(net_lines)
        if old_path != new_path:
            source_lines = Counter(re.findall(r".*\n|.+", repo.git("show", f"HEAD^:{old_path}")))
            expected_lines[new_path].update(source_lines)
            if "renamed" in labels:
                expected_lines[old_path].subtract(source_lines)
        is_executable = "executable" in labels or "to 100755" in labels
        expected_modes[new_path] = "100755" if is_executable else old_modes.get(old_path, "100644")
        if "renamed" in labels or "deleted" in labels:
            del expected_modes[old_path]
    paths = repo.git("diff", "--no-renames", "--name-only", "-z", "HEAD^", "HEAD").split("\0")[:-1]
    sections = count_changed_lines(repo.git("diff", "--no-renames", "HEAD^", "HEAD"))
    assert dict(zip(paths, sections, strict=True)) == expected_lines
    assert new_modes == expected_modes
    assert repo.git("status", "-s") == ""


@pytest.mark.parametrize("seed", range(20 * FUZZ_TIMES))
def test_nothing_is_committed_or_the_commit_equals_the_issue(tmp_path, seed):
    rng = random.Random(seed)
    repo = generate_change(rng, tmp_path / "repo")
    diff, expected_tree = generate_diff(rng, repo), repo.git("rev-parse", "HEAD:")
    base = repo.git("rev-parse", "HEAD^").strip()
    repo.git("reset", "--hard", base)

    outcome = repo.run_job(diff)
    assert outcome.ok, (outcome, diff)
    assert repo.git("rev-parse", "HEAD:") == expected_tree
    assert_commit_equals_issue(repo, diff)

    for _ in range(DAMAGED_COPY_COUNT):
        repo.git("reset", "--hard", base)
        initial_state, damaged = repo.get_state(), damage_diff(rng, diff)
        outcome = repo.run_job(damaged)
        if outcome.ok:
            assert_commit_equals_issue(repo, damaged)
        else:
            assert outcome.stuck, (outcome, damaged)
            assert repo.get_state() == initial_state
