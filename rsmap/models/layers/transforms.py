"""Fourier and wavelet transforms of a fixed size, as matrix products that every back end runs."""

import numpy as np
import pywt
import torch
from torch import Tensor, nn


def _keep(module: nn.Module, **matrices: np.ndarray) -> None:
    for name, matrix in matrices.items():
        module.register_buffer(name, torch.from_numpy(matrix.astype(np.float32)), persistent=False)


class GlobalFilter(nn.Module):
    """irfft2(weight * rfft2(x)), with a complex weight for each channel and frequency."""

    to_columns: Tensor
    to_rows: Tensor
    from_columns: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        half = np.fft.rfft(np.eye(size), norm="ortho")
        full = np.fft.fft(np.eye(size), norm="ortho")
        units = np.eye(half.shape[1])
        # Complex numbers are held as their real part above their imaginary part.
        _keep(
            self,
            to_columns=np.stack([half.real, half.imag]),
            to_rows=np.block([[full.real, -full.imag], [full.imag, full.real]]),
            from_columns=np.fft.irfft(np.stack([units, 1j * units]), size, norm="ortho"),
        )
        self.weight = nn.Parameter(0.02 * torch.randn(2, channels, size, half.shape[1]))

    def forward(self, x: Tensor) -> Tensor:
        halves = torch.cat([x @ self.to_columns[0], x @ self.to_columns[1]], 2)
        real, imaginary = (self.to_rows @ halves).chunk(2, 2)
        a, b = self.weight[0], self.weight[1]
        filtered = torch.cat([real * a - imaginary * b, real * b + imaginary * a], 2)
        real, imaginary = (self.to_rows.T @ filtered).chunk(2, 2)
        return real @ self.from_columns[0] + imaginary @ self.from_columns[1]


class Wavelet(nn.Module):
    """One level of any of PyWavelets' discrete wavelets, with periodic edges."""

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        analysis = np.concatenate(pywt.dwt(np.eye(size), name, "periodization", axis=0))
        low, high = np.split(np.eye(len(analysis)), 2)
        synthesis = pywt.idwt(low, high, name, "periodization", axis=0)[:size]
        _keep(self, analysis=analysis, synthesis=synthesis)

    def forward(self, x: Tensor) -> Tensor:
        """Four times the channels at half the size: all of LL, then of LH, HL and HH."""
        low, high = (self.analysis @ x @ self.analysis.T).chunk(2, 3)
        return torch.cat([*low.chunk(2, 2), *high.chunk(2, 2)], 1)

    def inverse(self, bands: Tensor) -> Tensor:
        ll, lh, hl, hh = bands.chunk(4, 1)
        packed = torch.cat([torch.cat([ll, lh], 2), torch.cat([hl, hh], 2)], 3)
        return self.synthesis @ packed @ self.synthesis.T
