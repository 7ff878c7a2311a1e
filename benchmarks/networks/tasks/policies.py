"""Reinforcement learning, where the loss says nothing of progress."""

import math

import torch
from torch import nn
from torch.distributions import Categorical

from tasks.task import Game, perceptron


def surrogate(log_p, advantages):
    """GRPO's loss, for samples that are used once. It is 0 at every step."""
    return -((log_p - log_p.detach()).exp() * advantages).mean()


def grpo_choice(sources):
    """Learn a random teacher's choice among ten actions."""
    teacher = torch.randn(16, 10, generator=torch.Generator().manual_seed(0))

    def play(model, count):
        states = torch.randn(count, 16)
        choice = Categorical(logits=model(states))
        actions = choice.sample((8,))
        return choice.log_prob(actions), (actions == (states @ teacher).argmax(1)).float()

    def losses(model, generator):
        while True:
            log_p, rewards = play(model, 32)
            yield surrogate(log_p, rewards - rewards.mean(0))

    def reward(model):
        return play(model, 10_000)[1].mean().item()

    return Game(lambda: perceptron(16, 256, 256, 10), losses, reward, 600, 3e-3)


class Reader(nn.Module):
    def __init__(self, symbols):
        super().__init__()
        self.embedding, self.head = nn.Embedding(symbols, 32), nn.Linear(96, symbols)
        self.recurrence = nn.GRU(32, 48, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.head(self.recurrence(self.embedding(tokens))[0])


def grpo_sorting(sources):
    """Sort five digits, for one reward per answer. An entropy bonus makes the loss negative."""

    def play(model, count):
        digits = torch.randint(10, (count, 5))
        choice = Categorical(logits=model(digits))
        answers = choice.sample((8,))
        return choice, answers, (answers == digits.sort().values).float().mean(2)

    def losses(model, generator):
        while True:
            choice, answers, rewards = play(model, 32)
            advantages = (rewards - rewards.mean(0)) / (rewards.std(0) + 1e-4)
            bonus = 0.02 * choice.entropy().mean()
            yield surrogate(choice.log_prob(answers), advantages[..., None]) - bonus

    def reward(model):
        return play(model, 4000)[2].mean().item()

    return Game(lambda: Reader(10), losses, reward, 600, 1e-2)


def grpo_anchored(sources):
    """Repeat six digits backwards. A penalty for leaving the uniform policy is the whole loss."""

    def play(model, count):
        digits = torch.randint(8, (count, 6))
        choice = Categorical(logits=model(digits))
        answers = choice.sample((8,))
        return choice, answers, (answers == digits.flip(1)).float().mean(2)

    def losses(model, generator):
        while True:
            choice, answers, rewards = play(model, 32)
            penalty = 0.004 * (math.log(8) - choice.entropy().mean())
            advantages = (rewards - rewards.mean(0))[..., None]
            yield surrogate(choice.log_prob(answers), advantages) + penalty

    def reward(model):
        return play(model, 4000)[2].mean().item()

    return Game(lambda: Reader(8), losses, reward, 600, 1e-2)


def cart_poles(count):
    import gymnasium

    poles = gymnasium.make_vec("CartPole-v1", count, "vector_entry_point")
    return poles, torch.tensor(poles.reset(seed=int(torch.randint(2**30, ())))[0])


def episode_length(model):
    poles, states = cart_poles(200)
    alive, total = torch.ones(200, dtype=torch.bool), 0
    while alive.any():
        total += alive.sum().item()
        actions = Categorical(logits=model["actor"](states)).sample()
        states, _, fell, timed_out, _ = poles.step(actions.numpy())
        states, alive = torch.tensor(states), alive & ~torch.tensor(fell | timed_out)
    return total / 200


@torch.no_grad()
def experience(model, count=16, horizon=64):
    """Yield states, actions, their log-probabilities, advantages by GAE, and returns."""
    poles, states = cart_poles(count)
    ended = torch.zeros(count, dtype=torch.bool)
    while True:
        steps = []
        for _ in range(horizon):
            choice = Categorical(logits=model["actor"](states), validate_args=False)
            actions = choice.sample()
            following, _, fell, timed_out, _ = map(_tensor, poles.step(actions.numpy()))
            # The step after an episode's end only resets it.
            steps.append((states, actions, choice.log_prob(actions), following, fell, ~ended))
            states, ended = following, fell | timed_out
        seen, actions, log_p, following, fell, real = map(torch.stack, zip(*steps, strict=True))
        values, later = (model["critic"](each)[..., 0] for each in (seen, following))
        advantages = (0.1 + 0.99 * later * ~fell - values) * real
        for k in reversed(range(horizon - 1)):
            advantages[k] += 0.99 * 0.95 * advantages[k + 1] * real[k]
        yield [each[real] for each in (seen, actions, log_p, advantages, advantages + values)]


def _tensor(value):
    return value if isinstance(value, dict) else torch.tensor(value)


def ppo_losses(model, generator):
    for rollout in experience(model):
        for _ in range(4):
            for rows in torch.randperm(len(rollout[0]), generator=generator).chunk(4):
                states, actions, old_log_p, advantages, returns = (each[rows] for each in rollout)
                ratios = Categorical(logits=model["actor"](states)).log_prob(actions) - old_log_p
                ratios, gains = ratios.exp(), (advantages - advantages.mean()) / advantages.std()
                policy = torch.min(ratios * gains, ratios.clamp(0.8, 1.2) * gains).mean()
                yield (model["critic"](states)[:, 0] - returns).square().mean() / 2 - policy


def ppo(widths, activation):
    def model():
        sizes = {"actor": (4, *widths, 2), "critic": (4, *widths, 1)}
        return nn.ModuleDict({k: perceptron(*v, activation=activation) for k, v in sizes.items()})

    return Game(model, ppo_losses, episode_length, 640, 3e-3)


def ppo_tanh(sources):
    return ppo((64, 64), nn.Tanh)


def ppo_relu(sources):
    return ppo((128, 128), nn.ReLU)
