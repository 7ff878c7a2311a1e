import pickle
from dataclasses import replace

import pytest
import torch
from accelerate import Accelerator
from sklearn.base import clone
from skorch import NeuralNetRegressor
from skorch.callbacks import Checkpoint, EarlyStopping, EpochScoring
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from skorch.hf import AccelerateMixin

from surestep.torch import SPSSafe, SureStep
from surestep.torch.skorch import SureStepCallback

from . import runs
from .runs import BATCH, BOUNDED, assert_same, flat, reference


def layers(weights=None):
    module = runs.Net().layers
    if weights is not None:
        torch.nn.utils.vector_to_parameters(weights, module.parameters())
    return module


def table(job):
    rows = job.rows()
    x, y = (torch.stack([row[name] for row in rows]) for name in ("x", "labels"))
    return x, y[:, None]


def regressor(job, *callbacks, kind=NeuralNetRegressor, **options):
    settings = {"lr": 1, "batch_size": BATCH, "max_epochs": 1, "train_split": None, "verbose": 0}
    callbacks = [*callbacks, SureStepCallback()]
    return kind(layers(), optimizer=job.optimizer, callbacks=callbacks, **settings | options)


@pytest.mark.parametrize("optimizer", [BOUNDED, SPSSafe])
def test_a_clone_predicts_and_saves_as_a_plain_loop_does(job, optimizer):
    job, (x, y) = replace(job, optimizer=optimizer), table(job)
    net = clone(regressor(job, Checkpoint(None, dirname=job.folder))).fit(x, y)
    wanted = layers(reference(job))
    assert_same(net.predict(x), wanted(x).detach().numpy())
    assert_same(torch.load(job.folder / "params.pt"), wanted.state_dict())


class Accelerated(AccelerateMixin, NeuralNetRegressor):
    pass


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("optimizer", [BOUNDED, SPSSafe])
def test_under_accelerate_it_gets_the_loss_and_ends_at_the_average(job, optimizer):
    job = replace(job, optimizer=optimizer)
    net = regressor(job, kind=Accelerated, accelerator=Accelerator(cpu=True)).fit(*table(job))
    assert_same(flat(pickle.loads(pickle.dumps(net)).module_), reference(job))


def test_forgetting_the_callback_warns(job):
    with pytest.warns(RuntimeWarning, match="skorch.SureStepCallback"):
        regressor(job).set_params(callbacks=[]).fit(*table(job))


def test_validation_uses_the_average_and_leaves_the_run_alone(job):
    x, y = table(job)
    net = regressor(job, train_split=predefined_split(Dataset(x, y)), max_epochs=2).fit(x, y)
    error = (layers(reference(job))(x) - y).square().mean().item()
    assert net.history[0, "valid_loss"] == pytest.approx(error)
    assert_same(flat(net.module_), flat(regressor(job, max_epochs=2).fit(x, y).module_))


def test_a_pickled_net_goes_on_where_it_stopped(job):
    x, y = table(job)
    net = pickle.loads(pickle.dumps(regressor(job).fit(x, y))).partial_fit(x, y)
    assert_same(flat(net.module_), flat(regressor(job, max_epochs=2).fit(x, y).module_))


def test_early_stopping_keeps_the_best_average(job):
    epoch = EpochScoring(lambda net, x, y: len(net.history), name="age", on_train=True)
    stop = EarlyStopping("age", patience=1, load_best=True)
    net = regressor(job, epoch, stop, max_epochs=3).fit(*table(job))
    assert len(net.history) == 2
    assert_same(flat(net.module_), reference(job))


def test_accumulation_needs_only_a_record(job):
    class Accumulating(NeuralNetRegressor):
        def get_loss(self, *args, **kwargs):
            return super().get_loss(*args, **kwargs) / job.micro_batches

        def train_step(self, batch):
            step = self.train_step_single(batch)
            self.optimizer_.record(step["loss"])
            if len(self.history[-1, "batches"]) % job.micro_batches == 0:
                self.optimizer_.step()
                self.optimizer_.zero_grad()
            return step

    net = regressor(job, kind=Accumulating, batch_size=job.micro_batch).fit(*table(job))
    assert_same(flat(net.module_), reference(job))


def test_the_default_rate_warns():
    with pytest.warns(RuntimeWarning, match=r"lr=0\.01 .* Use lr=1"):
        NeuralNetRegressor(layers(), optimizer=SureStep).initialize()
