"""Port shell commands, in scripts and in Dockerfiles.

`script` finds the commands, and `line` ports one launch line. For that, `options`, `slurm` and
`containers` read it, `layout` works out its hosts and GPUs, and a `writer` for `bpslaunch` or
`torchrun` writes the new commands.
"""
