"""Words for the measures of an export in reduced precision."""

from collections.abc import Iterator

from modelfix.core.results import OutputPrecision, Precision

OUTPUTS_SHOWN = 4
LAYERS_SHOWN = 5


def measure_lines(precision: Precision) -> Iterator[str]:
    """Yield the reason for these measures, and then those of the first outputs."""
    yield precision.reason
    for output in precision.outputs[:OUTPUTS_SHOWN]:
        yield f"{output.name}: {measures(precision, output.name)}"
    if (more := len(precision.outputs) - OUTPUTS_SHOWN) > 0:
        yield f"and {more:,} more; --format json lists them all"


def layer_lines(precision: Precision) -> Iterator[str]:
    """Yield the layers that add the most error, each with the SNR that it alone leaves."""
    for layer in precision.layers[:LAYERS_SHOWN]:
        yield f"{layer.snr:5.1f} dB  {layer.node} ({layer.op})"
    if (more := len(precision.layers) - LAYERS_SHOWN) > 0:
        yield f"and {more:,} more; --format json lists them all"


def limit_flags(precision: Precision) -> str:
    """Return the stated limits as flags, or "" if there are none."""
    limits = {"snr": precision.min_snr, "cosine": precision.min_cosine, "top1": precision.min_top1}
    return " ".join(f"--min-{name} {x:.10g}" for name, x in limits.items() if x is not None)


def sentence(precision: Precision) -> str:
    """Return the reason for these measures, and the limits."""
    limits = limit_flags(precision) or "none stated"
    return f"Judged in reduced precision: {precision.reason}. Limits: {limits}."


def measures(precision: Precision, name: str) -> str:
    """Return the measures of the output with this name."""
    output = next(each for each in precision.outputs if each.name == name)
    return ", ".join(_measures(output)) or "not measured"


def _measures(output: OutputPrecision) -> Iterator[str]:
    if output.snr is not None:
        yield f"SNR {output.snr:.1f} dB"
    if output.cosine is not None:
        yield f"cosine {output.cosine:.6f}"
    if output.top1 is not None:
        yield f"top class {output.top1:.1%}"
