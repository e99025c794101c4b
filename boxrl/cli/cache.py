"""Show or clear the stored answers. BOXRL_CACHE_DIR moves them."""

from argparse import ArgumentParser, Namespace

from boxrl.cache import SIZE_LIMIT, Store
from boxrl.cli.reply import Reply


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "clear"])


def run(arguments: Namespace, started: float) -> Reply:
    store = Store()
    if arguments.action == "clear":
        store.clear()
        return Reply(0, f"cleared {store.folder}\n")
    usage = store.usage()
    contents = (
        f"entries  {usage.entries:,}\nsize     {usage.size / 2**20:.1f} of {SIZE_LIMIT / 2**20:.0f} MiB"
        if usage
        else "unusable: it is damaged, locked or read-only, so checks run without it"
    )
    return Reply(0, f"folder   {store.folder}\n{contents}\n")
