"""A streaming transducer with hand-set weights, which sherpa-onnx runs as a Zipformer.

Each token has a pure tone. The model emits the token in the first 40 ms frame that its tone fills.
It carries the previous frame between chunks as encoder state, so lost state duplicates tokens.
"""

import numpy as np
import onnx
from onnx import numpy_helper

from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS

# The format of X-ASR: mixed case, and a word start marker on punctuation and Chinese characters.
MIXED_TOKENS = [
    *["▁the", "▁and", "▁with", "▁Sur", "▁sir", "title", "▁I", "▁.", "▁，"],
    *["▁的", "▁这", "▁们", "▁头", "▁发", "▁法"],
]
# The format of older models: uppercase, with no punctuation and no marker on Chinese characters.
UPPERCASE_TOKENS = [
    *["▁THE", "▁AND", "▁WITH", "▁SUR", "▁SIR", "TITLE", "▁I"],
    *["的", "这", "们", "头", "发", "法", "<0xC3>", "<0xA9>"],
]
SPECIAL_TOKENS = ["<blk>", "<sos/eos>", "<unk>"]

TONE_MS = 120
TOKEN_INTERVAL_MS = 240
CHUNK_FRAME_COUNT = 48
INPUT_FRAME_COUNT = CHUNK_FRAME_COUNT + 13
MEL_BIN_COUNT = 80
FIRST_TONE_BIN = 18
TONE_BIN_STEP = 4
TONE_AMPLITUDE = 0.3
# A tone is active if the logarithm of its mel bin's energy exceeds this.
LOG_ENERGY_THRESHOLD = 2.0
ONSET_LOGIT = 40.0
BLANK_LOGIT = 20.0
# Of two simultaneous tones, the token with the lower ID wins by this logit for each ID between.
LOGIT_STEP = 0.5
EMBEDDING_CACHE_SHAPE = "128,3,19"

ENCODER_TEXT = """
<ir_version: 9, opset_import: ["": 18]>
encoder (
    float[N,{input_frames},80] x, float[1,N,{size}] previous, float[1,N,1,3] attention,
    float[1,N,1] value1, float[1,N,1] value2, float[N,4,1] conv1, float[N,4,1] conv2,
    float[N,{cache_shape}] embedding, int64[N] length
) => (
    float[N,T,{size}] logits, float[1,N,{size}] new_previous, float[1,N,1,3] new_attention,
    float[1,N,1] new_value1, float[1,N,1] new_value2, float[N,4,1] new_conv1,
    float[N,4,1] new_conv2, float[N,{cache_shape}] new_embedding, int64[N] new_length
) <
    int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] four = {{4}},
    int64[1] last = {{-1}}, int64[1] end = {{{chunk_frames}}}
> {{
    frames = Slice(x, two, end, one, four)
    energies = MatMul(frames, bin_selection)
    is_active = Greater(energies, threshold)
    active = Cast<to = 1>(is_active)
    first = Transpose<perm = [1, 0, 2]>(previous)
    rest = Slice(active, zero, last, one)
    delayed = Concat<axis = 1>(first, rest)
    change = Sub(active, delayed)
    onsets = Relu(change)
    scaled = Mul(onsets, onset_logits)
    logits = Add(scaled, bias)
    final = Slice(active, last, end, one)
    new_previous = Transpose<perm = [1, 0, 2]>(final)
    new_attention = Identity(attention)
    new_value1 = Identity(value1)
    new_value2 = Identity(value2)
    new_conv1 = Identity(conv1)
    new_conv2 = Identity(conv2)
    new_embedding = Identity(embedding)
    new_length = Identity(length)
}}
"""
DECODER_TEXT = """
<ir_version: 9, opset_import: ["": 18]>
decoder (int64[N,2] y) => (float[N,{size}] decoder_out) {{
    context = Cast<to = 1>(y)
    decoder_out = MatMul(context, zeros)
}}
"""
JOINER_TEXT = """
<ir_version: 9, opset_import: ["": 18]>
joiner (float[N,{size}] encoder_out, float[N,{size}] decoder_out) => (float[N,{size}] logits) {{
    logits = Add(encoder_out, decoder_out)
}}
"""


