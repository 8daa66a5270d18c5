"""Run the reference alone on a model that an old Keras wrote."""

import numpy as np

from modelfix.core.options import Options
from modelfix.pipeline import Run


def reference_answers(written):
    run = Run(written.path, Options(**written.options), lambda step: None)
    assert run.loads()
    inference = run.format.prepare(run.model, run.options)
    reference = run.format.reference(run.model, inference, run.options)
    # The states of a stateful layer are not fed, so they start from zeros.
    feeds, outputs = (
        [each.place for each in ends if each.place.port >= 0]
        for ends in (inference.feeds, inference.fetches)
    )
    _, (got,) = reference.run(feeds, outputs, [[*map(np.ascontiguousarray, written.inputs)]])
    return got
