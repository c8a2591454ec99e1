import pytest

from rsmap.core.errors import OptionError
from rsmap.core.options import Options
from rsmap.runtime import devices


@pytest.fixture
def old_card(monkeypatch):
    """One that torch sees, and has no kernels for."""

    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, pass more")

    monkeypatch.setattr(devices, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.ones", no_kernel)
    forget_devices()
    yield
    forget_devices()


def forget_devices():
    devices._gpu_or_cpu.cache_clear()
    devices._why_unusable.cache_clear()


def test_an_unusable_gpu_gives_way_to_the_cpu_and_is_refused_by_name(old_card, caplog):
    assert devices.choose_device("auto") == "cpu"
    assert devices.visible_gpus(Options()) == []
    (said,) = caplog.messages
    assert "no kernel image is available)" in said
    with pytest.raises(OptionError, match=r"too old.*Use --device cpu"):
        devices.choose_device("cuda")
