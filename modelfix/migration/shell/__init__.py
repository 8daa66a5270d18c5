"""Port shell commands, in scripts and in Dockerfiles.

`script` finds the commands, and `line` ports one launch line. For that, `options`, `slurm` and
`containers` read it, `layout` works out its hosts and GPUs, and `launch` writes the new commands.
"""
