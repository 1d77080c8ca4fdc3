"""The entry point of the `countwise` command, and of `python -m countwise`."""

import sys


def main() -> None:
    """Execute the command in `sys.argv`."""
    # `run` has its own parser, and starts its service a quarter of a second sooner without Typer's imports.
    if sys.argv[1:2] == ["run"]:
        from countwise.cli.run import run_command

        run_command(sys.argv[2:])
    else:
        from countwise.cli.app import app

        app(prog_name="countwise")


if __name__ == "__main__":
    main()
