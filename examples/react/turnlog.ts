// A client for turnlog's native API, with no dependencies. Copy this file into your project.

// Generated from the server's types by `make generate`.

export type Block = Text | Thinking | Call | Other;

/** A run, and the record that asked for it. */
export interface Accepted {
  run: number;
  seq: number;
}

export interface Approval {
  owner: string;
  expires_at: string;
  decision: "approve" | "edit" | "reject" | null;
  by: string | null;
  at: string | null;
  comment: string | null;
  proposed_args: Record<string, unknown> | null;
  summary: string | null;
  allow_self: boolean;
}

export interface Call {
  kind: "call";
  turn: number;
  index: number;
  id: string;
  provider_id: string;
  name: string;
  executor: "dispatcher" | "external" | "provider";
  args_text: string;
  args: Record<string, unknown> | null;
  state:
    | "awaiting_approval"
    | "cancelled"
    | "failed"
    | "preparing"
    | "queued"
    | "running"
    | "succeeded";
  reason:
    | "expired"
    | "interrupted"
    | "invalid_arguments"
    | "needs_approval"
    | "outcome_unknown"
    | "rejected"
    | "sandbox"
    | "timeout"
    | "tool_error"
    | "truncated"
    | "unknown_tool"
    | "user"
    | null;
  result: unknown;
  error: string | null;
  ms: number | null;
  approval: Approval | null;
  history: Transition[];
  progress: unknown;
  may_have_run: boolean;
  may_have_effect: boolean;
  resolutions: Resolution[];
  private: boolean;
  files: File[];
  waits_for: string | null;
  expires_at: string | null;
  source: "changed" | "recorded" | null;
  detail: string | null;
}

export interface DecisionBody {
  decision: "approve" | "edit" | "reject";
  args?: Record<string, unknown> | null;
  comment?: string | null;
}

export interface Delta {
  turn: number;
  index: number;
  text: string;
}

/** An image or a PDF. `id` is the SHA-256 of its bytes, which lie in the object store. */
export interface File {
  id: string;
  media_type: "application/pdf" | "image/gif" | "image/jpeg" | "image/png" | "image/webp";
  size: number;
  name?: string | null;
}

/** A tool that the sender of a message offers for its run, and runs themselves. */
export interface FrontTool {
  name: string;
  description?: string;
  parameters?: Record<string, unknown>;
}

/** `tools` are run by the sender. `replaces` is the run whose message this one edits. */
export interface MessageBody {
  agent: string;
  text: string;
  id?: string | null;
  model?: string | null;
  when_busy?: "interrupt" | "queue" | "reject";
  files?: Upload[];
  tools?: FrontTool[];
  replaces?: number | null;
}

export interface Other {
  kind: "other";
  turn: number;
  index: number;
  type: string | null;
  file?: File | null;
}

/** An error, as `application/problem+json`. */
export interface Problem {
  status: number;
  title: string;
  detail: string;
}

/** What became of a settled call: its late outcome, or the finding of the operator `by`. */
export interface Resolution {
  ran: boolean;
  at: string;
  seq: number;
  offset: number;
  by: string | null;
  comment: string | null;
  result: unknown;
  error: string | null;
}

/** Either `result`, which may be null and may have `files`, or `error`. */
export interface ResultBody {
  result?: unknown;
  error?: string | null;
  files?: Upload[];
}

export interface Run {
  run: number;
  status: "cancelled" | "failed" | "finished" | "queued" | "running" | "waiting";
  error: string | null;
  reason:
    | "agent_error"
    | "interrupted"
    | "log_restored"
    | "provider_error"
    | "turn_limit"
    | "user"
    | null;
  agent: string;
  user: string;
  text: string | null;
  files: File[];
  message_id: string | null;
  retry_of: number | null;
  stopping: boolean;
  marked_wrong: boolean;
  received_at: string;
  ended_at: string | null;
  trace_id: string;
  usage: Usage | null;
  cost: number | null;
  detail: string | null;
}

/** The run that was meant, if there was one. It is `running` while a tool has its grace. */
export interface Stopped {
  run: number | null;
  status: "cancelled" | "failed" | "finished" | "queued" | "running" | "waiting" | null;
  seq: number;
}

export interface Text {
  kind: "text";
  turn: number;
  index: number;
  text: string;
}

export interface Thinking {
  kind: "thinking";
  turn: number;
  index: number;
  text: string;
}

