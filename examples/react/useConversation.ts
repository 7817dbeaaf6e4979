import { useEffect, useRef, useState } from "react";
import { type Call, type Conversation, type FrontTool, empty } from "./turnlog";

/** A tool that runs in the page. A reload or a second tab may run a waiting call again. */
export interface PageTool extends FrontTool {
  run: (args: Record<string, unknown>) => unknown;
}

/** Follows a conversation, and runs the calls that wait for this user's page. */
export function useConversation(conversation: Conversation, subject: string, tools: PageTool[]) {
  const [view, onView] = useState(() => empty(conversation.id));
  const [connected, onConnected] = useState(true);
  const [error, setError] = useState<string>();
  const taken = useRef(new Set<string>());

  useEffect(() => {
    const stop = new AbortController();
    conversation
      .follow({ onView, onConnected, signal: stop.signal })
      .catch((refused: Error) => setError(refused.message));
    return () => stop.abort();
  }, [conversation]);

  useEffect(() => {
    for (const call of view.blocks) {
      if (call.kind !== "call" || call.waits_for !== `user:${subject}`) continue;
      const tool = tools.find(({ name }) => name === call.name);
      if (!tool || taken.current.has(call.id)) continue;
      taken.current.add(call.id);
      outcomeOf(tool, call)
        .then((outcome) => conversation.postResult(call.id, outcome))
        // 409: another tab was first, or the call is over.
        .catch((refused) => refused.status === 409 || setError(refused.message));
    }
  }, [conversation, subject, tools, view.blocks]);

  return { view, connected, error, setError };
}

async function outcomeOf(tool: PageTool, call: Call) {
  try {
    return { result: (await tool.run(call.args ?? {})) ?? null };
  } catch (error) {
    return { error: String(error) };
  }
}
