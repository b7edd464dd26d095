"""A low-cost spectral noise gate that suppresses silence and stationary noise."""

from collections import deque

import numpy as np

from surtitle.audio.pcm import FloatArray

# The lower and upper edge of each analyzed frequency band.
BANDS_HZ = ((250, 1000), (1000, 3800))
# The gate opens at 6 dB above the noise floor. Stationary noise fluctuates by less than 5 dB.
OPEN_POWER_RATIO = 4.0
# -90 dB, the quantization step of 16-bit audio.
MIN_AUDIBLE_POWER = 1e-9
NOISE_FLOOR_WINDOW_S = 4
# How long the gate stays open after the last active block.
HANGOVER_S = 1.2


class NoiseGate:
    """Compares the power in each band with its noise floor, estimated by minimum tracking."""

    def __init__(self) -> None:
        self._position_s = 0.0
        self._inactive_duration_s = HANGOVER_S
        self._current_second = -1
        self._min_powers_by_second: deque[list[float]] = deque(maxlen=NOISE_FLOOR_WINDOW_S)
        """For each recent second, the minimum power in each band."""

    def process_block(self, block: FloatArray, sample_rate: int) -> bool:
        """Analyze the next block of mono audio, about 40 ms. Return whether the gate is open."""
        duration_s = len(block) / sample_rate
        band_powers = _compute_band_powers(block, duration_s)
        noise_floors = self._update_noise_floors(band_powers)
        self._position_s += duration_s
        is_active = any(
            power > OPEN_POWER_RATIO * noise_floor + MIN_AUDIBLE_POWER
            for power, noise_floor in zip(band_powers, noise_floors, strict=True)
        )
        if is_active:
            self._inactive_duration_s = 0.0
        else:
            self._inactive_duration_s += duration_s
        return self._inactive_duration_s < HANGOVER_S

    def _update_noise_floors(self, band_powers: list[float]) -> list[float]:
        """Record `band_powers`, and return each band's minimum over the window."""
        minima = self._min_powers_by_second
        second = int(self._position_s)
        if second == self._current_second:
            minima[-1] = list(map(min, minima[-1], band_powers, strict=True))
        else:
            self._current_second = second
            minima.append(band_powers)
        return [min(band_minima) for band_minima in zip(*minima, strict=True)]


def _compute_band_powers(block: FloatArray, duration_s: float) -> list[float]:
    """Return the mean power of `block` in each band of `BANDS_HZ`."""
    spectrum = np.fft.rfft(block)
    powers = []
    for low_hz, high_hz in BANDS_HZ:
        # FFT bins are spaced 1 / duration_s Hz apart.
        start_bin = round(low_hz * duration_s)
        end_bin = round(high_hz * duration_s)
        band = spectrum[start_bin:end_bin]
        energy = float(np.vdot(band, band).real)
        powers.append(energy / len(block) ** 2)
    return powers
