"""A loop under accelerate, with gradient accumulation."""

import torch
from accelerate import Accelerator
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

from surestep.torch import SureStep
from surestep.torch.accelerate import adapt

torch.manual_seed(0)
x = torch.randn(1024, 8)
y = x[:, :1].sin() + x[:, 1:2]
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
loader = DataLoader(TensorDataset(x, y), 16, shuffle=True)

accelerator = Accelerator(gradient_accumulation_steps=2)
adapt(accelerator)  # the adapter
optimizer = SureStep(model.parameters())  # the optimizer
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for _ in range(10):
    for inputs, targets in loader:
        with accelerator.accumulate(model):
            accelerator.backward(mse_loss(model(inputs), targets))
            optimizer.step()
            optimizer.zero_grad()

optimizer.eval()  # puts the averaged weights into the model
error = mse_loss(model(x.to(accelerator.device)).cpu(), y).item()
accelerator.print(f"mean squared error: {error:.4f}")