/** A state that a call entered. `(seq, offset)` is the event that caused it. */
export interface Transition {
  state:
    | "awaiting_approval"
    | "cancelled"
    | "failed"
    | "preparing"
    | "queued"
    | "running"
    | "succeeded";
  at: string;
  seq: number;
  offset: number;
  reason:
    | "expired"
    | "interrupted"
    | "invalid_arguments"
    | "needs_approval"
    | "outcome_unknown"
    | "rejected"
    | "sandbox"
    | "timeout"
    | "tool_error"
    | "truncated"
    | "unknown_tool"
    | "user"
    | null;
}

export interface Turn {
  turn: number;
  run: number;
  role: "assistant" | "user";
  status: "cancelled" | "complete" | "failed" | "streaming" | "superseded" | "truncated";
  stop_reason: string | null;
  error: string | null;
  model: string | null;
  started_at: string;
  context_from: number | null;
  first_text_at: string | null;
  ended_at: string | null;
  usage: Usage | null;
  cost: number | null;
  detail: string | null;
}

/** What changed after a viewer's cursor. With `reset`, it replaces all that they had. */
export interface Update {
  id: string;
  seq: number;
  runs: Run[];
  turns: Turn[];
  blocks: Block[];
  deltas: Delta[];
  reset?: boolean;
}

/** An image or a PDF. In JSON, `data` is base64. */
export interface Upload {
  data: string;
  name?: string | null;
}

/** Tokens of one turn. None means unknown; `input_tokens` includes those of the cache. */
export interface Usage {
  input_tokens?: number | null;
  output_tokens?: number | null;
  cache_read_tokens?: number | null;
  cache_write_tokens?: number | null;
  reasoning_tokens?: number | null;
  partial?: boolean;
}

export interface View {
  id: string;
  seq: number;
  runs: Run[];
  turns: Turn[];
  blocks: Block[];
}

// End of the generated types.

export const empty = (id: string): View => ({ id, seq: 0, runs: [], turns: [], blocks: [] });

type Order<T> = (a: T, b: T) => number;
type Place = { turn: number; index: number };
const byPlace: Order<Place> = (a, b) => a.turn - b.turn || a.index - b.index;

/** Where `key` is in the sorted `items`, or where it belongs. */
function locate<K>(items: K[], key: K, order: Order<K>): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (order(items[middle]!, key) < 0) low = middle + 1;
    else high = middle;
  }
  return low;
}

function merge<T>(items: T[], changed: T[], order: Order<T>): T[] {
  const merged = changed.length ? [...items] : items;
  for (const item of changed) {
    const at = locate(merged, item, order);
    merged.splice(at, at < merged.length && order(merged[at]!, item) === 0 ? 1 : 0, item);
  }
  return merged;
}

/** The next view. Items that did not change keep their identity, so `memo` can skip them. */
export function apply(view: View, update: Update): View {
  const before = update.reset ? empty(view.id) : view;
  const blocks = [...merge<Block>(before.blocks, update.blocks, byPlace)];
  for (const delta of update.deltas) {
    const at = locate<Place>(blocks, delta, byPlace);
    const block = blocks[at]!;
    if (block.kind === "call") blocks[at] = { ...block, args_text: block.args_text + delta.text };
    else if (block.kind !== "other") blocks[at] = { ...block, text: block.text + delta.text };
  }
  return {
    id: view.id,
    seq: update.seq,
    runs: merge(before.runs, update.runs, (a, b) => a.run - b.run),
    turns: merge(before.turns, update.turns, (a, b) => a.turn - b.turn),
    blocks,
  };
}

/** The blocks to show: those of superseded turns are left out. */
export function transcript(view: View): Block[] {
  const hidden = new Set(view.turns.filter((t) => t.status === "superseded").map((t) => t.turn));
  return view.blocks.filter((block) => !hidden.has(block.turn));
}

/** The server's answer to a request that it did not carry out. */
export class Refusal extends Error {
  readonly status: number;

  constructor(status: number, detail: string) {
    super(detail);
    this.status = status;
  }
}

const mayPass = (error: unknown) =>
  !(error instanceof Refusal) || error.status >= 500 || error.status === 429;

// With jitter, so that the viewers of a gateway that restarts do not all come back at once.
const pause = (failures: number) =>
  new Promise((go) => setTimeout(go, Math.min(200 * 2 ** failures, 5000) * (0.5 + Math.random())));

