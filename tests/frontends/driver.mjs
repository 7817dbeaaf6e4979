// Plays pages with one stock client. Reads a command per line, and answers with what the page has.
import { createInterface } from "node:readline";
import { AgUiPage } from "./ag-ui-page.mjs";
import { AiSdkPage } from "./ai-sdk-page.mjs";

const client = process.argv[2];
const sdk = client === "ag-ui" ? null : await import(client);
const pages = new Map();
let warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

async function obey({ number, page: name, verb, args }) {
  let failure = null;
  try {
    if (verb === "open") pages.set(name, sdk ? new AiSdkPage(sdk, args) : new AgUiPage(args));
    else if (verb !== "look") await pages.get(name)[verb](args);
  } catch (error) {
    failure = String(error);
  }
  const screen = { ...pages.get(name).screen(), warnings, failure };
  warnings = [];
  process.stdout.write(JSON.stringify({ number, screen }) + "\n");
}

for await (const line of createInterface({ input: process.stdin })) obey(JSON.parse(line));
process.exit();
