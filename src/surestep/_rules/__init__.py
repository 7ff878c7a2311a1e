"""The update rules, each written once.

A rule turns a few reductions (a loss, a squared norm, an inner product) into a coefficient (a
step, a clip factor, a mixing weight). Rules never branch on their operands, so one function
serves Python floats, NumPy arrays, compiled kernels and tensors that stay on their device.
`updates` holds what then happens to each value of the parameters.
"""
