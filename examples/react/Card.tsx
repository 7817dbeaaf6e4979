import { useState } from "react";
import type { Call, DecisionBody } from "./turnlog";

// The icon and the word both differ, so that no state is told by its colour alone.
const STATES: Record<Call["state"], [icon: string, word: string]> = {
  preparing: ["✎", "Preparing"],
  awaiting_approval: ["?", "Needs approval"],
  queued: ["…", "Queued"],
  running: ["▶", "Running"],
  succeeded: ["✓", "Succeeded"],
  failed: ["✕", "Failed"],
  cancelled: ["⊘", "Cancelled"],
};

/** Who is signed in. It only chooses what to offer: the server checks each decision. */
export interface Viewer {
  subject: string;
  roles: string[];
}

interface Props {
  call: Call;
  viewer: Viewer;
  decide: (call: string, decision: DecisionBody) => Promise<unknown>;
}

const text = (value: unknown) =>
  typeof value === "string" ? value : JSON.stringify(value, null, 2);

export function Card(props: Props) {
  const { call, viewer } = props;
  const [icon, word] = STATES[call.state];
  const args = call.args ? text(call.args) : call.args_text;
  return (
    <section className="card" data-state={call.state} aria-label={call.name || "A tool"}>
      <header>
        <code>{call.name}</code>
        <span role="status">
          <span className="icon" aria-hidden>{icon}</span> <span className="word">{word}</span>
          {call.reason && ` (${call.reason.replaceAll("_", " ")})`}
        </span>
      </header>
      {args && <pre>{args}</pre>}
      {call.state === "awaiting_approval" && <Request {...props} />}
      {call.waits_for && (
        <p>Waiting for {call.waits_for === `user:${viewer.subject}` ? "you" : call.waits_for}</p>
      )}
      {call.state === "running" && call.progress !== null && <pre>{text(call.progress)}</pre>}
      {call.result !== null && <pre>{text(call.result)}</pre>}
      {call.error && <p>{call.error}</p>}
      {call.may_have_run && <p>It may have taken effect.</p>}
      {call.resolutions.map(({ seq, ran }) => (
        <p key={seq}>Found later: it {ran ? "ran" : "did not run"}.</p>
      ))}
    </section>
  );
}

function Request({ call, viewer, decide }: Props) {
  const [sending, setSending] = useState(false);
  const [error, setError] = useState<string>();
  if (!call.approval) return null;
  const { owner, allow_self, summary } = call.approval;
  const mine = owner === `user:${viewer.subject}` || (allow_self && viewer.roles.includes(owner));
  if (!mine) return <p>Waiting for {owner}</p>;

  // The card changes when the server's update says so, never on the click.
  const choose = (decision: "approve" | "reject") => () => {
    setSending(true);
    decide(call.id, { decision }).catch((refused: Error) => {
      setError(refused.message);
      setSending(false);
    });
  };
  return (
    <div>
      {summary && <p>{summary}</p>}
      <button disabled={sending} onClick={choose("approve")}>Approve</button>{" "}
      <button disabled={sending} onClick={choose("reject")}>Reject</button>
      {error && <p role="alert">{error}</p>}
    </div>
  );
}
