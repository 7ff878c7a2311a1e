"""A skorch estimator, which validates on a fifth of the rows."""

import torch
from sklearn.metrics import mean_squared_error
from skorch import NeuralNetRegressor

from surestep.torch import SureStep
from surestep.torch.skorch import SureStepCallback

torch.manual_seed(0)
x = torch.randn(1024, 8)
y = x[:, :1].sin() + x[:, 1:2]
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))

net = NeuralNetRegressor(
    model,
    batch_size=32,
    optimizer=SureStep,  # the optimizer
    lr=1,  # a multiplier of its step; skorch's default is 0.01
    callbacks=[SureStepCallback()],  # the adapter
)
net.fit(x, y)

error = mean_squared_error(y, net.predict(x))
print(f"mean squared error: {error:.4f}")
