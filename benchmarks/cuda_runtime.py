"""Checks CUDA against the CPU, and times it: `python -m benchmarks.cuda_runtime [MODEL...]`.

The weights are random. The default MODEL, `parakeet`, has the size of Parakeet TDT 0.6B and needs
no network or downloaded file. Any other MODEL is a Whisper or translation checkpoint, of which only
the configuration and the tokenizer are read. The exit status is 1 if a check fails.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.cuda.encoder_decoder import measure_encoder_decoder
from benchmarks.cuda.parakeet import measure_parakeet

PARAKEET_NAME = "parakeet"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_names", nargs="*", default=[PARAKEET_NAME], metavar="MODEL")
    model_names = parser.parse_args().model_names
    if not torch.cuda.is_available():
        sys.exit("this benchmark requires a CUDA GPU, but torch finds none")
    failed_names = []
    for model_name in model_names:
        with tempfile.TemporaryDirectory() as directory:
            if model_name == PARAKEET_NAME:
                results = measure_parakeet(Path(directory))
            else:
                results = measure_encoder_decoder(model_name, Path(directory))
        print(model_name, json.dumps({"gpu": torch.cuda.get_device_name(), **results}), flush=True)
        # A NaN fails the comparison.
        if not results["max_logprob_error"] <= results["tolerance"]:
            failed_names.append(model_name)
    if failed_names:
        sys.exit(f"max_logprob_error exceeds the tolerance for {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
