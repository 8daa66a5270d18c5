"""Files that hold commands in another syntax: Makefiles, YAML, tox.ini, settings and READMEs."""