// The server sends a comment every 15 seconds, so a connection that is silent for longer is dead.
const SILENCE_MS = 45_000;
const ATTEMPTS = 5;

/** The data of each event. One that the stream breaks off is dropped. */
export async function* events(body: NonNullable<Response["body"]>, onBytes = () => {}) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [partial, data] = ["", ""];
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    onBytes();
    const lines = read.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop()!;
    for (const line of lines) {
      if (line.startsWith("data:")) data += line.slice(5);
      else if (data && !line.trim()) {
        yield data;
        data = "";
      }
    }
  }
}

export interface Options {
  url: string;
  id: string;
  /** Asked before each request, so that it can renew a token that has run out. */
  token: () => string | Promise<string>;
}

export interface Follower {
  onView: (view: View) => void;
  onConnected?: (connected: boolean) => void;
  signal: AbortSignal;
}

export class Conversation {
  readonly id: string;
  readonly #options: Options;
  // A message wakes each `follow` that waits to reconnect, or for the conversation to exist.
  readonly #waiting = new Set<() => void>();

  constructor(options: Options) {
    this.id = options.id;
    this.#options = options;
  }

  /** Follows until `signal` aborts, and resumes after any break. Rejects if it is refused. */
  async follow({ onView, onConnected, signal }: Follower): Promise<void> {
    let view = empty(this.id);
    for (let failures = 0; !signal.aborted; failures++) {
      const connection = new AbortController();
      let [timer, wake] = [0, () => {}];
      const heard = () => {
        clearTimeout(timer);
        timer = Number(setTimeout(() => connection.abort(), SILENCE_MS));
      };
      const sent = new Promise<void>((resolve) => this.#waiting.add((wake = resolve)));
      try {
        heard();
        // `EventSource` cannot send a header, and a token must not go in a URL.
        const response = await this.#request(`updates?after=${view.seq}`, {
          signal: AbortSignal.any([signal, connection.signal]),
        });
        onConnected?.(true);
        for await (const data of events(response.body!, heard)) {
          failures = 0;
          onView((view = apply(view, JSON.parse(data))));
        }
      } catch (error) {
        if (signal.aborted) return;
        const unborn = error instanceof Refusal && error.status === 404 && !view.seq;
        if (!unborn && !mayPass(error)) throw error;
        onConnected?.(unborn);
      } finally {
        clearTimeout(timer);
        connection.abort();
      }
      await Promise.race([pause(failures), sent]);
      this.#waiting.delete(wake);
    }
  }

  /** The message gets an id, so that sending it again cannot double it. */
  async send(message: MessageBody): Promise<Accepted> {
    const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const accepted = await this.#post<Accepted>("messages", { id, ...message });
    for (const wake of this.#waiting) wake();
    return accepted;
  }

  /** It names the run, so that a late request cannot stop the next one. */
  cancel(run: number): Promise<Stopped> {
    return this.#post("cancel", { run });
  }

  decide(call: string, decision: DecisionBody): Promise<Call> {
    return this.#post(`calls/${call}/decision`, decision);
  }

  /** The outcome of a tool that this page runs. */
  postResult(call: string, outcome: ResultBody): Promise<Call> {
    return this.#post(`calls/${call}/result`, outcome);
  }

  /** Each of these commands can be repeated safely, so one that gets no answer is. */
  async #post<T>(path: string, body: object): Promise<T> {
    const json = JSON.stringify(body);
    for (let failures = 0; ; failures++) {
      try {
        return await (await this.#request(path, { method: "POST", body: json })).json();
      } catch (error) {
        if (!mayPass(error) || failures + 1 === ATTEMPTS) throw error;
        await pause(failures);
      }
    }
  }

  async #request(path: string, init: RequestInit): Promise<Response> {
    const { url, id, token } = this.#options;
    const headers = new Headers({ authorization: `Bearer ${await token()}` });
    if (init.body) headers.set("content-type", "application/json");
    const base = `${url.replace(/\/$/, "")}/v1/conversations/${encodeURIComponent(id)}`;
    const response = await fetch(`${base}/${path}`, { ...init, headers });
    if (response.ok) return response;
    const problem: Partial<Problem> = await response.json().catch(() => ({}));
    throw new Refusal(response.status, problem.detail ?? `HTTP status ${response.status}`);
  }
}
