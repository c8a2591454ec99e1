import timm
import torch

import rsmap
from rsmap.models.fg_swin_kan import SPLINE_REACH, FgSwinKan
from rsmap.models.layers.kan import Kan, KanLayer


def test_step_zero_is_timms_pretrained_swin():
    network = rsmap.create_model("fg_swin_kan", 10, pretrained=True).eval()
    swin = timm.create_model(FgSwinKan.backbone_repo.removeprefix("timm/"), pretrained=True).eval()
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
