import pytest
import timm
import torch
from helpers import TINY_NETWORK

import rsmap
from rsmap.models.fg_swin_kan import SPLINE_REACH, FgSwinKan
from rsmap.models.layers.kan import Kan, KanLayer


def test_step_zero_is_timms_pretrained_swin():
    network = rsmap.create_model("fg_swin_kan", 10, pretrained=True).eval()
    swin = timm.create_model(FgSwinKan.trunk_repo.removeprefix("timm/"), pretrained=True).eval()
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours, theirs = network.encoder(image)[-1], swin.forward_features(image)
    torch.testing.assert_close(ours.permute(0, 2, 3, 1), theirs, atol=1e-3, rtol=0)


def test_every_block_has_a_kan_whose_grid_its_stage_sets():
    with torch.device("meta"):
        stages = rsmap.create_model("fg_swin_kan", 10).encoder.trunk.layers
    assert all(isinstance(block.mlp, Kan) for stage in stages for block in stage.blocks)
    reaches = [{m.reach for m in stage.modules() if isinstance(m, KanLayer)} for stage in stages]
    assert reaches == [{reach} for reach in SPLINE_REACH]


def test_the_published_size_can_be_built():
    with torch.device("meta"):
        network = rsmap.create_model("fg_swin_kan", 21, mlp_ratio=1.5, spline_rank=0)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(69.37e6, rel=0.05)


@pytest.mark.parametrize(("head", "shape"), [("chip", (2, 7)), ("dense", (2, 7, 28, 28))])
def test_no_module_is_bypassed_by_either_head(head, shape):
    network = rsmap.create_model("fg_swin_kan", 7, head=head, in_channels=5, **TINY_NETWORK)
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    logits = network(torch.randn(2, 5, 224, 224))
    logits.square().sum().backward()
    assert logits.shape == shape
    assert [name for name, p in network.named_parameters() if p.grad is None] == []


@pytest.mark.parametrize(
    ("switch", "marker"), [("dct", ".dct."), ("gsfe", ".gsfe."), ("kan", ".spline.")]
)
def test_each_module_can_be_left_out(switch, marker):
    def has_module(on):
        network = rsmap.create_model("fg_swin_kan", 3, **TINY_NETWORK, **{switch: on})
        assert network(torch.zeros(1, 3, 224, 224)).shape == (1, 3)
        return any(marker in name for name in network.state_dict())

    assert has_module(True)
    assert not has_module(False)


def test_an_unknown_model_is_named_with_the_choices():
    with pytest.raises(rsmap.RsmapError, match=r"resnet.*fg_swin_kan"):
        rsmap.create_model("resnet", 3)
