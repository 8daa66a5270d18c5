"""`modelfix validate`."""

from pathlib import Path
from typing import Annotated

import typer

from modelfix import api
from modelfix.commands import flags
from modelfix.commands.flags import flag
from modelfix.commands.models import run_command


def validate(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="MODEL.onnx...",
            help="Exports, or folders of them. Default: those in the settings.",
            show_default=False,
            readable=False,
        ),
    ] = None,
    against: Annotated[
        Path | None, flag("--against", "SOURCE", "The MXNet, TensorFlow or ONNX original.")
    ] = None,
    data: flags.Data = None,
    save_data: flags.SaveData = None,
    strict: flags.Strict = False,
    device: flags.OnDevice = flags.Device.auto,
    rtol: flags.Rtol = None,
    atol: flags.Atol = 0.0,
    seed: flags.Seed = 0,
    effort: flags.Effort = 1.0,
    inputs: Annotated[
        flags.Many,
        flag("--input", "NAME[=DIMS]", "An input, with the sizes to try it at. Repeatable."),
    ] = None,
    outputs: Annotated[
        flags.Many, flag("--output", "NAME", "The source's tensor for each output, in order.")
    ] = None,
    constants: flags.Constants = None,
    params: flags.Params = None,
    rename_keys: flags.KeyRenames = None,
    signature: flags.Signature = None,
    ema: flags.Ema = False,
    world_size: flags.WorldSize = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    config: flags.Config = None,
    jobs: flags.Jobs = 1,
    timeout: flags.Timeout = None,
    scheduler: flags.Scheduler = None,
    format: flags.AsFormat = flags.Format.text,
    report: flags.ReportFile = None,
) -> None:
    """Prove an ONNX file, whatever made it."""
    run_command(api.validate, context)
