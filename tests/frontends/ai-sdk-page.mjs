export class State {
  status = "ready";
  messages = [];
  snapshot = (value) => structuredClone(value);
  pushMessage = (message) => void (this.messages = [...this.messages, structuredClone(message)]);
  popMessage = () => void (this.messages = this.messages.slice(0, -1));
  replaceMessage = (at, message) => void (this.messages = this.messages.with(at, structuredClone(message)));
}

export const superseded = (part) =>
  ((part.providerMetadata ?? part.resultProviderMetadata)?.turnlog ?? part.data)?.superseded;

export class AiSdkPage {
  ran = [];
  posts = 0;

  constructor(sdk, { url, agent, id, token, query, tools, frames }) {
    this.sdk = sdk;
    this.api = `${url}/v1/ai-sdk/${agent}`;
    this.headers = { Authorization: `Bearer ${token}` };
    this.chat = new (class extends sdk.AbstractChat {})({
      id,
      state: new State(),
      transport: new sdk.DefaultChatTransport({
        api: this.api + query,
        headers: this.headers,
        body: { tools },
        fetch: async (...request) => {
          this.run = null;
          this.posts++;
          return (this.response = frames ? new Response(frames) : await fetch(...request));
        },
      }),
      sendAutomaticallyWhen: (chat) =>
        sdk.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
        sdk.lastAssistantMessageIsCompleteWithToolCalls(chat),
      onToolCall: ({ toolCall }) => void this.ran.push(toolCall.toolCallId),
      onData: (part) => void (part.type === "data-run" && (this.run = part.data)),
      onFinish: () => this.finished?.(),
    });
  }

  send({ text, image, id }) {
    if (id) return this.chat.sendMessage({ id, parts: [{ type: "text", text }] });
    const file = { type: "file", mediaType: "image/png", filename: "a.png" };
    return this.chat.sendMessage({ text, files: image ? [{ ...file, url: `data:image/png;base64,${image}` }] : [] });
  }

  // The SDK posts by itself once the last step is complete. Otherwise the page has to.
  async reply(change) {
    const finished = new Promise((resolve) => (this.finished = resolve));
    const posts = this.posts;
    await change();
    await new Promise(setImmediate);
    await (this.posts > posts ? finished : this.chat.sendMessage());
  }

  decide({ call, approved, comment }) {
    return this.reply(() => this.chat.addToolApprovalResponse({ id: call, approved, reason: comment }));
  }

  answer({ call, output, error }) {
    const outcome = error ? { state: "output-error", errorText: error } : { output };
    return this.reply(() => this.chat.addToolOutput({ toolCallId: call, ...outcome }));
  }

  question = (number) => this.chat.messages.filter((each) => each.role === "user").at(number);
  regenerate = ({ number }) => this.chat.regenerate({ messageId: this.question(number).id });
  reconnect = () => this.chat.resumeStream();
  leave = () => this.chat.stop();

  edit({ number, text }) {
    const { id, parts } = this.question(number);
    return this.chat.sendMessage({ text, messageId: id, files: parts.filter((part) => part.type === "file") });
  }

  async load() {
    const response = await fetch(`${this.api}/${this.chat.id}/messages`, { headers: this.headers });
    const messages = await response.json();
    this.chat.messages = messages.length ? await this.sdk.validateUIMessages({ messages }) : [];
    await this.chat.resumeStream();
  }

  screen() {
    const { messages, error } = this.chat;
    const all = messages.flatMap(({ role, parts }) => parts.map((part) => ({ role, ...part })));
    const parts = all.filter((part) => !superseded(part));
    const items = parts.flatMap((part) => {
      if (part.type === "text") return [[part.role === "user" ? "user" : "text", part.text]];
      if (part.type === "reasoning") return [["thinking", part.text]];
      if (!part.toolCallId) return [];
      const output = typeof part.output === "string" ? part.output : JSON.stringify(part.output);
      const results = { "output-available": [output], "output-error": [part.errorText], "output-denied": ["rejected"] };
      return [["call", part.toolCallId, part.type.slice(5), part.input ?? null, results[part.state] ?? []]];
    });
    const cards = parts.filter((part) => part.type === "data-card").map((part) => part.data);
    const waiting = (part) => cards.find((card) => card.id === part.toolCallId)?.waits_for === "user:user";
    return {
      items,
      messages,
      cards,
      marked: all.length - parts.length,
      asked: parts.filter((part) => part.state === "approval-requested").map((part) => part.approval.id),
      pending: parts.filter((part) => part.state === "input-available" && waiting(part)).map((part) => part.toolCallId),
      ran: this.ran,
      connected: Boolean(this.response),
      streaming: this.chat.status === "streaming",
      error: error?.message,
      status: error ? "error" : (this.run?.status ?? null),
    };
  }
}
