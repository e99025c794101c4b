"""The options of a DNNP property on the command line."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from boxrl.errors import BoxRLError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from boxrl.sources import PropertyText

_PREFIX = "--prop."


def add_property_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        f"{_PREFIX}NAME", metavar="VALUE", default=SUPPRESS, help="set a DNNP property's Parameter"
    )
    parser.add_argument(_PREFIX, dest="parameters", action="append", default=[], help=SUPPRESS)
    parser.add_argument(
        "--allow-python", action="store_true", help="let a DNNP file run any Python, with all of your rights"
    )


def spell_parameters(words: list[str]) -> list[str]:
    """The words, with `--prop.NAME VALUE` and `--prop.NAME=VALUE` as one option that argparse can know."""
    spelt, remaining = [], iter(words)
    for word in remaining:
        if word.startswith(_PREFIX):
            value = "" if "=" in word else f"={next(remaining, '--')}"
            if value.startswith("=--"):
                raise BoxRLError(f"{word} needs a value")
            word = f"{_PREFIX}={word.removeprefix(_PREFIX)}{value}"
        spelt.append(word)
    return spelt


def chosen_property(arguments: Namespace) -> PropertyText:
    from boxrl.sources import open_property

    parameters = dict(pair.split("=", 1) for pair in arguments.parameters)
    return open_property(arguments.prop, parameters, arguments.allow_python)