def write_tone_transducer(directory, tokens=MIXED_TOKENS, **metadata_overrides):
    """Write the model's files to `directory`. An override of None removes that encoder metadata."""
    directory.mkdir(parents=True, exist_ok=True)
    all_tokens = [*SPECIAL_TOKENS, *tokens]
    size = len(all_tokens)
    lines = [f"{token} {token_id}\n" for token_id, token in enumerate(all_tokens)]
    (directory / "tokens.txt").write_text("".join(lines), encoding="utf-8")

    encoder_text = ENCODER_TEXT.format(
        size=size,
        input_frames=INPUT_FRAME_COUNT,
        chunk_frames=CHUNK_FRAME_COUNT,
        cache_shape=EMBEDDING_CACHE_SHAPE,
    )
    metadata = {
        "model_type": "zipformer2",
        "T": INPUT_FRAME_COUNT,
        "decode_chunk_len": CHUNK_FRAME_COUNT,
        "encoder_dims": 4,
        "query_head_dims": size,
        "value_head_dims": 1,
        "num_heads": 1,
        "num_encoder_layers": 1,
        "cnn_module_kernels": 3,
        "left_context_len": 1,
        **metadata_overrides,
    }
    _write_graph(directory / "encoder.onnx", encoder_text, _make_encoder_weights(size), metadata)
    _write_graph(
        directory / "decoder.onnx",
        DECODER_TEXT.format(size=size),
        weights={"zeros": np.zeros((2, size))},
        metadata={"vocab_size": size, "context_size": 2},
    )
    _write_graph(directory / "joiner.onnx", JOINER_TEXT.format(size=size), {}, {"joiner_dim": size})
    return directory


def synthesize_tokens(script, tokens=MIXED_TOKENS):
    """Return `TOKEN_INTERVAL_MS` of audio for each item of the space-separated `script`.

    An item is a token without its marker, `_` for silence, or `a|b` for two simultaneous tones.
    """
    names = [token.removeprefix("▁") for token in tokens]
    items = script.split()
    audio = np.zeros((len(items), TOKEN_INTERVAL_MS * SAMPLES_PER_MS), np.float32)
    times_s = np.arange(TONE_MS * SAMPLES_PER_MS) / SAMPLE_RATE
    # The fade keeps the energy of an onset out of the other tones' bins.
    envelope = TONE_AMPLITUDE * np.minimum(1, 4 * np.hanning(len(times_s)))
    for item_audio, item in zip(audio, items, strict=True):
        if item == "_":
            continue
        for name in item.split("|"):
            frequency_hz = _get_bin_frequency_hz(_get_tone_bin(names.index(name)))
            item_audio[: len(times_s)] += envelope * np.sin(2 * np.pi * frequency_hz * times_s)
    return audio.ravel()


def _get_tone_bin(token_index):
    return FIRST_TONE_BIN + TONE_BIN_STEP * token_index


def _get_bin_frequency_hz(bin_index):
    """Return the center of a mel bin in sherpa-onnx's filter bank, which spans 20 to 7,600 Hz."""
    edges = np.linspace(np.log1p(20 / 700), np.log1p(7600 / 700), MEL_BIN_COUNT + 2)
    return 700 * np.expm1(edges[bin_index + 1])


def _make_encoder_weights(size):
    bin_selection = np.zeros((MEL_BIN_COUNT, size))
    for token_index, token_id in enumerate(range(len(SPECIAL_TOKENS), size)):
        bin_selection[_get_tone_bin(token_index), token_id] = 1
    bias = np.zeros(size)
    bias[0] = BLANK_LOGIT
    return {
        "bin_selection": bin_selection,
        "threshold": np.array(LOG_ENERGY_THRESHOLD),
        "onset_logits": ONSET_LOGIT - LOGIT_STEP * np.arange(size),
        "bias": bias,
    }


def _write_graph(path, text, weights, metadata):
    model = onnx.parser.parse_model(text)
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    properties = {key: str(value) for key, value in metadata.items() if value is not None}
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
