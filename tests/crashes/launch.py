"""Running `turnlog` in a process that is forked with its imports done, which saves seconds each."""

import multiprocessing
import os
import runpy
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "anthropic",
        "openai",
        "turnlog_services.cli.commands.repair",
        "turnlog_services.runtime",
        "turnlog_services.approvals.decisions",
        "turnlog_services.dispatcher.service",
        "turnlog_services.gateway.server",
        "turnlog_services.ingest.service",
        "turnlog_services.projector.service",
    ]
)


def launch(arguments, environment, log):
    process = _CONTEXT.Process(target=_run, args=(arguments, environment, log))
    process.start()
    return process


def _run(arguments, environment, log):
    with log.open("ab") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("turnlog_services.cli", run_name="__main__")
