"""Port Horovod code to BytePS.

`plan` works out every change and `writing` applies them. `python`, `shell` and `jobs` each port one
family of files, and the modules beside them hold what is known of the project as a whole.

A front end is one of Horovod's framework modules, such as `horovod.torch`. A helper module is a
generated file that provides, on BytePS, the calls that BytePS lacks. A port is the edits and
findings for one file. A port with an error is blocked, and its file is left unchanged.
"""
