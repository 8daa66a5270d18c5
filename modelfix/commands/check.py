"""`modelfix check`."""

import typer

from modelfix import api
from modelfix.commands import flags
from modelfix.commands.models import run_command
from modelfix.core.options import DEFAULT_OPSET


def check(
    context: typer.Context,
    paths: flags.Paths = None,
    params: flags.Params = None,
    inputs: flags.Inputs = None,
    outputs: flags.Outputs = None,
    constants: flags.Constants = None,
    prefix: flags.Prefix = "",
    rename: flags.Renames = None,
    rename_keys: flags.KeyRenames = None,
    untie: flags.Untie = False,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    signature: flags.Signature = None,
    ema: flags.Ema = False,
    world_size: flags.WorldSize = None,
    keep_collectives: flags.KeepCollectives = False,
    declared: flags.Declared = None,
    opset: flags.Opset = DEFAULT_OPSET,
    no_onnx: flags.NoOnnx = False,
    config: flags.Config = None,
    jobs: flags.Jobs = 1,
    timeout: flags.Timeout = None,
    scheduler: flags.Scheduler = None,
    format: flags.AsFormat = flags.Format.text,
    report: flags.ReportFile = None,
) -> None:
    """Report what repair would find. Writes nothing, runs no model."""
    run_command(api.check, context, checking=True)
