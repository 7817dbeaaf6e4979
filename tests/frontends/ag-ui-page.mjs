import { HttpAgent } from "@ag-ui/client";

const parsed = (text) => {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
};

export class AgUiPage {
  events = [];
  pending = [];
  ran = [];

  constructor({ url, agent, id, token, query, tools, frames }) {
    const headers = { Authorization: `Bearer ${token}` };
    this.agent = new HttpAgent({
      url: `${url}/v1/ag-ui/${agent}${query}`,
      threadId: id,
      headers,
      fetch: async (...request) => (this.response = frames ? new Response(frames) : await fetch(...request)),
    });
    this.tools = tools;
  }

  async run(input = {}) {
    this.events = [];
    await this.agent.runAgent(
      { tools: this.tools, ...input },
      {
        onEvent: ({ event }) => void this.events.push(event),
        onNewToolCall: ({ toolCall }) => {
          if (this.tools.some((tool) => tool.name === toolCall.function.name)) this.ran.push(toolCall.id);
        },
        onRunFinishedEvent: ({ event }) => void (this.pending = event.outcome.pendingToolCallIds ?? []),
      },
    );
  }

  send({ text, image, id = crypto.randomUUID() }) {
    const file = { type: "image", source: { type: "data", value: image, mimeType: "image/png" } };
    const content = image ? [{ type: "text", text }, { ...file, metadata: { filename: "a.png" } }] : text;
    this.agent.addMessage({ id, role: "user", content });
    return this.run();
  }

  decide({ call, ...payload }) {
    return this.run({ resume: [{ interruptId: call, status: "resolved", payload }] });
  }

  answer({ call, output = "", error }) {
    this.agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: call, content: output, error });
    return this.run();
  }

  backTo(number) {
    const message = this.agent.messages.filter((each) => each.role === "user").at(number);
    this.agent.setMessages(this.agent.messages.slice(0, this.agent.messages.indexOf(message) + 1));
    return this.agent.messages.at(-1);
  }

  regenerate({ number }) {
    this.backTo(number);
    return this.run({ forwardedProps: { regenerate: true } });
  }

  edit({ number, text }) {
    const message = this.backTo(number);
    if (typeof message.content === "string") message.content = text;
    else message.content[0].text = text;
    return this.run();
  }

  reconnect = () => this.run();
  load = () => this.run();
  leave = () => this.agent.abortRun();

  screen() {
    const messages = this.agent.messages;
    const items = messages.flatMap((message) => {
      const { role, content } = message;
      if (role === "user") return [["user", typeof content === "string" ? content : content[0].text]];
      if (role === "reasoning") return [["thinking", content]];
      if (role !== "assistant") return [];
      const calls = (message.toolCalls ?? []).map(({ id, function: call }) => {
        const results = messages.filter((each) => each.toolCallId === id);
        return ["call", id, call.name, parsed(call.arguments), results.map((each) => each.content)];
      });
      return content === undefined ? calls : [["text", content], ...calls];
    });
    const last = this.events.at(-1);
    return {
      items,
      messages,
      events: this.events,
      cards: messages.filter((each) => each.role === "activity").map((each) => each.content),
      asked: this.agent.pendingInterrupts.map((each) => each.toolCallId),
      pending: this.pending,
      ran: this.ran,
      connected: Boolean(this.response),
      streaming: this.agent.isRunning && this.events.length > 0,
      status: last?.type === "RUN_ERROR" ? "error" : (last?.metadata?.turnlog?.status ?? null),
    };
  }
}
