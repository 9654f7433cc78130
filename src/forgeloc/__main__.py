"""Entry point of `python -m forgeloc`, which is equivalent to the `forgeloc` command."""

from forgeloc.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
