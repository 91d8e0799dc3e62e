"""`python -m shardsmith`, the same as the `shardsmith` command."""

from importlib.metadata import entry_points

if __name__ == "__main__":
    entry_points(group="console_scripts")["shardsmith"].load()()
