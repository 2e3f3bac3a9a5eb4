"""The command line. Commands parse, call one public function and report.

May import the public API, and the tables and types that flags and messages need.
"""

import io
import os
import sys

import click

from pairpick.cli import pairs, querying, reconstruction, training
from pairpick.cli.display import warnings_shown
from pairpick.cli.flags import quiet
from pairpick.cli.help import Grouped
from pairpick.core.errors import PairpickError, disk_remedy, not_loaded

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}


@click.group(cls=Grouped, context_settings=_SETTINGS)
@click.version_option(package_name="pairpick")
def cli() -> None:
    """Find which photos show the same place, and so which pairs are worth matching.

    \b
    pairpick build-index photos/ -o index/    describe the photos, once
    pairpick query index/ new.jpg             find those that show a new photo's place
    pairpick export index/ -o pairs.txt       write the pairs for COLMAP, hloc and others
    pairpick reconstruct photos/ -o model/    or go all the way to a COLMAP model
    """


for module in (pairs, querying, reconstruction, training):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            cli.add_command(quiet(command))


def run(arguments: list[str]) -> int:
    """Runs a command, and returns its exit status.

    Any error that the user can put right is shown as one line on stderr.
    """
    try:
        with warnings_shown():
            return int(cli.main(arguments, prog_name="pairpick", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "pairpick"
        return _fail(f"{error.format_message()} See `{command} --help`.", 2)
    except click.Abort:
        return _fail("Interrupted. Finished work is kept; run the command again to go on.", 130)
    except PairpickError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("Out of memory. Finished work is kept; free some and run the command again.")
    except ImportError as error:
        return _fail(str(not_loaded(error)))
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}. {disk_remedy(error)}")


def _fail(message: str, status: int = 1) -> int:
    click.echo("Error: " + " ".join(line.strip() for line in message.splitlines()), err=True)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal can't show
    if (status := run(sys.argv[1:])) == 130:
        os._exit(status)  # without waiting for the threads that are still at work
    sys.exit(status)
