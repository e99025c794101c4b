"""The list of commands. Each is a module with `add_arguments(parser)` and `run(arguments, started)`."""

import argparse
from importlib import import_module

from boxrl.cli.networks import spell_networks
from boxrl.cli.parameters import spell_parameters
from boxrl.cli.reply import Reply
from boxrl.errors import BoxRLError
from boxrl.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

COMMANDS = {
    "check": "find a counterexample to a property, or prove that there is none",
    "bounds": "each output's range over a property's input region",
    "estimate": "judge a property from sampled extrema, with no proof",
    "batch": "check every instance in a table, on this machine or a Dask cluster",
    "describe": "a network's operations, a property's cases, and which methods apply",
    "simplify": "write an equivalent ONNX model in fewer and commoner operators",
    "convert": "reduce a problem to VNN-LIB, .nnet or .rlv files for other verifiers",
    "verify": "answer a VNN-LIB 2.0 query through the standard's command line",
    "supports": "what verify can handle, in the standard's words",
    "cache": "show or clear the stored answers",
}
EXIT_HELP = "exit codes: 0 holds, 1 violated, 2 bad input or usage, 3 undecided, 4 internal error"


class _HelpWanted(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BoxRLError(f"{message} (see '{self.prog} --help')")

    def print_help(self, file: object = None) -> NoReturn:
        raise _HelpWanted


def dispatch(words: list[str], started: float) -> Reply:
    name = words[0] if words else ""
    if name in ("-h", "--help", "help"):
        return Reply(0, _overview())
    if name in ("--version", "--name"):
        return Reply(0, f"{__version__ if name == '--version' else 'boxrl'}\n")
    if name not in COMMANDS:
        raise BoxRLError(_not_a_command(name))
    command = import_module(f"boxrl.cli.{name}")
    parser = _Parser(
        f"boxrl {name}",
        description=command.__doc__,
        allow_abbrev=False,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=100),  # asking the terminal is slow
    )
    command.add_arguments(parser)
    try:
        arguments = parser.parse_intermixed_args(spell_networks(spell_parameters(words[1:])))
    except _HelpWanted:
        return Reply(0, parser.format_help())
    reply: Reply = command.run(arguments, started)
    return reply


def _overview() -> str:
    rows = "".join(f"  {name:<10}{summary}\n" for name, summary in COMMANDS.items())
    return (
        "usage: boxrl COMMAND ...        for example: boxrl check net.onnx prop.vnnlib\n\n"
        f"{rows}\n'boxrl COMMAND --help' lists a command's options; 'boxrl --version' prints the version.\n"
        f"{EXIT_HELP}\n"
    )


def _not_a_command(name: str) -> str:
    from difflib import get_close_matches

    if not name:
        return f"a command is needed\n{_overview().rstrip()}"
    close = get_close_matches(name, COMMANDS, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"the commands are {', '.join(COMMANDS)}"
    return f"{name!r} is not a command; {advice}"
