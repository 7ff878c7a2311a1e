"""The optimizers. Each measures the gradient, asks a rule for coefficients, and moves."""
