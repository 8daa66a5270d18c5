"""Port Horovod code to BytePS or to torch.distributed.

`plan` works out every change and `writing` applies them. `python`, `shell` and `jobs` each port one
family of files, and the modules beside them hold what is known of the project as a whole. All
that they know of the library to port to is its entry in `targets`.

A front end is one of Horovod's framework modules, such as `horovod.torch`. A helper module is a
generated file that provides the calls that the target lacks. A port is the edits and findings for
one file. A port with an error is blocked, and its file is left unchanged.
"""
