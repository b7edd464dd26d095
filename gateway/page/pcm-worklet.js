// An audio worklet that converts its input to 16-bit PCM, and posts it in blocks of fixed duration.

const BLOCK_DURATION_S = 0.04;
const MAX_INT16 = 32767;

class PcmBlockProcessor extends AudioWorkletProcessor {
  #block = new Int16Array(Math.round(sampleRate * BLOCK_DURATION_S));
  #sampleCount = 0;

  process(inputs) {
    const [channels] = inputs;
    const samples = channels[0] ?? [];
    for (const sample of samples) {
      const clampedSample = Math.max(-1, Math.min(1, sample));
      this.#block[this.#sampleCount] = clampedSample * MAX_INT16;
      this.#sampleCount += 1;
      if (this.#sampleCount === this.#block.length) {
        this.port.postMessage(this.#block);
        this.#sampleCount = 0;
      }
    }
    return true;
  }
}

registerProcessor("pcm-blocks", PcmBlockProcessor);
