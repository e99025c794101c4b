"""Models by name on the command line, in the VNN-LIB standard's spelling and in DNNV's."""

from argparse import ArgumentParser, Namespace

from boxrl.errors import BoxRLError


def add_named_networks(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-N",
        "--network",
        dest="named_networks",
        action="append",
        metavar="NAME=MODEL",
        help="the model for one of the property's networks, in place of NET; also -N NAME MODEL",
    )


def spell_networks(words: list[str]) -> list[str]:
    """The words, with `-N NAME MODEL` as `-N NAME=MODEL`."""
    spelt: list[str] = []
    for word in words:
        if spelt[-2:-1] in (["-N"], ["--network"]) and "=" not in spelt[-1] and not word.startswith("-"):
            spelt[-1] += f"={word}"
        else:
            spelt.append(word)
    return spelt


def choose_networks(arguments: Namespace) -> list[str]:
    """Set `arguments.network` to NET or to the named models, and return their paths."""
    if (arguments.network is None) == (arguments.named_networks is None):
        raise BoxRLError("give a model and a property: NET PROP, or PROP with --network NAME=MODEL for each")
    if arguments.network is not None:
        return [arguments.network]
    arguments.network = named_paths(arguments.named_networks)
    return list(arguments.network.values())


def named_paths(pairs: list[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path:
            raise BoxRLError(f"--network takes NAME=MODEL or NAME MODEL, not {pair!r}")
        if name in paths:
            raise BoxRLError(f"--network names {name!r} twice")
        paths[name] = path
    return paths
