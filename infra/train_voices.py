"""Fits the bundled speaker embedder's projection: `python -m infra.train_voices MANIFEST`.

MANIFEST is a JSON Lines file with the fields `audio`, `set` and `speaker`. docs/models.md credits
the sets. The projection is a regularized linear discriminant analysis (LDA).
"""

from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import transformers

from benchmarks.common.arguments import manifest_argument
from benchmarks.common.clips import UNKNOWN_SPEAKER, read_clips
from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.models.speaker.spectral import WEIGHTS_PATH, extract_voice_features
from tests.support.speech import resample_audio

TRAINING_CORPORA = ("aishell1", "aishell3", "speechocean762", "fleurs", "commonvoice", "mfa")
# Speed perturbation: each speed of a speaker counts as a separate voice.
SPEED_FACTORS = (0.88, 1, 1.13)
CROP_DURATION_RANGE_S = (1.2, 2.2)
CROPS_PER_SECOND = 2
MIN_CROPS_PER_CLIP = 4
MAX_CROPS_PER_CLIP = 12
MAX_CROPS_PER_VOICE = 40

MEL_BIN_COUNT = 80
EMBEDDING_DIMENSION = 24
# Added to the within-voice covariance's diagonal, as a fraction of its mean variance.
SHRINKAGE = 0.1
# Each axis is divided by this power of its total variance, so that no few axes dominate.
VARIANCE_SCALING_EXPONENT = 0.25


def generate_random_crops(audio, random_generator):
    """Yield excerpts of `audio` with random offsets and durations. They may overlap."""
    crop_count = len(audio) * CROPS_PER_SECOND // SAMPLE_RATE
    for _ in range(np.clip(crop_count, MIN_CROPS_PER_CLIP, MAX_CROPS_PER_CLIP)):
        duration_s = random_generator.uniform(*CROP_DURATION_RANGE_S)
        sample_count = min(len(audio), int(duration_s * SAMPLE_RATE))
        start_index = random_generator.integers(len(audio) - sample_count + 1)
        yield audio[start_index : start_index + sample_count]


def extract_features_by_voice(manifest_path, mel_filters):
    """Return a `[crops, features]` matrix for each voice."""
    random_generator = np.random.default_rng(0)
    features_by_voice = defaultdict(list)
    for clip in read_clips(manifest_path, *TRAINING_CORPORA):
        speaker_id = clip.audio_path if clip.speaker == UNKNOWN_SPEAKER else clip.speaker
        for speed_factor in SPEED_FACTORS:
            perturbed_sample_rate = int(SAMPLE_RATE * speed_factor)
            audio = resample_audio(clip.audio, perturbed_sample_rate, SAMPLE_RATE)
            for crop in generate_random_crops(audio, random_generator):
                features = extract_voice_features(crop, mel_filters)
                features_by_voice[speaker_id, speed_factor].append(features)
    return [np.array(features[:MAX_CROPS_PER_VOICE]) for features in features_by_voice.values()]


def fit_whitening(feature_matrices):
    """Return the transform that whitens the variation within a voice."""
    standard_deviations = np.concatenate(feature_matrices).std(axis=0)
    residuals = np.concatenate([matrix - matrix.mean(axis=0) for matrix in feature_matrices])
    within_covariance = np.cov(residuals / standard_deviations, rowvar=False)
    regularization = SHRINKAGE * within_covariance.diagonal().mean()
    identity = np.eye(len(within_covariance))
    eigenvalues, eigenvectors = np.linalg.eigh(within_covariance + regularization * identity)
    return eigenvectors / np.sqrt(eigenvalues) / standard_deviations[:, np.newaxis]


def fit_projection(feature_matrices):
    """Return the projection onto the whitened axes that vary most between voices."""
    whitening = fit_whitening(feature_matrices)
    voice_centroids = [matrix.mean(axis=0) @ whitening for matrix in feature_matrices]
    between_variances, axes = np.linalg.eigh(np.cov(voice_centroids, rowvar=False))
    # After whitening, the within-voice variance is 1.
    total_variances = 1 + between_variances
    scaled_axes = axes / total_variances**VARIANCE_SCALING_EXPONENT
    # `eigh` sorts the axes by ascending variance.
    return whitening @ scaled_axes[:, -EMBEDDING_DIMENSION:]


@click.command(help=__doc__)
@manifest_argument
@click.option(
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=WEIGHTS_PATH,
    help="The .npz file for the weights. By default, the bundled weights are replaced.",
)
def main(manifest_path, output_path):
    feature_extractor = transformers.WhisperFeatureExtractor(MEL_BIN_COUNT)
    mel_filters = feature_extractor.mel_filters.astype(np.float32)
    feature_matrices = extract_features_by_voice(manifest_path, mel_filters)
    feature_mean = np.concatenate(feature_matrices).mean(axis=0)
    np.savez_compressed(
        output_path,
        filters=mel_filters,
        mean=feature_mean.astype(np.float32),
        projection=fit_projection(feature_matrices).astype(np.float32),
    )
    print(f"{len(feature_matrices)} voices")


if __name__ == "__main__":
    main()
