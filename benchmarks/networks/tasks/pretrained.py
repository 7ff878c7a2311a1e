"""Fine-tuning models from the Hugging Face hub."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from surestep._experiments.networks import cifar
from tasks.data import cifar10, coloured_fashion, first, messages, shakespeare
from tasks.task import Task, split


def hub_model(kind, name, **options):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name, **options)


def fine_tuning(sources):
    name, (labels, texts) = "sentence-transformers/all-MiniLM-L6-v2", messages(sources)
    tokenizer = hub_model("AutoTokenizer", name)

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = hub_model("AutoModelForSequenceClassification", name, num_labels=2)
            self.inner.get_input_embeddings().requires_grad_(False)

        def forward(self, tokens):
            return self.inner(tokens, tokens != tokenizer.pad_token_id).logits

    tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=16)["input_ids"]
    return Task(Classifier, *split((torch.tensor(tokens), labels), 1600), 100, 8, 1e-4)


def with_lora(model, adapted):
    import peft

    options = {"target_modules": adapted, "fan_in_fan_out": "c_attn" in adapted}
    return peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, **options))


class LanguageModel(nn.Module):
    """It keeps only the tokens that its text has, which makes a step several times cheaper."""

    def __init__(self, pretrained, vocabulary, adapted):
        super().__init__()
        self.inner = inner = copy.deepcopy(pretrained)
        embedding, head = inner.get_input_embeddings(), inner.get_output_embeddings()
        embedding.weight = head.weight = nn.Parameter(embedding.weight[vocabulary].detach())
        embedding.padding_idx = None
        if head.bias is not None:
            head.bias = nn.Parameter(head.bias[vocabulary].detach())
        if adapted:
            self.inner = with_lora(inner, adapted)

    def forward(self, tokens):
        return self.inner(input_ids=tokens).logits.transpose(1, 2)


def gpt2_task(text, rate, adapted=None):
    name = "distilbert/distilgpt2"
    tokens = hub_model("AutoTokenizer", name)(text[:60_000])["input_ids"]
    vocabulary, codes = torch.tensor(tokens).unique(return_inverse=True)
    windows, pretrained = codes.unfold(0, 33, 32), hub_model("AutoModelForCausalLM", name)
    data = split((windows[:, :-1], windows[:, 1:]), 80)
    return Task(lambda: LanguageModel(pretrained, vocabulary, adapted), *data, 80, 2, rate)


def bert_task(sources, rate, adapted=None):
    """Fill in the masked words of text messages."""
    name = "distilbert/distilbert-base-uncased"
    tokenizer = hub_model("AutoTokenizer", name)
    tokens = tokenizer(" ".join(messages(sources)[1][:900]), add_special_tokens=False)["input_ids"]
    special = [tokenizer.mask_token_id, tokenizer.cls_token_id, tokenizer.sep_token_id]
    vocabulary, codes = torch.tensor(special + tokens).unique(return_inverse=True)
    (mask, start, end), words = codes[:3].tolist(), codes[3:].unfold(0, 30, 30)
    # Every fifth word is hidden, from another start in each window.
    hidden = (torch.arange(30) + torch.arange(len(words))[:, None]) % 5 == 0
    inputs = F.pad(F.pad(words.where(~hidden, mask), (1, 0), value=start), (0, 1), value=end)
    data = split((inputs, F.pad(words.where(hidden, -100), (1, 1), value=-100)), 120)
    pretrained = hub_model("AutoModelForMaskedLM", name)
    return Task(lambda: LanguageModel(pretrained, vocabulary, adapted), *data, 80, 2, rate)


def gpt2_full(sources):
    return gpt2_task(shakespeare(sources), 1e-4)


def gpt2_messages(sources):
    return gpt2_task("\n".join(messages(sources)[1]), 1e-4)


def gpt2_lora(sources):
    return gpt2_task(shakespeare(sources), 3e-3, ["c_attn", "c_fc"])


def bert_full(sources):
    return bert_task(sources, 1e-4)


def bert_lora(sources):
    return bert_task(sources, 3e-3, ["q_lin", "v_lin"])


class Dino(nn.Module):
    """A new head on DINOv2, which sees images of 3 x 3 patches."""

    def __init__(self, adapted=None):
        super().__init__()
        inner = hub_model("AutoModel", "facebook/dinov2-small")
        self.inner, self.head = with_lora(inner, adapted) if adapted else inner, nn.Linear(384, 10)

    def forward(self, pixels):
        images = F.interpolate(cifar.normalized(pixels), 42, mode="bilinear")
        return self.head(self.inner(pixel_values=images).pooler_output)


def dino_full(sources):
    train, test = cifar10(sources)
    return Task(Dino, train, first(1000, test), 100, 8, 3e-5)


def dino_lora(sources):
    train, test = coloured_fashion(sources)
    return Task(lambda: Dino("all-linear"), train, first(1000, test), 100, 8, 1e-3)


class Block(nn.Module):
    """The names here and in ResNet18 are those of the published weights."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)
        self.load_state_dict(weights)
        self.fc = nn.Linear(512, 10)

    def forward(self, pixels):
        x = F.max_pool2d(self.bn1(self.conv1(cifar.normalized(pixels))).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def resnet_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def unfreezing(train, test, thaws):
    """`thaws` maps the start of a parameter's name to the share of the run that it waits."""

    def thaw(model, progress):
        for name, param in model.named_parameters():
            param.requires_grad_(
                any(name.startswith(k) and progress >= v for k, v in thaws.items())
            )

    weights = resnet_weights()
    return Task(
        lambda: ResNet18(weights), train, first(2000, test), 180, 16, 1e-3, before_step=thaw
    )


def unfreezing_cifar(sources):
    return unfreezing(*cifar10(sources), {"fc": 0, "": 0.4})


def unfreezing_fashion(sources):
    return unfreezing(*coloured_fashion(sources), {"fc": 0, "layer4": 0.25, "": 0.5})
