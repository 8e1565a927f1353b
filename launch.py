"""Runs an experiment from a checkout. `python launch.py --help` says how."""

from ntk_vs_finite import cli

if __name__ == "__main__":
    cli.main()
