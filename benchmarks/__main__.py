"""The command-line entry point: `python -m benchmarks [NAME...]`."""

from importlib import import_module
from pkgutil import iter_modules

import click

import benchmarks

TOPICS = [module.name for module in iter_modules(benchmarks.__path__) if module.name not in ("__main__", "harness")]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(TOPICS))
def main(names: tuple[str, ...]) -> None:
    """Measure the named topics, or all. Exits 1 if a target is missed."""
    target_missed = False
    for name in names or TOPICS:
        for figure in import_module(f"benchmarks.{name}").measure():
            click.echo(figure)
            target_missed |= not figure.passed
    raise SystemExit(target_missed)


if __name__ == "__main__":
    main()
