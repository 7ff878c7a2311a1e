"""Several networks that train against each other, each with an optimizer of its own."""

import copy
import math

import torch
from torch import nn
from torch.nn import functional as F

from tasks.task import Loop, perceptron


def gan(centres, spread):
    """The score is the number of modes that get a quarter of their share of the samples."""

    def run(start, steps):
        generator, critic = perceptron(8, 64, 64, 2), perceptron(2, 64, 64, 1)
        forging, judging = start(generator), start(critic)
        for _ in range(steps):
            real = centres[torch.randint(len(centres), (128,))] + spread * torch.randn(128, 2)
            fake = generator(torch.randn(128, 8))
            judging.descend((F.softplus(-critic(real)) + F.softplus(critic(fake.detach()))).mean())
            forging.descend(F.softplus(-critic(fake)).mean())
        forging.eval()
        near = torch.cdist(generator(torch.randn(4000, 8)), centres) < 3 * spread
        return (near.float().mean(0) > 0.25 / len(centres)).sum().item()

    return Loop(run, 2000, 1e-3, is_reward=True)


def ring_gan(sources):
    angles = torch.arange(8) * math.pi / 4
    return gan(2 * torch.stack([angles.cos(), angles.sin()], 1), 0.1)


def grid_gan(sources):
    return gan(torch.cartesian_prod(*[torch.linspace(-1.5, 1.5, 3)] * 2), 0.1)


def soft_actor_critic(reset, advance, actions, horizon=30):
    """SAC with a learned temperature. The score is the mean cost of a step."""

    def run(start, steps):
        width = reset(1).shape[1]
        actor, critic = (
            perceptron(width, 64, 64, 2 * actions),
            perceptron(width + actions, 64, 64, 2),
        )
        target, log_temperature = copy.deepcopy(critic), nn.ParameterList([torch.zeros(())])
        acting, judging, tempering = start(actor), start(critic), start(log_temperature)

        def act(states):
            mean, log_scale = actor(states).chunk(2, 1)
            log_scale, noise = log_scale.clamp(-5, 2), torch.randn_like(mean)
            action = (mean + log_scale.exp() * noise).tanh()
            log_p = -(noise**2) / 2 - log_scale - 0.919 - (1 + 1e-6 - action**2).log()
            return action, log_p.sum(1, keepdim=True)

        def soft_value(network, states):
            action, log_p = act(states)
            value = network(torch.cat([states, action], 1)).amin(1, keepdim=True)
            return value - log_temperature[0].detach().exp() * log_p, log_p.detach()

        replay = torch.zeros(16 * steps, 2 * width + actions + 1)
        for k in range(steps):
            with torch.no_grad():
                states = states if k % horizon else reset(16)  # noqa: F821
                following, costs = advance(states, action := act(states)[0])
                replay[16 * k : 16 * k + 16] = torch.cat([states, action, following, costs], 1)
                states, batch = following, replay[torch.randint(16 * k + 16, (64,))]
                pairs, later, costs = batch.split([width + actions, width, 1], 1)
                returns = 0.9 * soft_value(target, later)[0] - costs
            judging.descend((critic(pairs) - returns).square().mean())
            value, log_p = soft_value(critic, pairs[:, :width])
            acting.descend(-value.mean())
            tempering.descend(-log_temperature[0] * (log_p.mean() - actions))
            for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
                slow.data.lerp_(fast.data, 0.05)
        acting.eval()
        torch.manual_seed(0)
        states, total = reset(1000), 0.0
        for _ in range(horizon):
            states, costs = advance(states, actor(states)[:, :actions].tanh())
            total += costs.mean().item() / horizon
        return total if math.isfinite(total) else math.inf

    return Loop(run, 1000, 3e-3)


def sac_point_mass(sources):
    def advance(states, force):
        place, speed = states.chunk(2, 1)
        speed = 0.95 * speed + 0.2 * force
        return torch.cat([place + 0.2 * speed, speed], 1), place.norm(dim=1, keepdim=True)

    return soft_actor_critic(lambda count: torch.randn(count, 4), advance, 2)


def sac_pendulum(sources):
    def observed(angle, speed):
        return torch.cat([angle.cos(), angle.sin(), speed], 1)

    def reset(count):
        return observed(math.tau * torch.rand(count, 1), 0.3 * torch.randn(count, 1))

    def advance(states, torque):
        cos, sin, speed = states.chunk(3, 1)
        angle, speed = sin.atan2(cos), (speed + 0.3 * (sin + 0.8 * torque)).clamp(-3, 3)
        return observed(angle + 0.3 * speed, speed), angle**2 + 0.1 * speed**2

    return soft_actor_critic(reset, advance, 1)
