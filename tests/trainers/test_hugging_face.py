"""The Trainer's own settings, at their defaults and otherwise."""

import warnings
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.distributed as dist
import transformers
from safetensors.torch import load_file
from torch.distributed.tensor import distribute_tensor

from surestep.torch import SPSSafe, SureStep

from . import runs
from .runs import BATCH, STEPS, assert_same, flat, reference, weights_in

BY_CLASS = SureStep, {"lower_bound": 0.0}


def rates_in(trainer):
    rates = []

    class Listener(transformers.TrainerCallback):
        def on_step_begin(self, *args, optimizer, **kwargs):
            rates.append(optimizer.param_groups[0]["lr"])

    trainer.add_callback(Listener)
    trainer.train()
    return rates


def test_the_defaults_train_as_a_plain_loop_does(job):
    trainer = runs.hugging_face_trainer(job, by_class=BY_CLASS, lr_scheduler_type="linear")
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        trainer.train()
    assert_same(flat(trainer.model), reference(job))
    assert trainer.args.lr_scheduler_type == "linear"


@pytest.mark.parametrize(
    ("optimizer", "schedule", "rates"),
    [
        (SureStep, "linear", [0, 0.5, 1, 1, 1, 1]),
        (SureStep, "polynomial", [0, 0.5, 1, 0.75, 0.5, 0.25]),
        (SPSSafe, "linear", [0, 0.5, 1, 0.75, 0.5, 0.25]),
        (partial(torch.optim.SGD, lr=1.0), "linear", [0, 0.5, 1, 0.75, 0.5, 0.25]),
    ],
)
def test_only_surestep_loses_only_the_default_decay(job, optimizer, schedule, rates):
    job = replace(job, optimizer=optimizer)
    trainer = runs.hugging_face_trainer(job, lr_scheduler_type=schedule, warmup_steps=2)
    assert rates_in(trainer) == pytest.approx(rates, abs=1e-6)


@pytest.mark.parametrize(("own", "trainers"), [({"weight_decay": 0.5}, 0.0), ({}, 0.5)])
def test_weight_decay_counts_from_either_place_and_spares_biases(job, own, trainers):
    def by_hand(params):
        params = list(params)
        decayed = {"params": params[::2], "weight_decay": 0.5}
        return SPSSafe([decayed, {"params": params[1::2]}])

    trainer = runs.hugging_face_trainer(job, by_class=(SPSSafe, own), weight_decay=trainers)
    trainer.train()
    assert_same(flat(trainer.model), reference(replace(job, optimizer=by_hand)))
    assert trainer.args.weight_decay == trainers


def test_muon_learns_the_names_of_the_embeddings(job):
    config = transformers.GPT2Config(vocab_size=16, n_positions=16, n_embd=8, n_layer=1, n_head=2)
    model = transformers.GPT2Model(config)
    by_class = SureStep, {"direction": "muon"}
    optimizer = runs.hugging_face_trainer(job, model, by_class=by_class).create_optimizer()
    assert model.h[0].mlp.c_fc.weight in optimizer._matrices
    assert model.wpe.weight not in optimizer._matrices


def test_two_weight_decays_warn(job):
    by_class = SureStep, {"weight_decay": 0.5}
    with pytest.warns(RuntimeWarning, match="weight_decay=0.5 .* weight_decay=0.1"):
        runs.hugging_face_trainer(job, by_class=by_class, weight_decay=0.1).create_optimizer()


def test_an_earlier_callback_sees_the_checkpoints_weights_at_an_epochs_end(job):
    seen = []

    class Listener(transformers.TrainerCallback):
        def on_epoch_end(self, *args, model, **kwargs):
            seen.append(flat(model))

    options = {"save_strategy": "epoch", "num_train_epochs": 2}
    runs.hugging_face_trainer(job, callbacks=[Listener], **options).train()
    saved = [job.folder / f"checkpoint-{k}/model.safetensors" for k in (STEPS, 2 * STEPS)]
    assert_same(seen, [weights_in(load_file(path)) for path in saved])
    assert_same(seen[0], reference(job))


def test_every_trial_of_a_search_is_served(job):
    seen = []
    trainer = runs.hugging_face_trainer(job, by_class=BY_CLASS, save_strategy="no")
    trainer.model_init = lambda: runs.Net()
    trainer.hyperparameter_search(
        hp_space=lambda trial: {"seed": trial.suggest_int("seed", 0, 9)},
        compute_objective=lambda metrics: seen.append(flat(trainer.model)) or 0.0,
        n_trials=2,
        backend="optuna",
    )
    assert_same(seen, 2 * [reference(job)])


def test_a_scheduler_with_adams_rate_warns(job):
    trainer = runs.hugging_face_trainer(replace(job, micro_batches=1, size=25 * BATCH))
    trainer.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
        trainer.optimizer, lambda step: 5e-5 * min(step / 5, 1)
    )
    trainer.args.save_strategy = "no"
    with pytest.warns(RuntimeWarning, match="lr=5e-05 "):
        trainer.train()


def test_it_ends_averaged_without_a_checkpoint(job):
    trainer = runs.hugging_face_trainer(job, save_strategy="no")
    trainer.train()
    assert_same(flat(trainer.model), reference(job))


def test_it_evaluates_averaged_and_keeps_the_best_model(job):
    trainer = runs.hugging_face_trainer(
        job,
        eval_strategy="steps",
        eval_steps=3,
        load_best_model_at_end=True,
        metric_for_best_model="earliness",
    )
    seen = []

    def metrics(prediction):
        seen.append(flat(trainer.model))
        return {"earliness": -len(seen)}

    trainer.compute_metrics = metrics
    trainer.train()
    assert_same(seen, [reference(job, steps=3), reference(job)])
    assert_same(flat(trainer.model), seen[0])


def test_it_weighs_micro_batches_by_their_tokens(job):
    def train(micro_batches):
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.LlamaConfig(vocab_size=11, num_hidden_layers=1, **sizes)
        rows = [
            {"input_ids": ids, "labels": ids.masked_fill(torch.arange(8) > 1 + row % 7, -100)}
            for row, ids in enumerate(torch.randint(11, (3 * BATCH + 4, 8)))
        ]
        model = transformers.LlamaForCausalLM(config).double()
        own = replace(job, optimizer=SPSSafe, micro_batches=micro_batches)
        runs.hugging_face_trainer(own, model, rows, save_strategy="no").train()
        return flat(model)

    # The model computes its loss in single precision.
    assert_same(train(4), train(1), rtol=1e-3, atol=1e-4)


@pytest.mark.skipif(
    not hasattr(transformers.Trainer, "_mixed_mesh_grad_norm"), reason="it clips through accelerate"
)
@pytest.mark.parametrize(("optimizer", "norm"), [(SPSSafe, 5), (torch.optim.SGD, 1)])
def test_on_mixed_meshes_too_it_clips_only_for_other_optimizers(job, optimizer, norm):
    trainer = runs.hugging_face_trainer(replace(job, optimizer=optimizer))
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        split = distribute_tensor(torch.tensor([3.0]), dist.init_device_mesh("cpu", (1,)))
        model = torch.nn.ParameterList([split, torch.tensor([4.0])])
        for param in model:
            param.grad = param.detach().clone()
        assert trainer._has_mixed_mesh_grads(model)
        assert trainer._clip_grad_norm(model).item() == 5
    finally:
        dist.destroy_process_group()
    assert model[1].grad.item() == pytest.approx(0.8 * norm)
