"""Small transformers under the Hugging Face Trainer, with its default schedule and clipping."""

import tempfile

import torch

from surestep.torch import SureStep
from tasks.data import characters, messages, shakespeare
from tasks.task import Loop, split


def trainer_task(text, length, make_model):
    alphabet, codes = characters(text)
    train, held_out = (
        [{"input_ids": row, "labels": row} for row in windows[:4000]]
        for (windows,) in split([codes.unfold(0, length, length)], 400)
    )

    def run(start, steps):
        import transformers

        from surestep.torch.transformers import adapt

        transformers.logging.set_verbosity_error()
        own = {"optimizer_cls_and_kwargs": (SureStep, {})} if start.name == "SureStep" else {}
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                max_steps=steps,
                learning_rate=start.rate or 5e-5,
                seed=torch.initial_seed(),
                use_cpu=True,
                **quiet,
            )
            model = make_model(transformers, alphabet)
            trainer = transformers.Trainer(model, arguments, train_dataset=train, **own)
            trainer.remove_callback(transformers.PrinterCallback)
            adapt(trainer)
            trainer.train()
            return trainer.evaluate(held_out)["eval_loss"]

    return Loop(run, 300, 1e-2)


def trainer_gpt(sources):
    def model(transformers, symbols):
        sizes = {"n_positions": 24, "n_embd": 32, "n_layer": 2, "n_head": 2}
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=symbols, **sizes))

    return trainer_task(shakespeare(sources), 24, model)


def trainer_llama(sources):
    def model(transformers, symbols):
        sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 1}
        config = transformers.LlamaConfig(vocab_size=symbols, num_attention_heads=3, **sizes)
        return transformers.LlamaForCausalLM(config)

    return trainer_task("\n".join(messages(sources)[1]), 32, model)
