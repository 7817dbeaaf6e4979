import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "./Chat";
import { Conversation } from "./turnlog";
import type { PageTool } from "./useConversation";

const tools: PageTool[] = [
  {
    name: "time_zone",
    description: "The user's time zone.",
    run: () => Intl.DateTimeFormat().resolvedOptions().timeZone,
  },
];

type Login = Record<"url" | "token" | "agent" | "id", string>;

// In a real app your backend signs the token, and the page knows who is signed in.
function open({ url, token, agent, id }: Login) {
  const claims = token.split(".")[1]!.replaceAll("-", "+").replaceAll("_", "/");
  const bytes = Uint8Array.from(atob(claims), (character) => character.charCodeAt(0));
  const { sub, roles = [] } = JSON.parse(new TextDecoder().decode(bytes));
  const conversation = new Conversation({ url, id, token: () => token });
  return { conversation, agent, viewer: { subject: sub, roles } };
}

function App() {
  const [chat, setChat] = useState(() => sessionStorage.login && open(JSON.parse(sessionStorage.login)));
  if (chat) return <Chat key={chat.conversation.id} {...chat} tools={tools} />;

  function signIn(form: FormData) {
    const login = Object.fromEntries(form) as Login;
    setChat(open(login));
    sessionStorage.login = JSON.stringify(login);
  }
  return (
    <main>
      <form className="login" action={signIn}>
        <label>Server <input name="url" type="url" required placeholder="TURNLOG_URL" /></label>
        <label>Token <input name="token" type="password" required pattern="[\w\-]+\.[\w\-]+\.[\w\-]+" /></label>
        <label>Agent <input name="agent" required defaultValue="billing" /></label>
        <label>Conversation <input name="id" required defaultValue={`chat-${Date.now()}`} /></label>
        <button>Open</button>
      </form>
    </main>
  );
}

createRoot(document.getElementById("root")!).render(<StrictMode><App /></StrictMode>);
