"""Small real training tasks. Each takes from seconds to a minute on one core."""

from tasks import (
    fields,
    games,
    generated,
    hugging_face,
    likelihoods,
    policies,
    pretrained,
    representations,
    supervised,
    transformers,
    unseen,
)
from tasks.data import Sources

__all__ = ["LARGE", "SETS", "SLOW", "TASKS", "TRANSFORMERS", "Sources"]


def named(*makers):
    return {make.__name__: make for make in makers}


DEVELOPMENT = named(
    *(generated.skewed_costs, generated.skewed_counts, generated.sudden_change),
    *(fields.clamped_pixels, fields.sine_network, generated.communities, generated.rare_rows),
    *(games.ring_gan, games.sac_point_mass, hugging_face.trainer_gpt),
    *(supervised.fashion_mlp, supervised.fashion_cnn, supervised.corrupted_batches),
    *(supervised.flight_delays, supervised.diamond_prices, supervised.rare_events),
    *(supervised.noisy_labels, supervised.cifar_resnet, representations.autoencoder),
    *(transformers.character_transformer, transformers.wide_transformer, pretrained.fine_tuning),
    *(pretrained.gpt2_full, pretrained.gpt2_lora, pretrained.unfreezing_cifar),
    *(policies.ppo_tanh, policies.grpo_choice, representations.variational_autoencoder),
    *(representations.contrastive_fashion, representations.film_ratings),
    *(supervised.narrow_houses, supervised.large_batch_images, supervised.long_noisy_labels),
    likelihoods.diamond_spread,
    *(pretrained.bert_full, pretrained.bert_lora, pretrained.unfreezing_fashion),
    *(policies.ppo_relu, policies.grpo_sorting, representations.diffusion),
    *(representations.contrastive_cifar, representations.lecture_ratings),
    *(supervised.narrow_flights, supervised.large_batch_text, supervised.long_houses),
    *(transformers.message_transformer, transformers.fashion_transformer),
    *(pretrained.gpt2_messages, pretrained.dino_full, pretrained.dino_lora),
    *(policies.grpo_anchored, supervised.cifar_mlp),
    *(likelihoods.house_spread, likelihoods.delay_mixture),
    *(generated.centred_claims, generated.rare_counts, generated.turning_classes),
    *(fields.nonnegative_factors, fields.oscillator, generated.sensor_field, generated.rare_words),
    *(games.grid_gan, games.sac_pendulum, hugging_face.trainer_llama),
)
# No choice in SureStep was made by looking at these.
UNSEEN = named(
    *(unseen.insured_losses, unseen.gamma_counts, unseen.wandering_target, unseen.rare_products),
    *(unseen.clamped_classifier, unseen.heat_equation, unseen.splats, unseen.districts),
    *(unseen.spiral_gan, unseen.sac_tank, unseen.trainer_neox, unseen.transfer),
)
SETS = {"unseen": UNSEEN, "development": DEVELOPMENT}
# For a GPU.
LARGE = named(transformers.large_gpt, supervised.large_resnet, transformers.large_vit)
TASKS = UNSEEN | DEVELOPMENT | LARGE
# These get one seed.
SLOW = [
    *("gpt2_full", "gpt2_lora", "bert_full", "bert_lora", "unfreezing_cifar", "unfreezing_fashion"),
    *("gpt2_messages", "dino_full", "dino_lora", "wide_transformer", "cifar_resnet", *LARGE),
]
# Muon runs on these.
TRANSFORMERS = [name for name in TASKS if name.endswith(("transformer", "gpt", "vit"))]
