// A client of the gateway's HTTP and WebSocket API.

const DEFAULT_SERVER_URL = new URL("../", import.meta.url);
const INITIAL_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 8000;
const BACKOFF_MULTIPLIER = 2;
const MIN_JITTER_FACTOR = 0.5;
// The characters that a WebSocket subprotocol name may contain.
const SUBPROTOCOL_PATTERN = /^[\w.~-]+$/;

export const HttpStatus = Object.freeze({
  NO_CONTENT: 204,
  UNAUTHORIZED: 401,
  FORBIDDEN: 403,
  NOT_FOUND: 404,
});

export const ConnectionState = Object.freeze({
  CONNECTED: "connected",
  LOST: "lost",
  DENIED: "denied",
});

/** A response with an error status. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function isAccessDenied(error) {
  return error.status === HttpStatus.UNAUTHORIZED || error.status === HttpStatus.FORBIDDEN;
}

/** Calls the gateway with one API key or token, optionally within one meeting. */
export class ApiClient {
  constructor(token, meeting, serverUrl = DEFAULT_SERVER_URL) {
    this.token = token;
    this.meeting = meeting;
    this.serverUrl = serverUrl;
  }

  /** Sends a request and returns the response. Throws `ApiError` if the status is an error. */
  async request(method, path, { body, query } = {}) {
    const headers = {};
    if (this.token) {
      headers.Authorization = `Bearer ${encodeURIComponent(this.token)}`;
    }
    const encodedBody = body instanceof Blob ? body : JSON.stringify(body);
    const response = await fetch(this.#buildUrl(path, query), {
      method,
      headers,
      body: encodedBody,
    });
    if (response.ok) {
      return response;
    }
    const { error } = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
    throw new ApiError(error, response.status);
  }

  /** Sends a request and returns its decoded body, or null if it has none. */
  async requestJson(method, path, options) {
    const response = await this.request(method, path, options);
    return response.status === HttpStatus.NO_CONTENT ? null : response.json();
  }

  /** Returns the decoded resource at `path`, or null if it does not exist. */
  async getOptionalJson(path) {
    try {
      return await this.requestJson("GET", path);
    } catch (error) {
      if (error.status === HttpStatus.NOT_FOUND) {
        return null;
      }
      throw error;
    }
  }

  async getBlob(path, query) {
    const response = await this.request("GET", path, { query });
    return response.blob();
  }

  openWebSocket(path, query) {
    const url = this.#buildUrl(path, query);
    url.protocol = url.protocol.replace("http", "ws");
    const protocols = SUBPROTOCOL_PATTERN.test(this.token ?? "") ? ["token", this.token] : [];
    return new WebSocket(url, protocols);
  }

  /**
   * Receives a WebSocket's events, and reconnects with exponential backoff and jitter.
   * Returns a function that unsubscribes.
   */
  subscribe(path, query, { onEvent, onStateChange = () => {} }) {
    let socket = null;
    let reconnectTimer = null;
    let backoffMs = INITIAL_BACKOFF_MS;
    let isSubscribed = true;

    const handleClose = async () => {
      const isDenied = isSubscribed && (await this.#isTokenRejected());
      if (!isSubscribed) {
        return;
      }
      if (isDenied) {
        onStateChange(ConnectionState.DENIED);
        return;
      }
      onStateChange(ConnectionState.LOST);
      const jitterFactor = MIN_JITTER_FACTOR + Math.random();
      reconnectTimer = setTimeout(connect, backoffMs * jitterFactor);
      backoffMs = Math.min(BACKOFF_MULTIPLIER * backoffMs, MAX_BACKOFF_MS);
    };

    const connect = () => {
      socket = this.openWebSocket(path, query);
      socket.onopen = () => {
        backoffMs = INITIAL_BACKOFF_MS;
        onStateChange(ConnectionState.CONNECTED);
      };
      socket.onmessage = ({ data }) => {
        if (isSubscribed) {
          onEvent(JSON.parse(data));
        }
      };
      socket.onclose = handleClose;
    };

    connect();
    return () => {
      isSubscribed = false;
      clearTimeout(reconnectTimer);
      socket.close();
    };
  }

  /** A browser hides the status of a rejected WebSocket handshake, so this probes over HTTP. */
  async #isTokenRejected() {
    try {
      await this.request("GET", "");
      return false;
    } catch (error) {
      return isAccessDenied(error);
    }
  }

  /** Omits parameters that are null, undefined, false or the empty string. */
  #buildUrl(path, query = {}) {
    const url = new URL(this.#resolvePath(path), this.serverUrl);
    for (const [name, value] of Object.entries(query)) {
      if (value || value === 0) {
        url.searchParams.append(name, value);
      }
    }
    return url;
  }

  /** A path that starts with `v1/` is relative to the server, and any other to the meeting. */
  #resolvePath(path) {
    if (path.startsWith("v1/")) {
      return path;
    }
    const meetingPath = `v1/meetings/${encodeURIComponent(this.meeting)}`;
    return path ? `${meetingPath}/${path}` : meetingPath;
  }
}
