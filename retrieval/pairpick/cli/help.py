"""Help that puts first what most people need."""

import click

GROUPS = {
    "Find photos": ("build-index", "query", "export", "pairs", "info", "demo"),
    "Make a model": ("reconstruct", "locate", "frames"),
    "Work with your own COLMAP database": ("match", "repair", "map", "restore"),
    "Look at the pairs": ("report", "groups", "overlap"),
    "Train and measure": ("train", "train-overlap", "save-model", "labels", "evaluate"),
}


class Grouped(click.Group):
    """Lists its commands by what they are for, each with its whole first sentence."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(n, self.commands[n].get_short_help_str(999)) for n in names])


class CommonFirst(click.Command):
    """Lists the flags that most people need apart from the rest."""

    COMMON = ("output", "splat", "exclude", "deny", "remap", "camera_model", "masks")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [flag for flag in self.get_params(ctx) if isinstance(flag, click.Option)]
        for title, common in (("Options that most people need", True), ("Other options", False)):
            own = (flag for flag in flags if (flag.name in self.COMMON) == common)
            with formatter.section(title):
                formatter.write_dl([row for flag in own if (row := flag.get_help_record(ctx))])
