"""Helpers that read the manual's pages and code blocks, and run their shell commands."""

import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def read_project_file(path):
    return (ROOT / path).read_text("utf-8")


def parse_markdown(page):
    return MarkdownIt("commonmark").enable("table").parse(read_project_file(page))


def list_code_blocks(page, language):
    return [token.content for token in parse_markdown(page) if token.type == "fence" and token.info == language]


def list_pages_with_code(language):
    return [page for page in PAGES if list_code_blocks(page, language)]


def split_commands(script):
    """Yield the words of each simple command in `script`, without variable assignments and redirections."""
    for line in script.replace("\\\n", " ").splitlines():
        for command_line in [line, *re.findall(r"\$\((signoff [^)]*)\)", line)]:
            lexer = shlex.shlex(command_line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words = []
            for word in lexer:
                if word in ("&&", "||", "|", ";", "&"):
                    yield words
                    words = []
                elif word in (">", ">>", "<"):
                    next(lexer)
                elif words or not re.match(r"\w+=", word):
                    words.append(word)
            if words:
                yield words


def run_bash(script, directory, environment):
    """Run `script` in `directory`, assert that every command succeeds, and return the standard output.

    A wrapper on `PATH` adds `--once` to `signoff run` and `signoff work`, so that they exit.
    """
    wrapper_path = directory / "bin/signoff"
    wrapper_path.parent.mkdir(exist_ok=True)
    wrapper_path.write_text(
        f'#!/bin/sh\ncase "$*" in run|work) set -- "$1" --once;; esac\n'
        f'exec {shlex.quote(sysconfig.get_path("scripts"))}/signoff "$@"\n'
    )
    wrapper_path.chmod(0o755)
    result = subprocess.run(
        ["bash", "--norc", "-e", "-o", "pipefail", "-c", script],
        cwd=directory,
        env=environment | {"PATH": f"{wrapper_path.parent}:{os.environ['PATH']}", "HOME": str(directory)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout
