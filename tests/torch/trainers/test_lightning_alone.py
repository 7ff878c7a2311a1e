import lightning
import pytest
import torch

from surestep.torch import SureStep


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        return (self.weight * batch).square().mean()

    def configure_optimizers(self):
        return SureStep(self.parameters())


def test_forgetting_the_callback_warns():
    trainer = lightning.Trainer(max_steps=1, accumulate_grad_batches=2, barebones=True)
    with pytest.warns(RuntimeWarning, match="SureStepCallback"):
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))
