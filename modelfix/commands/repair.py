"""`modelfix repair`."""

from pathlib import Path
from typing import Annotated

import typer

from modelfix import api
from modelfix.commands import flags
from modelfix.commands.flags import flag
from modelfix.commands.models import run_command
from modelfix.core.options import DEFAULT_OPSET


def repair(
    context: typer.Context,
    paths: flags.Paths = None,
    out_dir: Annotated[
        Path | None, flag("-o --out-dir", "DIR", "Where to write. Default: ./<name>-fixed/.")
    ] = None,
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
    no_validate: Annotated[bool, flag("--no-validate", None, "Export without a proof.")] = False,
    strict: flags.Strict = False,
    device: flags.OnDevice = flags.Device.auto,
    data: flags.Data = None,
    save_data: flags.SaveData = None,
    rtol: flags.Rtol = None,
    atol: flags.Atol = 0.0,
    seed: flags.Seed = 0,
    effort: flags.Effort = 1.0,
    resume: Annotated[bool, flag("--resume", None, "Skip what is done and unchanged.")] = False,
    config: flags.Config = None,
    jobs: flags.Jobs = 1,
    timeout: flags.Timeout = None,
    scheduler: flags.Scheduler = None,
    format: flags.AsFormat = flags.Format.text,
    report: flags.ReportFile = None,
) -> None:
    """Repair a model, export it to ONNX, and prove the export."""
    run_command(api.repair, context)
