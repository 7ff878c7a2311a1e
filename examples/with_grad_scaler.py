"""A plain loop with mixed precision and gradient accumulation."""

import torch
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

from surestep.torch import SureStep

torch.manual_seed(0)
x = torch.randn(1024, 8)
y = x[:, :1].sin() + x[:, 1:2]
device = "cuda" if torch.cuda.is_available() else "cpu"
x, y = x.to(device), y.to(device)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
model.to(device)

optimizer = SureStep(model.parameters())
scaler = torch.amp.GradScaler(device)
for _ in range(10):
    for count, (inputs, targets) in enumerate(DataLoader(TensorDataset(x, y), 16, shuffle=True), 1):
        with torch.autocast(device, torch.float16):
            loss = mse_loss(model(inputs), targets) / 2
        optimizer.backward(loss, scaler)  # in place of scaler.scale(loss).backward()
        if count % 2 == 0:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

optimizer.eval()  # puts the averaged weights into the model
error = mse_loss(model(x), y).item()
print(f"mean squared error: {error:.4f}")
