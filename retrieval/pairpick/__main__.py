"""`python -m pairpick`."""

from pairpick.cli import main

main()
