- id: modelfix-validate
  name: modelfix validate
  description: Prove the ONNX files of a commit, with the flags that the settings give each.
  entry: modelfix validate
  language: python
  files: (?i)\.onnx$
  require_serial: true
- id: modelfix-check
  name: modelfix check
  description: Fail on a model that needs a repair.
  entry: modelfix check
  language: python
  files: (?i)(\.onnx|-symbol\.json)$
  require_serial: true
- id: modelfix-migrate
  name: modelfix migrate --check
  description: Fail on code that still uses Horovod.
  entry: modelfix migrate --check
  language: python
  types_or: [python, jupyter, shell, yaml, makefile, ini, dockerfile]
  require_serial: true
