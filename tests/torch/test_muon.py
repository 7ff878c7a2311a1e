"""SureStep's orthogonalized direction."""

import numpy as np
import pytest
import torch
import twins
from torch import nn

from surestep.torch import SureStep


@pytest.mark.parametrize("shape", [(3, 5), (6, 2, 2)])
def test_a_hidden_matrix_follows_its_twin_past_a_bad_batch(shape, device):
    rng, start = np.random.default_rng(0), np.linspace(-1, 1, np.prod(shape))
    y = torch.tensor(start.reshape(shape), device=device).requires_grad_()
    optimizer = SureStep([{"params": [y], "direction": "muon"}], weight_decay=0.1)
    twin = twins.SureStep(start, weight_decay=0.1, shape=(shape[0], len(start) // shape[0]))
    for k in range(6):
        g = twin.y + rng.standard_t(1.5, len(start))
        if k != 3:
            twin.step(0.0, g)
        y.grad = torch.tensor(g * (np.inf if k == 3 else 1), device=device).view(shape)
        optimizer.step()
    optimizer.eval()
    np.testing.assert_allclose(y.detach().cpu().ravel(), twin.x, rtol=1e-9)


def language_model():
    sizes = {"wte": (20, 8), "wpe": (6, 8), "up": (32, 8), "down": (8, 32), "adapter": (1, 32)}
    shapes = sizes | {"bias": (8,), "out": (20, 8)}
    return nn.ParameterDict([(name, torch.ones(shape)) for name, shape in shapes.items()])


def orthogonalized(model, params):
    optimizer = SureStep(params, direction="muon")
    for param in model.parameters():
        param.grad = -torch.ones_like(param)
    optimizer.step()
    return [name for name, param in model.items() if param in optimizer._matrices]


def test_hidden_matrices_are_told_by_place_shape_and_name_or_by_the_user():
    model = language_model()
    assert orthogonalized(model, model.parameters()) == ["wpe", "up", "down"]
    assert orthogonalized(model, model.named_parameters()) == ["up", "down"]
    directions = {"wpe": {"direction": "adam"}, "out": {"direction": "muon"}}
    groups = [{"params": [param], **directions.get(name, {})} for name, param in model.items()]
    assert orthogonalized(model, groups) == ["up", "down", "out"]


def test_a_model_with_no_hidden_matrix_warns_and_a_wrong_word_is_refused():
    model = nn.ParameterDict({"only": torch.ones(4, 4)})
    with pytest.warns(RuntimeWarning, match="no hidden matrix"):
        assert orthogonalized(model, model.parameters()) == []
    with pytest.raises(ValueError, match="direction"):
        SureStep(model.parameters(), direction="Muon")
    with pytest.raises(ValueError, match="direction"):
        SureStep([{"params": model.parameters(), "direction": "sgd"}])


def test_a_checkpoint_brings_its_direction_and_resumes_bit_for_bit():
    def train(model, optimizer):
        for k in range(5):
            for param in model.parameters():
                param.grad = torch.randn(param.shape, generator=torch.Generator().manual_seed(k))
            optimizer.step()
        return torch.nn.utils.parameters_to_vector(model.parameters())

    model, resumed = language_model(), language_model()
    train(model, optimizer := SureStep(model.parameters(), direction="muon"))
    resumed.load_state_dict(model.state_dict())
    (fresh := SureStep(resumed.parameters())).load_state_dict(optimizer.state_dict())
    assert torch.equal(train(resumed, fresh), train(model, optimizer))
