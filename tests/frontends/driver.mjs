// Plays pages with the stock clients. Reads a command per line, and answers with what the page has.
import { createInterface } from "node:readline";
import * as ai6 from "ai6";
import * as ai7 from "ai7";
import { AgUiPage } from "./ag-ui-page.mjs";
import { AiSdkPage } from "./ai-sdk-page.mjs";

const pages = new Map();
let warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

async function obey({ number, page: name, verb, args }) {
  const sdk = { ai6, ai7 }[args.client];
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
