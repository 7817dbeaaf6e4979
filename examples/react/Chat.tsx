import { memo, useState } from "react";
import { Card, type Viewer } from "./Card";
import { type Block, type Conversation, transcript } from "./turnlog";
import { type PageTool, useConversation } from "./useConversation";

interface Props {
  conversation: Conversation;
  agent: string;
  viewer: Viewer;
  tools: PageTool[];
}

/** Give it `key={conversation.id}`, so that another conversation starts afresh. */
export function Chat({ conversation, agent, viewer, tools }: Props) {
  const { view, connected, error, setError } = useConversation(conversation, viewer.subject, tools);
  const [text, setText] = useState("");
  const active = view.runs.find((run) => !run.ended_at);
  const last = view.runs.at(-1);
  const report = (refused: Error) => setError(refused.message);

  function send() {
    setText("");
    setError(undefined);
    const offered = tools.map(({ run, ...declared }) => declared);
    conversation.send({ agent, text, tools: offered }).catch((refused) => {
      setText((typed) => typed || text);
      report(refused);
    });
  }

  return (
    <main>
      <div role="log">
        {transcript(view).map((block) => (
          <Item
            key={`${block.turn}.${block.index}`}
            role={view.turns[block.turn]?.role}
            {...{ block, conversation, viewer }}
          />
        ))}
        {view.runs.map(
          (run) => run.status === "queued" && <p key={run.run} className="user quiet">{run.text}</p>,
        )}
      </div>
      {last?.status === "cancelled" && <p className="quiet">Stopped.</p>}
      {(error || last?.error) && <p role="alert">{error || last?.error}</p>}
      {!connected && <p role="status">Reconnecting…</p>}
      <form onSubmit={(event) => (event.preventDefault(), send())}>
        <input aria-label="Message" required value={text} onChange={(e) => setText(e.target.value)} />
        <button>Send</button>
        {active && (
          <button type="button" onClick={() => conversation.cancel(active.run).catch(report)}>
            Stop
          </button>
        )}
      </form>
    </main>
  );
}

type ItemProps = Pick<Props, "conversation" | "viewer"> & { block: Block; role?: string };

const Item = memo(({ block, role, conversation, viewer }: ItemProps) => {
  switch (block.kind) {
    case "text":
      return <p className={role}>{block.text}</p>;
    case "thinking":
      return <details className="quiet"><summary>Thinking</summary>{block.text}</details>;
    case "call":
      return <Card call={block} viewer={viewer} decide={conversation.decide.bind(conversation)} />;
    case "other":
      return block.file && <p className="quiet">{block.file.name ?? block.file.media_type}</p>;
  }
});
