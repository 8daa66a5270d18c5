"""The rules for faults that no transform can mend. The repairs' rules are in `transforms`."""

from modelfix.core.findings import Refusal, Rule

NOT_A_MODEL = Rule(
    "MF201",
    "not-a-model",
    """The path does not lead to a model that modelfix reads.

The file is missing or unreadable, is a Git LFS pointer, is cut off, or is JSON of another kind.
Pass any one file of the model, a checkpoint's prefix, or a folder to search.""",
    exit_code=2,
)
BROKEN_GRAPH = Rule(
    "MF202",
    "broken-graph",
    """The graph's wiring is damaged.

A node is malformed, an edge points at nothing, or nodes form a cycle. The file does not say what
was meant, so nothing is written. Save the model again from its source.""",
)
BROKEN_WEIGHTS = Rule(
    "MF203",
    "broken-weights",
    """The weights file cannot be read.

It is cut off, is a Git LFS pointer, has no names, or is no weights file. Fetch it again, or pass
another with `--params`.""",
)
WRONG_OPTION = Rule(
    "MF204",
    "wrong-option",
    """An option does not fit this model or this machine.

It names a node or a file that is not there, or asks for a device that does not work here.
`modelfix inspect` lists the model's inputs and outputs.""",
    exit_code=2,
)
CANNOT_WRITE = Rule(
    "MF205",
    "cannot-write",
    """The results cannot be written to the output folder.

modelfix replaces only files that it wrote itself and that are unchanged since, and never a source
file. A run that cannot write leaves the folder as it was. Choose another with `--out-dir`.""",
    exit_code=2,
)
MISSING_WEIGHTS = Rule(
    "MF210",
    "missing-weights",
    """The graph needs weights that were not found.

An export with made-up weights would run, and be wrong. Pass the right file with `--params`. If a
variable is really fed at run time, name it with `--input`. A graph with no weights file can still
be repaired, with `--no-onnx`. A weight that the outputs do not need is only a warning.""",
)
WRONG_WEIGHT_SHAPE = Rule(
    "MF211",
    "wrong-weight-shape",
    """A weight's shape is not the one that its layer needs.

The weights belong to another version of the network. Pass the right file with `--params`.""",
)
EXTERNAL_DATA = Rule(
    "MF212",
    "external-data",
    """An ONNX model keeps its weights in another file, which cannot be used.

The file is missing or cut off, or lies outside the model's folder. A model is data, and may not
choose which of your files are read. Put the file beside the model, under that name.""",
)
FOREIGN_LINK = Rule(
    "MF230",
    "foreign-link",
    """One of a model's files is a link that leads out of its folder.

A model is data, and may not choose which of your files are read and copied into the results. Put a
copy in the link's place. Links within the folder, and those of Hugging Face's cache, are followed,
and so is any path that you name, as with `--params`.""",
)
BAD_ARCHIVE = Rule(
    "MF231",
    "bad-archive",
    """An archive cannot be unpacked, so none of its models is read.

It is cut off, damaged or encrypted, or is past a limit on members or bytes. Or a member would land
outside its folder, or is a link or a device. Fetch it again or, if you trust it, unpack it yourself
and pass the folder.""",
    exit_code=2,
)
IDLE_FLAG = Rule(
    "MF232",
    "idle-flag",
    """A flag or a setting did nothing for this model.

It is for another format, for a stage that is switched off, or for something that the model does not
have. The result is the same without it. In a batch of several formats, put it into the settings of
the models that need it.""",
    severity="warning",
    optional=True,
)
UNSUPPORTED_OPERATOR = Rule(
    "MF301",
    "unsupported-operator",
    """An operator has no ONNX form in modelfix.

It is user code (`Custom`), comes from a fork, or is listed as not lowered in the operator table.
The repaired files are still written. Export the part before it with `--output`, or the part after
it with `--input`. Off the path to the outputs it is only a warning.""",
    export_only=True,
)
UNSUPPORTED_ATTRIBUTE = Rule(
    "MF302",
    "unsupported-attribute",
    """An operator is used in a way that its ONNX form does not cover.

Ignoring an attribute would give an export that runs and is wrong, so it is refused. The repaired
files are still written. Cut the graph around the node with `--output` or `--input`.""",
    export_only=True,
)
INPUT_SHAPE = Rule(
    "MF303",
    "input-shape",
    """The inputs' shapes do not fit the graph, or cannot be worked out from it.

Give each input's shape, with letters for sizes that may vary: `--input data=N,3,H,W`.""",
    export_only=True,
)
AMBIGUOUS_NAME = Rule(
    "MF304",
    "ambiguous-name",
    """`--input` or `--output` gives a name that several nodes had in the source.

The first of them keeps the name, and is the one taken. The message lists the others' new names.""",
    severity="warning",
    optional=True,
    export_only=True,
)
RANDOM_AT_INFERENCE = Rule(
    "MF305",
    "random-at-inference",
    """The graph draws random numbers at inference too.

Dropout with `mode=always` is removed, so the export gives the result without it. Other draws stay
in the export. Outputs that depend on them are checked for shape and type alone, and the verdict is
`ran`. To verify the rest, turn the random node into an input with `--input`.""",
    severity="warning",
    export_only=True,
)
INVALID_EXPORT = Rule(
    "MF401",
    "invalid-export",
    """The export fails the ONNX checker, or onnxruntime cannot load or run it.

A repair keeps it as `.onnx.rejected`. One cause is a data type that the runtime has no kernel for,
such as a float64 convolution. Anything else is a fault in the tool that made the export: if that is
modelfix, please report it.""",
)
MISMATCH = Rule(
    "MF402",
    "mismatch",
    """The export and the source framework give different numbers.

A repair keeps it as `.onnx.rejected`. Outputs must agree within 1e-4 of their largest value,
and each part of a smaller scale within 1e-3 of its own, unless `--rtol` or `--atol` says otherwise.
The report says what triggers the mismatch, and names the first node that differs.""",
)
INSENSITIVE_OUTPUT = Rule(
    "MF403",
    "insensitive-output",
    """An output hardly changes from one sample input to the next.

Agreement on it says little about the layers before it. The model may be untrained or saturated.
Check an earlier layer too, with `--output`.""",
    severity="warning",
    optional=True,
)
NOT_COMPARED = Rule(
    "MF404",
    "not-compared",
    """The export runs, but was not proved to agree with the source.

The framework is installed but could not run the original graph, or gave no finite numbers. The
verdict is `ran`. With `--strict`, every verdict short of `verified` is this error.""",
    severity="warning",
    withholds_proof=True,
)
INTERFACE_MISMATCH = Rule(
    "MF405",
    "interface-mismatch",
    """The export's inputs or outputs are not those of its source, or of the recorded data.

One is lost, added, moved or of another type, and callers would get the wrong tensor. If the export
is meant to be a part of the source, name that part with `--input` and `--output`.""",
)
CANNOT_COMPARE = Rule(
    "MF406",
    "cannot-compare",
    """A comparison was asked for, and cannot be made here.

The source cannot be read or run, or its framework is not installed. Record its answers where it
does run, with `--save-data`, and pass that file with `--data`.""",
    exit_code=2,
)
BAD_DATA = Rule(
    "MF407",
    "bad-data",
    """The file of `--data` cannot be used.

It must be an `.npz` of plain arrays, with a key for each of the export's inputs. Any other key must
be an output's name, so that a misspelt answer is never skipped. Pickles are never loaded.""",
    exit_code=2,
)
NOT_FINITE = Rule(
    "MF408",
    "not-finite",
    """An output holds NaN on every sample, or no finite number at all.

The weights may hold NaN. If the model needs inputs of another kind, pass some with `--data`.""",
)
NO_SAMPLES = Rule(
    "MF409",
    "no-samples",
    """Sample inputs cannot be made for the model.

They would be too large, or an input is of a type that numpy lacks. Give other sizes with `--input`,
or do without a proof, with `--no-validate`.""",
    exit_code=2,
)
ONE_SIZE_ONLY = Rule(
    "MF410",
    "one-size-only",
    """An input declares a free size, but the model ran at just one of those tried.

An exporter that traces builds the traced size into a Reshape. The proof then holds for that size
alone. If other sizes do work, name one with `--input`.""",
    severity="warning",
    optional=True,
)
ASSUMPTION = Rule(
    "MF411",
    "assumption",
    """The files do not settle a choice that changes the numbers, so modelfix assumed one.

The export is written, and compared with the source under the same assumption. That cannot show the
assumption to be wrong, so the verdict is `ran`. If it is right, state it with the flags in the
message, or in the settings. Answers from your own program, with `--data`, settle it too.""",
    severity="warning",
    withholds_proof=True,
)
UNEXERCISED_OUTPUT = Rule(
    "MF420",
    "unexercised-output",
    """An output stayed empty or constant on every sample, so its agreement proves nothing.

It may be a detector that finds nothing in noise, or a layer that noise never switches on. The
verdict is `ran`. One real input that gives a result there, passed with `--data`, settles it.""",
    severity="warning",
    withholds_proof=True,
)
FIXED_SIZE = Rule(
    "MF421",
    "fixed-size",
    """The export fixes an input size that its source declares free.

It is proved at that size, and rejects any other. If callers need others, export again with that
axis dynamic. If it is meant, state the size with `--input`, or ignore this rule.""",
    severity="warning",
    optional=True,
)
FLOAT16_OVERFLOW = Rule(
    "MF425",
    "float16-overflow",
    """A node of a float16 export computes a value above 65,504, which becomes infinite.

It changes the outputs. onnxruntime's CPU provider computes most nodes in float32, and can hide
that: a GPU does not. Keep the node, and those that read its large values, in float32.""",
)
EMULATED = Rule(
    "MF426",
    "emulated-bfloat16",
    """onnxruntime has no bfloat16 kernel for a node of the export, so a copy was run instead.

The copy computes in float32, and rounds each result to bfloat16. That measures the error, and does
not show that the export itself runs anywhere, so the verdict is `ran`.""",
    severity="warning",
    withholds_proof=True,
)
RANDOM_SOURCE = Rule(
    "MF427",
    "random-source",
    """A Python source gives two answers to one input.

It draws random numbers, as `F.dropout` does unless it is given `training=self.training`, or it
keeps state from call to call. Such outputs are checked for shape and type alone, and the verdict is
`ran`. Make the draw an input, or switch it off, in both the source and the export.""",
    severity="warning",
    withholds_proof=True,
)
PICKLED_MODEL = Rule(
    "MF428",
    "pickled-model",
    """The file holds a pickle, as `.pt`, `.pth`, `.pt2` and `.pkl` files do, and is never loaded.

Loading one runs any code that it holds. Write a function that loads the model, and name that:
`--against source.py:load`.""",
    exit_code=2,
)
WRONG_REPAIR = Rule(
    "MF430",
    "wrong-repair",
    """The repaired Keras file does not load in Keras 3, or gives other numbers than the source.

It is left out. The verdict is about the export, which is compared by itself. The file is written
for the current release of Keras 3. If you have that, please report the model.""",
    severity="warning",
)
REPAIR_NOT_COMPARED = Rule(
    "MF431",
    "repair-not-compared",
    """The repaired Keras file is written, but was not shown to give the source's numbers.

It holds the whole model, so it cannot be compared if `--input` or `--output` exported only a part.
If it needs your code, that code must run in Keras 3 too. The verdict is about the export alone.""",
    severity="warning",
)
INTERNAL_ERROR = Rule(
    "MF901",
    "internal-error",
    """modelfix met something that it did not foresee.

As an error, it stops the export. As a note, it stopped only an optional step. Please report the
traceback that `--debug` shows, with the model's graph if you can share it.""",
)
CRASHED = Rule(
    "MF902",
    "crashed",
    """The process that worked on the model was lost.

A framework aborted on it, the system killed it for its memory, or a cluster lost its workers. The
other models of a batch are not affected. If memory is the cause, lower `--jobs`.""",
)
OUT_OF_TIME = Rule(
    "MF903",
    "out-of-time",
    """The model was not done within the time limit.

Its processes were ended, and the other models of a batch go on. A loop in the model may never stop.
If it is only large, raise `--timeout`, or give smaller sizes with `--input`.""",
)
OUT_OF_MEMORY = Rule(
    "MF904",
    "out-of-memory",
    """The model needed more memory than its limit, or than the system would give.

Its processes were ended, and the other models of a batch go on. A few bytes in a model can ask for
a tensor of any size. If it is only large, raise `--max-memory`, or give smaller sizes with
`--input`.""",
)


def out_of_time(seconds: float) -> Refusal:
    message = f"the model was not done after {seconds:g} s\nTo wait longer, raise --timeout"
    return Refusal(OUT_OF_TIME.unfixed(message))


def out_of_memory(limit: float, refusal: str | None = None) -> Refusal:
    """Return the refusal of a model that passed `limit` bytes, or met the system's `refusal`."""
    allowed = f"the {limit / 2**30:.3g} GiB of --max-memory"
    if refusal is None:
        message = f"the model needed more memory than {allowed}\nRaise that, or"
    else:
        message = (
            f"the model asked for more memory than {allowed}, or than the system gives\n"
            f"{refusal:.400}\nRaise that, use a larger machine, or"
        )
    return Refusal(OUT_OF_MEMORY.unfixed(f"{message} give smaller sizes with --input"))


def cannot_write(error: OSError) -> Refusal:
    advice = "Make room, or choose another folder: --out-dir, or TMPDIR for temporary files"
    return Refusal(CANNOT_WRITE.unfixed(f"{error}\n{advice}"))
