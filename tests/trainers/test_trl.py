"""TRL's trainers, on a tiny random model."""

import copy

import huggingface_hub
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from surestep.torch import SPSSafe, SureStep
from surestep.torch.transformers import adapt

from .runs import assert_same, flat

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")
peft = pytest.importorskip("peft")

WORDS = ["<end>", "<pad>", *"abcdef"]
TEXTS = [" ".join("abcdefabcdef"[row % 3 :][: 2 + row % 7]) for row in range(24)]


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)


def tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", pad_token="<pad>"
    )


def language_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(WORDS), num_hidden_layers=1, **sizes)
    return transformers.LlamaForCausalLM(config)


def settings(folder, micro_batches):
    return {
        "output_dir": folder,
        "use_cpu": True,
        "bf16": False,
        "max_steps": 3,
        "per_device_train_batch_size": 8 // micro_batches,
        "gradient_accumulation_steps": micro_batches,
        "logging_steps": 1,
        "disable_tqdm": True,
        "report_to": "none",
    }


def sft(folder, micro_batches, **options):
    arguments = trl.SFTConfig(**settings(folder, micro_batches))
    data = datasets.Dataset.from_dict({"text": TEXTS})
    return trl.SFTTrainer(
        language_model(), arguments, train_dataset=data, processing_class=tokenizer(), **options
    )


def grpo(folder, micro_batches, **options):
    def reward(completions, **kwargs):
        return [float(text.count("a")) for text in completions]

    own = {"num_generations": 4, "max_completion_length": 6}
    arguments = trl.GRPOConfig(**settings(folder, micro_batches), **own)
    data = datasets.Dataset.from_dict({"prompt": TEXTS})
    return trl.GRPOTrainer(
        language_model(), reward, arguments, data, processing_class=tokenizer(), **options
    )


def train(trainer, optimizer, **options):
    trainer.optimizer_cls_and_kwargs = optimizer, options
    adapt(trainer)
    trainer.train()


@pytest.mark.parametrize("host", [sft, grpo])
def test_the_step_is_polyaks_on_the_logged_loss_and_gradient(tmp_path, host):
    trainer, steps = host(tmp_path, micro_batches=4), []

    class Listener(transformers.TrainerCallback):
        def on_step_end(self, *args, optimizer, **kwargs):
            steps.append(optimizer.optimizer.step_size)

    trainer.add_callback(Listener)
    trainer.args.max_grad_norm = 1e-3
    train(trainer, SPSSafe, safeguard=1e-9, lower_bound=-1.0, lr=0.1)
    logs = [log for log in trainer.state.log_history if "loss" in log]
    assert all(abs(log["loss"]) > 0.01 for log in logs)
    wanted = [(log["loss"] + 1) / log["grad_norm"] ** 2 for log in logs]
    assert steps == pytest.approx(wanted, rel=1e-3)


def test_sft_micro_batches_equal_one_batch(tmp_path):
    trainers = sft(tmp_path, micro_batches=4), sft(tmp_path, micro_batches=1)
    for trainer in trainers:
        train(trainer, SPSSafe, safeguard=100.0)
    assert_same(*(flat(trainer.model) for trainer in trainers), rtol=1e-3, atol=1e-5)


# The follower steps inside the trainer, which does not serve it.
@pytest.mark.filterwarnings("ignore:Without its adapter")
@pytest.mark.parametrize("host", [sft, grpo])
def test_lora_ends_and_saves_where_a_loop_on_the_same_gradients_does(tmp_path, host):
    trainer = host(tmp_path, 2, peft_config=peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
    twin = copy.deepcopy(trainer.model)
    optimizer = SureStep([p for p in twin.parameters() if p.requires_grad], lower_bound=None)

    class Follower(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *args, model, **kwargs):
            for own, theirs in zip(twin.parameters(), model.parameters(), strict=True):
                own.grad = theirs.grad
            optimizer.step()

    trainer.add_callback(Follower)
    train(trainer, SureStep, lower_bound=None)
    training_weights = flat(twin)
    optimizer.eval()
    assert not torch.equal(flat(twin), training_weights)
    assert_same(flat(trainer.model), flat(twin))
    saved = load_file(tmp_path / "checkpoint-3/adapter_model.safetensors")
    assert_same(saved, peft.get_peft_model_state_dict(twin))
