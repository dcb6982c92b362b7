// An MCP client for the server that serves this page, on either HTTP transport.
/* exported Connection, Unauthorized */

/** @typedef {{type: string, text?: string, data?: string, mimeType?: string}} Block */
/** @typedef {{content: Block[], isError?: boolean}} Result */
/** @typedef {{id?: number, method?: string, params?: any, result?: any, error?: {message: string}}} Message */
/** @typedef {{resolve(result: any): void, reject(error: Error): void, progress?(text: string): void}} Waiter */

class Unauthorized extends Error {}

class Connection {
  /** Once this is set, the connection's session is gone. */
  closed = false;
  /** @type {(() => void) | undefined} */
  onclose;
  /** @type {Map<number, Waiter>} */
  #waiting = new Map();
  /** @type {Record<string, string>} */
  #headers = { "Content-Type": "application/json", Accept: "application/json, text/event-stream" };
  /** @type {EventSource | undefined} */
  #events;
  #endpoint = "/mcp";
  #lastId = 0;

  /** @param {boolean} useSse @param {string} token Empty for none, or to rely on an earlier login's cookie. */
  static async open(useSse, token) {
    const connection = new Connection();
    if (token) connection.#headers.Authorization = `Bearer ${token}`;
    if (useSse) await connection.#listen();
    const clientInfo = { name: "pyodide-mcp console", version: "1" };
    const greeting = await connection.#request("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo });
    connection.#headers["Mcp-Protocol-Version"] = greeting.protocolVersion;
    await connection.#post({ method: "notifications/initialized" });
    return connection;
  }

  /** @param {string} name @param {object} args @param {Waiter["progress"]} [progress] @returns {Promise<Result>} */
  call(name, args, progress) {
    return this.#request("tools/call", { name, arguments: args, _meta: { progressToken: this.#lastId + 1 } }, progress);
  }

  /** @param {Error} cause For the calls that await a reply. */
  close(cause = new Error("The connection was lost.")) {
    if (this.closed) return;
    this.closed = true;
    this.#events?.close();
    if (this.#headers["Mcp-Session-Id"]) {
      fetch(this.#endpoint, { method: "DELETE", headers: this.#headers, keepalive: true }).catch(() => {});
    }
    for (const waiter of this.#waiting.values()) waiter.reject(cause);
    this.#waiting.clear();
    this.onclose?.();
  }

  async #listen() {
    // EventSource can send no header, so the token is traded for a cookie.
    if (this.#headers.Authorization) await this.#fetch("/login");
    const events = (this.#events = new EventSource("/sse"));
    events.onmessage = (event) => this.#deliver(JSON.parse(event.data));
    this.#endpoint = await new Promise((resolve, reject) => {
      events.addEventListener("endpoint", (event) => resolve(event.data));
      // Left alone it would reconnect, to a new and empty session.
      events.onerror = () => {
        const refused = events.readyState === EventSource.CLOSED && !this.#headers.Authorization;
        reject(refused ? new Unauthorized("The server refused the stream.") : new Error("The server cannot be reached."));
        this.close();
      };
    });
  }

  /** @param {string} method @param {object} params @param {Waiter["progress"]} [progress] */
  #request(method, params, progress) {
    const id = ++this.#lastId;
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject, progress });
      this.#post({ id, method, params }).catch((error) => {
        this.#waiting.delete(id);
        reject(error);
      });
    });
  }

  /** @param {Message} message */
  async #post(message) {
    const response = await this.#fetch(this.#endpoint, JSON.stringify({ jsonrpc: "2.0", ...message }));
    const session = response.headers.get("Mcp-Session-Id");
    if (session) this.#headers["Mcp-Session-Id"] = session;
    if (response.status === 202 || !response.body) return;
    if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) return this.#deliver(await response.json());

    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let unfinished = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (unfinished + piece.value).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data: ")) this.#deliver(JSON.parse(line.slice(6)));
    }
    if (this.#waiting.has(message.id ?? 0)) throw new Error("The reply was cut short.");
  }

  /** @param {string} url @param {string} [body] */
  async #fetch(url, body) {
    const response = await fetch(url, { method: "POST", headers: this.#headers, body }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    const reason = (await response.json().catch(() => null))?.error?.message ?? `HTTP status ${response.status}`;
    const error = new (response.status === 401 ? Unauthorized : Error)(`Refused: ${reason}.`);
    if (response.status === 401 || response.status === 404) this.close(error);
    throw error;
  }

  /** @param {Message} message */
  #deliver({ id, method, params, result, error }) {
    if (method === "notifications/progress") this.#waiting.get(params.progressToken)?.progress?.(params.message);
    if (method || id === undefined) return;
    const waiter = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (error) waiter?.reject(new Error(error.message));
    else waiter?.resolve(result);
  }
}
