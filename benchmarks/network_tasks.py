"""Small real training tasks. Each takes seconds on one core."""

import functools
import gzip
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from surestep._experiments.networks import cifar
from surestep._experiments.networks.resnet import resnet


@dataclass(frozen=True)
class Sources:
    """`folder` has cifar10_jpeg.tar.gz, tinyshakespeare.txt.gz, sms_spam.tsv.gz and matrices/."""

    folder: Path
    fashion: Path
    text_model: str


@dataclass
class Task:
    """`rate` is the middle of AdamW's sweep. `prepare` sees only training batches."""

    model: Callable
    train: tuple
    held_out: tuple
    steps: int
    batch_size: int
    rate: float
    criterion: Callable = F.cross_entropy
    prepare: Callable = lambda x, y, generator: (x, y)

    def halves(self):
        """Return the validation and the test data."""
        return [[array[start::2] for array in self.held_out] for start in (0, 1)]


def split(arrays, held_out):
    order = torch.randperm(len(arrays[0]), generator=torch.Generator().manual_seed(0))
    held_out = min(held_out, len(order) // 2)
    return [tuple(array[rows] for array in arrays) for rows in (order[held_out:], order[:held_out])]


def perceptron(*widths):
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.ReLU())))[:-1]


@functools.cache
def fashion(sources):
    def read(name, header):
        content = gzip.decompress((sources.fashion / f"{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    return [
        (read(f"{part}-images-idx3", 16).view(-1, 784) / 255, read(f"{part}-labels-idx1", 8).long())
        for part in ("train", "t10k")
    ]


def fashion_mlp(sources):
    return Task(lambda: perceptron(784, 128, 128, 10), *fashion(sources), 2000, 64, 3e-3)


def fashion_cnn(sources):
    def model():
        return nn.Sequential(
            nn.Unflatten(1, (1, 28, 28)),
            *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), perceptron(800, 64, 10)),
        )

    return Task(model, *fashion(sources), 1000, 64, 1e-2)


def corrupted_batches(sources):
    def prepare(x, y, generator):
        """One batch in 50 has its pixels in the wrong units and its labels out of step."""
        return (255 * x, y.roll(1)) if torch.rand((), generator=generator) < 0.02 else (x, y)

    task = fashion_mlp(sources)
    task.prepare = prepare
    return task


def autoencoder(sources):
    pairs = [(images, images) for images, _ in fashion(sources)]
    return Task(lambda: perceptron(784, 128, 32, 128, 784), *pairs, 1500, 64, 3e-3, F.mse_loss)


def cifar_resnet(sources):
    class Normalized(nn.Sequential):
        def forward(self, pixels):
            return super().forward(cifar.normalized(pixels))

    def prepare(x, y, generator):
        return cifar.augmented(x, generator), y

    train, test = cifar.load(sources.folder / "cifar10_jpeg.tar.gz", 10)
    held_out = tuple(array[:4000] for array in test)
    return Task(lambda: Normalized(resnet(8, 10)), train, held_out, 400, 32, 1e-2, prepare=prepare)


class CharacterModel(nn.Module):
    def __init__(self, alphabet, context, width=64):
        super().__init__()
        self.characters, self.positions = (
            nn.Embedding(alphabet, width),
            nn.Embedding(context, width),
        )
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, alphabet))
        self.mask = nn.Transformer.generate_square_subsequent_mask(context)

    def forward(self, tokens):
        x = self.characters(tokens) + self.positions.weight
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=True)
        return self.head(x).transpose(1, 2)


def character_transformer(sources):
    text = gzip.decompress((sources.folder / "tinyshakespeare.txt.gz").read_bytes())
    alphabet, codes = torch.tensor(list(text)).unique(return_inverse=True)
    windows = codes.unfold(0, 33, 32)
    data = split((windows[:, :-1], windows[:, 1:]), 2000)
    return Task(lambda: CharacterModel(len(alphabet), 32), *data, 1000, 16, 1e-2)


def fine_tuning(sources):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            kind = transformers.AutoModelForSequenceClassification
            self.inner = kind.from_pretrained(sources.text_model, num_labels=2)
            self.inner.get_input_embeddings().requires_grad_(False)

        def forward(self, tokens):
            return self.inner(tokens, tokens != tokenizer.pad_token_id).logits

    with gzip.open(sources.folder / "sms_spam.tsv.gz", "rt", encoding="utf-8") as file:
        rows = [line.rstrip("\n").split("\t", 1) for line in file]
    labels, texts = zip(*(row for row in rows if row[0] in ("ham", "spam")), strict=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(sources.text_model)
    tokens = tokenizer(list(texts), padding="max_length", truncation=True, max_length=16)
    arrays = (
        torch.tensor(tokens["input_ids"]),
        torch.tensor([label == "spam" for label in labels]).long(),
    )
    return Task(Classifier, *split(arrays, 1600), 100, 8, 1e-4)


def table_task(sources, name, criterion):
    """The columns are standardized, and the target is in units of its typical deviation."""
    arrays = np.load(sources.folder / "matrices" / f"{name}.npz")
    X, y = arrays["X"], arrays["y"] - np.median(arrays["y"])
    X, y = (X - X.mean(0)) / X.std(0), y[:, None] / np.median(abs(y))
    data = split([torch.tensor(array, dtype=torch.float32) for array in (X, y)], 20_000)
    return Task(lambda: perceptron(X.shape[1], 64, 64, 1), *data, 3000, 64, 1e-2, criterion)


def flight_delays(sources):
    return table_task(sources, "flights", F.mse_loss)


def diamond_prices(sources):
    return table_task(sources, "diamonds", F.l1_loss)


def rare_events(sources):
    """The positives are the longest 1% of the delays, so most batches have none."""
    task = table_task(sources, "flights", F.binary_cross_entropy_with_logits)
    limit = task.train[1].quantile(0.99)
    task.train, task.held_out = ((x, (y > limit).float()) for x, y in (task.train, task.held_out))
    task.batch_size = 32
    return task


def noisy_labels(sources):
    """The training prices get noise of infinite variance, and the held-out ones do not."""
    task = table_task(sources, "diamonds", F.mse_loss)
    (x, y), (held_out_x, held_out_y) = task.train, task.held_out
    noise = torch.tensor(np.random.default_rng(0).standard_t(1.5, y.shape), dtype=y.dtype)
    # A few mistyped sizes would otherwise make up most of the held-out squared error.
    task.train, task.held_out = (x.clamp(-6, 6), y + noise), (held_out_x.clamp(-6, 6), held_out_y)
    return task


TASKS = {
    make.__name__: make
    for make in (
        *(fashion_mlp, fashion_cnn, corrupted_batches, character_transformer),
        *(flight_delays, diamond_prices, rare_events, noisy_labels, fine_tuning),
        *(autoencoder, cifar_resnet),
    )
}
# No choice in SureStep was made by looking at these.
HELD_OUT = ("autoencoder", "cifar_resnet")
