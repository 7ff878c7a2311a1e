"""Lightning's Trainer. It writes logs and a checkpoint to ./lightning_logs."""

import lightning
import torch
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

from surestep.torch import SureStep
from surestep.torch.lightning import SureStepCallback


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
        )

    def training_step(self, batch):
        inputs, targets = batch
        return mse_loss(self.net(inputs), targets)

    def configure_optimizers(self):
        return SureStep(self.parameters())  # the optimizer


torch.manual_seed(0)
x = torch.randn(1024, 8)
y = x[:, :1].sin() + x[:, 1:2]
model = Regression()

trainer = lightning.Trainer(max_epochs=10, callbacks=[SureStepCallback()])  # the adapter
trainer.fit(model, DataLoader(TensorDataset(x, y), 32, shuffle=True))

error = mse_loss(model.net(x), y).item()
print(f"mean squared error: {error:.4f}")
