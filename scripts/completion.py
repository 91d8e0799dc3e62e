"""`shardsmith completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete, add_completion_class

from .catalog import remembered_sections

_SETUP = """\b
Add the line for your shell to its start-up file:
  eval "$(shardsmith completion bash)"    # ~/.bashrc
  eval "$(shardsmith completion zsh)"     # ~/.zshrc, after compinit
  shardsmith completion fish | source     # ~/.config/fish/config.fish
"""


class _Bash(BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        """Bash cuts words at `=` and `:`, so `--format=arrow` and `s3://raw` arrive in three pieces."""
        pieces, incomplete = super().get_completion_args()
        words: list[str] = []
        for before, piece in zip(["", *pieces], pieces, strict=False):
            if words and {before, piece} & {"=", ":"}:
                words[-1] += piece
            else:
                words.append(piece)
        if words and words[-1].endswith("="):
            words[-1] = words[-1].removesuffix("=")
        return words, incomplete


_COMPLETERS = {"bash": add_completion_class(_Bash), "zsh": ZshComplete, "fish": FishComplete}


@click.command(epilog=_SETUP)
@click.argument("shell", type=click.Choice(_COMPLETERS))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that lets a shell complete commands, options and their values."""
    click.echo(_COMPLETERS[shell](ctx.find_root().command, {}, "shardsmith", "_SHARDSMITH_COMPLETE").source())
    # So that the first key press is as quick as the rest.
    remembered_sections()
