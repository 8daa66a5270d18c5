"""Judge an export that is float16, bfloat16 or quantized by the measures of that field.

`reduction` says whether an export is one, and `proof` gives the result for the verdict.
"""
