"""Test audio that contains no speech."""

import numpy as np

from surtitle.audio.pcm import SAMPLE_RATE
from tests.support.speech import make_silence

NOISE_DURATION_S = 6
SAMPLE_TIMES_S = np.arange(NOISE_DURATION_S * SAMPLE_RATE) / SAMPLE_RATE

BASE_NOTE_HZ = 220
PENTATONIC_SEMITONES = [0, 2, 4, 7, 9, 12]
SEMITONES_PER_OCTAVE = 12
NOTES_PER_SECOND = 4
NOTE_DECAY_PER_SECOND = 9
HARMONIC_COUNT = 5
KEYSTROKES_PER_SECOND = 8
KEYSTROKE_SAMPLES = 400
MAINS_FREQUENCY_HZ = 50
WHITE_NOISE_DEVIATION = 0.3
MUSIC_AMPLITUDE = 0.2
TYPING_AMPLITUDE = 0.2
ROOM_NOISE_AMPLITUDE = 0.05


def synthesize_music(rng):
    """Return a random melody of decaying harmonic notes."""
    semitones = rng.choice(PENTATONIC_SEMITONES, NOISE_DURATION_S * NOTES_PER_SECOND)
    notes_hz = BASE_NOTE_HZ * 2 ** (semitones / SEMITONES_PER_OCTAVE)
    frequencies_hz = np.repeat(notes_hz, SAMPLE_RATE // NOTES_PER_SECOND)
    waveform = np.zeros_like(SAMPLE_TIMES_S)
    for harmonic in range(1, HARMONIC_COUNT + 1):
        waveform += np.sin(2 * np.pi * harmonic * frequencies_hz * SAMPLE_TIMES_S) / harmonic
    note_times_s = SAMPLE_TIMES_S % (1 / NOTES_PER_SECOND)
    return waveform * np.exp(-note_times_s * NOTE_DECAY_PER_SECOND)


def synthesize_typing(rng):
    """Return short noise bursts at random times."""
    impulses = rng.random(len(SAMPLE_TIMES_S)) < KEYSTROKES_PER_SECOND / SAMPLE_RATE
    keystroke = rng.normal(size=KEYSTROKE_SAMPLES) * np.hanning(KEYSTROKE_SAMPLES)
    return np.convolve(impulses, keystroke, "same")


def synthesize_room_noise(rng):
    """Return mains hum with white noise."""
    hum = np.sin(2 * np.pi * MAINS_FREQUENCY_HZ * SAMPLE_TIMES_S)
    return hum + rng.normal(0, WHITE_NOISE_DEVIATION, len(SAMPLE_TIMES_S))


def synthesize_noise_clips():
    """Return a clip of each noise type, by name."""
    rng = np.random.default_rng(1)
    return {
        "silence": make_silence(NOISE_DURATION_S),
        "music": MUSIC_AMPLITUDE * synthesize_music(rng),
        "typing": TYPING_AMPLITUDE * synthesize_typing(rng),
        "room": ROOM_NOISE_AMPLITUDE * synthesize_room_noise(rng),
    }
