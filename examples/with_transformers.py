"""The Hugging Face Trainer at its default settings. It writes a checkpoint to ./trainer_output."""

import torch
from torch.nn.functional import mse_loss
from transformers import Trainer, TrainingArguments

from surestep.torch import SureStep
from surestep.torch.transformers import adapt


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
        )

    def forward(self, inputs, labels):
        return {"loss": mse_loss(self.net(inputs), labels)}


torch.manual_seed(0)
x = torch.randn(1024, 8)
y = x[:, :1].sin() + x[:, 1:2]
rows = [{"inputs": inputs, "labels": labels} for inputs, labels in zip(x, y, strict=True)]

trainer = Trainer(
    Regression(),
    TrainingArguments(),
    train_dataset=rows,
    optimizer_cls_and_kwargs=(SureStep, {}),  # the optimizer
)
adapt(trainer)  # the adapter
trainer.train()

error = trainer.evaluate(rows)["eval_loss"]
print(f"mean squared error: {error:.4f}")
