"""Turn a loop that is a recurrent layer into ONNX's LSTM, GRU or RNN.

`step_values` reads what one step computes, `cells` finds the cells in that, and `sequences`
computes each value of the step for all steps at once. No name is looked at.
"""
