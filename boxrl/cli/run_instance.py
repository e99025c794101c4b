"""`run_instance.sh`'s side of the VNN-COMP contract. Every millisecond is scored, so there is no argparse."""

import os

from boxrl.cli.reply import Reply, failure
from boxrl.cli.supervisor import supervise
from boxrl.errors import BoxRLError
from boxrl.interop.pairs import models_in
from boxrl.saving import require_writable

USAGE = "usage: run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT_FILE TIMEOUT"
EXIT_SECONDS = 0.15  # kept back from the limit, to write the file and leave
WORTH_STORING_SECONDS = 0.5  # a quicker answer is not worth opening the cache for


def run_instance(words: list[str], started: float) -> Reply:
    if len(words) != 6 or words[0] != "v1":
        raise BoxRLError(USAGE)
    network, prop, result_path, timeout = words[2:]
    require_writable(result_path, [network, prop])
    try:
        reply = _solve(network, prop, result_path, _seconds(timeout), started)
    except Exception as error:
        reply = failure(error, result_path)
    reply.code = 0  # the competition reads the file only after exit code 0
    return reply


def _seconds(text: str) -> float:
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise BoxRLError(f"TIMEOUT must be a number of seconds above 0, not {text!r}")


def _solve(network: str, prop: str, result_path: str, timeout: float, started: float) -> Reply:
    limit = timeout - min(EXIT_SECONDS, timeout / 4)

    def work(_progress: object) -> Reply:
        from boxrl.checking import check
        from boxrl.interop.answer_files import answer_files
        from boxrl.interop.vnncomp import result_word
        from boxrl.request import Request, checked_options

        cache = bool(os.environ.get("BOXRL_CACHE_DIR"))
        request = Request(checked_options(timeout=limit), cache=cache, started=started)
        result = check(models_in(network), prop, request, explain=False, worth_storing=WORTH_STORING_SECONDS)
        return Reply(0, result_word(result) + "\n", files=answer_files(result, result_path, None))

    reply = supervise(work, started + limit, result_path)
    return reply or Reply(0, "timeout\n", files={result_path: b"timeout\n"})
