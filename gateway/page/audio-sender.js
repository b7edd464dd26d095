// Streams a microphone or a tab to /v1/listen, and resumes without loss after a disconnection.

import { getMessage } from "./i18n.js";

const REPLAY_BUFFER_S = 30;
const RECONNECT_TIMEOUT_MS = REPLAY_BUFFER_S * 1000;
const RECONNECT_DELAY_MS = 1000;
const INT16_FULL_SCALE = 32768;

export const AudioSource = Object.freeze({ MICROPHONE: "microphone", TAB: "tab" });

function stopTracks(stream) {
  for (const track of stream.getTracks()) {
    track.stop();
  }
}

/** Asks the user for access to `source`, and returns its `MediaStream`. */
export async function captureAudio(source) {
  if (!navigator.mediaDevices) {
    throw new Error(getMessage("insecureContext"));
  }
  if (source === AudioSource.MICROPHONE) {
    return navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } });
  }
  const stream = await navigator.mediaDevices.getDisplayMedia({ video: true, audio: true });
  if (stream.getAudioTracks().length === 0) {
    stopTracks(stream);
    throw new Error(getMessage("noTabAudio"));
  }
  return stream;
}

/** The most recent PCM blocks, which are sent again after a reconnection. */
class ReplayBuffer {
  blocks = [];
  /** The number of samples that precede the first block. */
  sampleOffset = 0;
  #sampleCount = 0;

  append(block) {
    this.blocks.push(block);
    this.#sampleCount += block.length;
  }

  trim(maxSampleCount) {
    while (this.#sampleCount > maxSampleCount) {
      const oldestBlock = this.blocks.shift();
      this.sampleOffset += oldestBlock.length;
      this.#sampleCount -= oldestBlock.length;
    }
  }
}

/** Sends one `MediaStream` as a resumable track. */
export class AudioSender {
  #api;
  #stream;
  #trackOptions;
  #onLevel;
  #onEnd;
  #audioContext = new AudioContext();
  #workletNode = null;
  #replayBuffer = new ReplayBuffer();
  #socket = null;
  /** The `track` and `resume` parameters that the server assigned on the first connection. */
  #resumeParameters = null;
  #disconnectedAtMs = null;
  #errorMessage = null;
  #canReconnect = true;
  #isStreaming = false;
  #isStopping = false;

  /**
   * `onLevel` receives each block's peak, from 0 to 1.
   * `onEnd` receives an error message, or null after a normal end.
   */
  constructor(api, stream, trackOptions, { onLevel, onEnd }) {
    this.#api = api;
    this.#stream = stream;
    this.#trackOptions = trackOptions;
    this.#onLevel = onLevel;
    this.#onEnd = onEnd;
  }

  async start() {
    await this.#audioContext.audioWorklet.addModule(new URL("pcm-worklet.js", import.meta.url));
    this.#workletNode = new AudioWorkletNode(this.#audioContext, "pcm-blocks", {
      numberOfOutputs: 0,
      channelCount: 1,
      channelCountMode: "explicit",
    });
    this.#workletNode.port.onmessage = ({ data }) => this.#handleBlock(data);
    this.#connect();
    this.#stream.getAudioTracks()[0].onended = () => this.stop();
  }

  /** Stops capturing. `onEnd` is called once the server has finished the track. */
  stop() {
    this.#isStopping = true;
    this.#releaseDevice();
    if (this.#socket.readyState === WebSocket.OPEN) {
      this.#socket.send(JSON.stringify({ type: "CloseStream" }));
    }
  }

  #connect() {
    this.#errorMessage = getMessage("audioRejected");
    this.#canReconnect = true;
    const query = {
      ...this.#trackOptions,
      encoding: "linear16",
      sample_rate: this.#audioContext.sampleRate,
      meeting: this.#api.meeting,
      resumable: true,
    };
    if (this.#resumeParameters) {
      Object.assign(query, this.#resumeParameters, { offset: this.#replayBuffer.sampleOffset });
    }
    this.#socket = this.#api.openWebSocket("v1/listen", query);
    this.#socket.onmessage = ({ data }) => this.#handleMessage(JSON.parse(data));
    this.#socket.onclose = () => this.#handleClose();
  }

  #handleBlock(block) {
    this.#replayBuffer.append(block);
    if (this.#isStreaming) {
      this.#replayBuffer.trim(REPLAY_BUFFER_S * this.#audioContext.sampleRate);
      this.#socket.send(block);
    }
    const peak = block.reduce((maximum, sample) => Math.max(maximum, sample), 0);
    this.#onLevel(peak / INT16_FULL_SCALE);
  }

  #handleMessage(message) {
    switch (message.type) {
      case "Resumable":
        this.#startStreaming(message);
        break;
      case "Error":
        this.#errorMessage = message.description;
        this.#canReconnect = message.retryable;
        break;
      case "Metadata": // The last message of a track that ended normally.
        this.#errorMessage = null;
        this.#canReconnect = false;
        break;
    }
  }

  #startStreaming({ track, resume }) {
    const isFirstConnection = this.#resumeParameters === null;
    if (isFirstConnection && !this.#isStopping) {
      this.#audioContext.createMediaStreamSource(this.#stream).connect(this.#workletNode);
    }
    this.#resumeParameters = { track, resume };
    this.#disconnectedAtMs = null;
    this.#isStreaming = true;
    // The server discards the samples that it has already received.
    for (const block of this.#replayBuffer.blocks) {
      this.#socket.send(block);
    }
    if (this.#isStopping) {
      this.stop();
    }
  }

  #handleClose() {
    this.#isStreaming = false;
    this.#disconnectedAtMs ??= Date.now();
    const hasTimedOut = Date.now() - this.#disconnectedAtMs >= RECONNECT_TIMEOUT_MS;
    if (this.#resumeParameters && this.#canReconnect && !hasTimedOut) {
      setTimeout(() => this.#connect(), RECONNECT_DELAY_MS);
      return;
    }
    this.#releaseDevice();
    this.#onEnd(this.#errorMessage);
  }

  #releaseDevice() {
    this.#workletNode.port.onmessage = null;
    stopTracks(this.#stream);
    if (this.#audioContext.state !== "closed") {
      this.#audioContext.close();
    }
  }
}
