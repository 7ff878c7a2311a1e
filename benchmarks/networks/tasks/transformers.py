"""Transformers that are trained from scratch. The large ones are for a GPU."""

from dataclasses import replace

from torch import nn

from tasks.data import characters, cifar10, fashion, first, messages, shakespeare
from tasks.supervised import Normalized, cropped
from tasks.task import Task, split


class Transformer(nn.Module):
    def __init__(self, embedding, length, width, depth, outputs, causal):
        super().__init__()
        self.embedding, self.positions = embedding, nn.Embedding(length, width)
        heads = max(4, width // 64)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, heads, 4 * width, 0.0, batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        self.register_buffer("mask", mask if causal else None)

    def forward(self, tokens):
        x, causal = self.embedding(tokens) + self.positions.weight, self.mask is not None
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=causal)
        return self.head(x).transpose(1, 2) if causal else self.head(x.mean(1))


class Patches(nn.Conv2d):
    def __init__(self, channels, width, side):
        super().__init__(channels, width, side, stride=side)

    def forward(self, images):
        return super().forward(images).flatten(2).transpose(1, 2)


def language_task(text, context, width, depth, steps, batch_size):
    alphabet, codes = characters(text)
    windows = codes.unfold(0, context + 1, context)
    data = split((windows[:, :-1], windows[:, 1:]), 64_000 // context)

    def model():
        return Transformer(nn.Embedding(alphabet, width), context, width, depth, alphabet, True)

    return Task(model, *data, steps, batch_size, 1e-2)


def character_transformer(sources):
    return language_task(shakespeare(sources), 32, 64, 2, 1000, 16)


def wide_transformer(sources):
    """1.3 million parameters."""
    return replace(language_task(shakespeare(sources), 32, 192, 3, 400, 12), rate=3e-3)


def message_transformer(sources):
    return language_task("\n".join(messages(sources)[1]), 48, 80, 3, 500, 12)


def fashion_transformer(sources):
    def model():
        patches = nn.Sequential(nn.Unflatten(1, (1, 28, 28)), Patches(1, 48, 7))
        return Transformer(patches, 16, 48, 3, 10, False)

    train, test = fashion(sources)
    return Task(model, train, first(6000, test), 700, 32, 3e-3)


def large_gpt(sources):
    """32 million parameters."""
    return replace(language_task(shakespeare(sources), 256, 512, 10, 600, 32), rate=1e-3)


def large_vit(sources):
    def model():
        return Normalized(Transformer(Patches(3, 256, 4), 64, 256, 8, 10, False))

    return Task(model, *cifar10(sources), 10_000, 256, 1e-3, prepare=cropped)
