"""Files that hold commands in another syntax: Makefiles, YAML, tox.ini, settings and READMEs.

The modules here find the commands and package lists, and pass the commands to the `shell` package.
Settings and READMEs are only reported, never changed.
"""
