"""Lower a prepared Keras graph to ONNX, with as many dynamic axes as the model allows.

`families` holds the lowerings, `registry` their table, and `site` what each is given. `tracing`
runs them over a graph, and `export` makes the result. `refusals` explains why there is none.
`traced` serves the layers that have no lowering.
"""
