// The bridge is an extension that runs inside pi. It relays pi's events to the keeper, and the keeper's inbox
// to pi. Which message goes when, what is masked and what wakes whom is all decided in Rust: see `bridge.rs`.

import { createHash, randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { dirname, resolve } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import * as host from "@earendil-works/pi-coding-agent";
import {
  faultOfModel,
  faultOfTerms,
  findModel,
  listenToResponses,
  type ModelFault,
  nameOf,
  type ProviderListener,
  patienceOf,
  settingsOf,
} from "./model.ts";
import { keepRulesInPrompt } from "./prompt.ts";

interface Config {
  /** The FIFO that the keeper reads. */
  events: string;
  inbox: string;
  repo: string;
  rules: string;
  /** The folder that must come first on the `PATH` of every command. */
  guard: string;
  /** Whether the budget limits tokens or cost, and whether it limits cost. */
  limits_usage: boolean;
  limits_cost: boolean;
  stronger_model: string | null;
}

interface Inbox {
  offer: {
    id: number;
    when: "idle" | "note" | "step" | "interrupt" | "halt";
    text: string;
    is_for_stronger_model: boolean;
  } | null;
  /** Under a limit on usage, how many of our events that tell of usage the offer takes into account. */
  counted: number;
  /** The tool calls that may run, and those that have run and whose changes are not on record yet. */
  cleared: string[];
}

/** These have the shape of the records in `record.rs`. */
type BridgeEvent =
  | { type: "heartbeat" | "untrusted" | "dialog_closed" }
  | { type: "ready"; version: string; conversation: string | undefined; patience: number | undefined }
  | { type: "model"; name: string }
  | ModelFault
  | { type: "used"; usage: Usage }
  | { type: "began"; message: number | undefined }
  | { type: "delivered"; message: number | undefined }
  | { type: "rejected"; message: number; keyless: boolean; reason: string }
  | { type: "typed"; text: string }
  | { type: "tool"; call: string; text: string; writes: Writes }
  | { type: "tool_done"; call: string; digest: string }
  | { type: "replied"; text: string; error: string | null; usage: Usage; cut_off: boolean }
  | { type: "compacting"; done: boolean }
  | { type: "dialog"; title: string }
  | { type: "settled"; aborted: boolean };

type Writes = "nothing" | "anything" | { files: string[] };

interface Usage {
  tokens: number | null;
  cost: number | null;
}

/** This outlives `/reload` and `/new`, which load this file again. */
interface Memory {
  /** The open FIFO. */
  events: number;
  /** The events that are not sent yet. */
  unsent: BridgeEvent[];
  /** The last message that needs no more handing over. */
  finishedMessage?: number;
  /** Whether pi has the model that it is meant to have. No message goes to any other. */
  model: "unchecked" | "right" | "wrong";
  /** How many events have told of usage. */
  counted: number;
  /** The model to go back to, while pi is on the stronger one. */
  usualModel?: ExtensionContext["model"];
  /** Who is told of data from the provider. */
  provider?: ProviderListener;
}

/** A message that pi has been given, and that the conversation does not hold yet. */
interface HandedMessage {
  id: number;
  text: string;
  kind: "starts turn" | "steers";
  /** When pi was last seen to have a reason for not taking it. */
  lastExcuse: number;
  lacksKey?: boolean;
}

type Content = string | readonly { type: string; text?: string }[];

const CUSTOM_TYPE = "pi-loop";
const READING_TOOLS = ["read", "grep", "find", "ls"];
const ONE_FILE_TOOLS = ["edit", "write"];
const HEARTBEAT_INTERVAL_MS = 100;
/** How long an idle pi may leave a message untaken, with and without an API key. */
const PATIENCE_MS = 10_000;
const PATIENCE_WITHOUT_KEY_MS = 1_500;
/** How soon after aborting its turn a pi that is quitting says so. */
const QUIT_NOTICE_MS = 250;

/** A fault in the bridge must never stop pi. */
function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** Opening a FIFO for writing waits for a reader. While we are a reader ourselves, it cannot hang. */
function openFifo(path: string): number {
  const reader = fs.openSync(path, fs.constants.O_RDWR);
  const writer = fs.openSync(path, fs.constants.O_WRONLY);
  fs.closeSync(reader);
  return writer;
}

/** Half of a surrogate pair is valid in JavaScript, but not in the keeper's JSON. */
function toLine(event: BridgeEvent): string {
  const wellFormed = (_key: string, value: unknown): unknown =>
    typeof value === "string" ? value.toWellFormed() : value;
  return `${JSON.stringify(event, wellFormed)}\n`;
}

function textOf(content: Content): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
}

/** What a tool call may change. */
function writesOf(tool: string, path: unknown, cwd: string): Writes {
  if (READING_TOOLS.includes(tool)) return "nothing";
  // Versions of pi differ in what they make of a leading `@` or `~`, a URL or an unusual space.
  const isPlainPath = typeof path === "string" && !/^[@~]|^file:|[^\S ]/.test(path);
  return ONE_FILE_TOOLS.includes(tool) && isPlainPath ? { files: [resolve(cwd, path)] } : "anything";
}

function usageOf(usage: { totalTokens: number; cost: { total: number } }): Usage {
  return { tokens: usage.totalTokens || null, cost: usage.cost.total || null };
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

function hasKey(ctx: ExtensionContext): boolean {
  return ctx.model !== undefined && ctx.modelRegistry.hasConfiguredAuth(ctx.model);
}

export default function bridge(pi: ExtensionAPI): void {
  const config: Config = JSON.parse(fs.readFileSync(process.env.PI_LOOP_BRIDGE ?? "", "utf8"));
  const shared = globalThis as { piLoop?: Memory };
  const memory = shared.piLoop ?? {
    events: openFifo(config.events),
    unsent: [],
    model: "unchecked",
    counted: 0,
  };
  if (!shared.piLoop) {
    listenToResponses(() => memory.provider);
    // At Ctrl-Z, pi lets go of the terminal until it is continued. Its pane has no shell that could do that.
    process.on("SIGTSTP", () => process.kill(process.pid, "SIGCONT"));
  }
  shared.piLoop = memory;

  /** The name and arguments of each running tool call, by its id. */
  const calls = new Map<string, string>();
  let handed: HandedMessage | undefined;
  let turn: string | undefined;
  let turnThatWeAborted: string | undefined;
  let lastTyped: string | undefined;
  let lastReplyWasAborted = false;
  /** This is set while the end of an aborted turn is held back. */
  let heldTurnEnd: NodeJS.Timeout | undefined;
  let lastHeartbeat = 0;
  let hasCommandPrefix = false;
  /** How many of the conversation's entries have had their usage counted. */
  let countedEntries = 0;
  let isCompacting = false;
  /** The compaction that we interrupted would begin again before the message that it was interrupted for. */
  let skipsNextCompaction = false;
  const loadedAt = performance.now();
  let stopWatchingInbox = (): void => {};

  function flush(): void {
    const lines = memory.unsent.splice(0).map(toLine).join("");
    if (lines !== "") attempt(() => fs.writeFileSync(memory.events, lines));
  }

  function send(event: BridgeEvent): void {
    if (event.type === "replied" || event.type === "used") memory.counted += 1;
    memory.unsent.push(event);
    flush();
  }

  function sendHeartbeat(): void {
    if (performance.now() - lastHeartbeat < HEARTBEAT_INTERVAL_MS) return;
    lastHeartbeat = performance.now();
    send({ type: "heartbeat" });
  }

  function readInbox(): Inbox | undefined {
    return attempt((): Inbox => JSON.parse(fs.readFileSync(config.inbox, "utf8")));
  }

  /** Gives up if the turn is aborted, or if the session's files are gone. */
  async function awaitKeeper(ctx: ExtensionContext, isReady: (inbox: Inbox) => boolean): Promise<void> {
    for (let pause = 1; turn !== undefined && !ctx.signal?.aborted; pause *= 1.1) {
      const inbox = readInbox();
      if (inbox ? isReady(inbox) : !fs.existsSync(config.inbox)) return;
      await new Promise((resume) => setTimeout(resume, Math.min(pause, 100)));
    }
  }

  function finishHandingOver(): void {
    memory.finishedMessage = handed?.id;
    handed = undefined;
  }

  /** pi drops a message without a word if it has no key, or if another extension takes the input. */
  function checkForDroppedMessage(ctx: ExtensionContext, message: HandedMessage): void {
    const keyless = !hasKey(ctx);
    if (message.lacksKey) {
      // Once someone has logged in, the message is handed over again.
      if (!keyless) handed = undefined;
      return;
    }
    if (!ctx.isIdle()) {
      message.lastExcuse = performance.now();
      return;
    }
    if (performance.now() - message.lastExcuse < (keyless ? PATIENCE_WITHOUT_KEY_MS : PATIENCE_MS)) return;
    const reason = keyless ? "pi has no API key for its model" : "pi did not take the message";
    send({ type: "rejected", message: message.id, keyless, reason });
    if (keyless) message.lacksKey = true;
    else finishHandingOver();
  }

  /** Another extension may still be about to register the model's provider, so a fault must last a moment. */
  function checkModel(ctx: ExtensionContext): void {
    const fault = faultOfModel(ctx) ?? faultOfTerms(ctx, config.stronger_model, config.limits_cost);
    if (fault === undefined) {
      memory.model = "right";
    } else if (performance.now() - loadedAt > PATIENCE_WITHOUT_KEY_MS) {
      memory.model = "wrong";
      void fault().then(send);
    }
  }

  function followModel(model: ExtensionContext["model"]): void {
    memory.provider = { origin: attempt(() => new URL(model?.baseUrl ?? "").origin), onData: sendHeartbeat };
    if (model && !memory.usualModel) send({ type: "model", name: nameOf(model) });
  }

  /** Puts pi on the stronger model, or back on the usual one. This changes none of the user's settings. */
  async function useModel(ctx: ExtensionContext, isStronger: boolean): Promise<void> {
    if (isStronger === (memory.usualModel !== undefined)) return;
    const model = isStronger ? findModel(ctx, config.stronger_model ?? "") : memory.usualModel;
    memory.usualModel ??= ctx.model;
    if (!model || !(await pi.setModel(model))) throw new Error("pi cannot change its model");
    if (!isStronger) memory.usualModel = undefined;
  }

  function reject(error: unknown): void {
    if (handed) send({ type: "rejected", message: handed.id, keyless: false, reason: String(error) });
    finishHandingOver();
  }

  /** Whether the budget forbids another model request. */
  async function mustHalt(ctx: ExtensionContext): Promise<boolean> {
    if (!config.limits_usage) return false;
    await awaitKeeper(ctx, ({ counted }) => counted >= memory.counted);
    return readInbox()?.offer?.when === "halt";
  }

  /** A reply's usage comes with the reply. This is all the rest: tools, compactions and whatever extensions add. */
  function sendOtherUsage(ctx: ExtensionContext): void {
    const entries = ctx.sessionManager.getEntries();
    for (const entry of entries.slice(countedEntries)) {
      const spender = entry.type === "message" ? entry.message : entry;
      const isReply = "role" in spender && spender.role === "assistant";
      if (!isReply && "usage" in spender && spender.usage)
        send({ type: "used", usage: usageOf(spender.usage) });
    }
    countedEntries = entries.length;
  }

  function endCompaction(ctx: ExtensionContext): void {
    isCompacting = false;
    attempt(() => sendOtherUsage(ctx));
    send({ type: "compacting", done: true });
  }

  /** Does what the inbox offers, if this is the moment for it. */
  function takeOffer(ctx: ExtensionContext, moment: "any" | "between requests"): void {
    if (handed) checkForDroppedMessage(ctx, handed);
    if (memory.model === "unchecked") checkModel(ctx);
    const offer = memory.model === "right" ? readInbox()?.offer : undefined;
    if (offer?.when === "interrupt" && isCompacting && !skipsNextCompaction) {
      skipsNextCompaction = true;
      turnThatWeAborted = turn;
      ctx.abort();
    }
    if (handed || !offer || offer.id === memory.finishedMessage) return;
    const { id, when, text } = offer;
    const isIdle = ctx.isIdle() && turn === undefined;
    // Unlike a user message, one of these is queued at once, and an abort does not move it into the editor.
    const custom = { customType: CUSTOM_TYPE, content: text, display: true };
    if (when === "idle" && isIdle) {
      handed = { id, text, kind: "starts turn", lastExcuse: performance.now() };
      useModel(ctx, offer.is_for_stronger_model)
        .then(() => pi.sendUserMessage(text, { deliverAs: "steer" }))
        .catch(reject);
    } else if (when === "step" && moment === "between requests") {
      handed = { id, text, kind: "steers", lastExcuse: performance.now() };
      pi.sendMessage(custom, { deliverAs: "steer" });
    } else if (when === "note" && isIdle) {
      memory.finishedMessage = id;
      pi.sendMessage(custom);
      send({ type: "delivered", message: id });
    } else if (when === "interrupt" && turn !== undefined && turn !== turnThatWeAborted) {
      turnThatWeAborted = turn;
      ctx.abort();
    }
  }

  /** `message` is undefined for one that a person typed. */
  function confirmDelivery(message: number | undefined): void {
    if (message !== undefined) finishHandingOver();
    // pi saves the message next. If we told of it before that, a crash in between would lose it.
    memory.unsent.push({ type: "delivered", message });
    setImmediate(flush);
  }

  function endTurn(aborted: boolean): void {
    clearTimeout(heldTurnEnd);
    heldTurnEnd = undefined;
    if (turn === undefined) return;
    turn = undefined;
    handed = undefined;
    send({ type: "settled", aborted });
  }

  // We answer in place of pi's own dialog, in which a stray Enter would trust the repository for good.
  pi.on("project_trust", () => {
    const agentDir = host.getAgentDir();
    const saved = attempt(() => new host.ProjectTrustStore(agentDir).get(config.repo));
    const settings = attempt(() =>
      host.SettingsManager.create(config.repo, agentDir, { projectTrusted: false }),
    );
    const usual = settings?.getDefaultProjectTrust() ?? "ask";
    if (typeof saved !== "boolean" && usual === "ask") send({ type: "untrusted" });
    return { trusted: (saved ?? usual === "always") ? "yes" : "no" };
  });

  pi.on("session_start", (_event, ctx) => {
    const settings = attempt(() => settingsOf(ctx));
    hasCommandPrefix = Boolean(settings?.getShellCommandPrefix());
    countedEntries = ctx.sessionManager.getEntries().length;
    const look = (): void => attempt(() => takeOffer(ctx, "any"));
    // File events are only a hint. The timer is for when there are none, and for the end of a compaction.
    const watcher = attempt(() => fs.watch(dirname(config.inbox), look).on("error", () => {}));
    const timer = setInterval(look, watcher ? 500 : 50);
    stopWatchingInbox = () => {
      watcher?.close();
      clearInterval(timer);
    };
    attempt(() => followModel(ctx.model));
    const patience = attempt(() => patienceOf(ctx));
    send({
      type: "ready",
      version: host.VERSION,
      conversation: ctx.sessionManager.getSessionFile(),
      patience,
    });
  });

  pi.on("model_select", ({ model }) => followModel(model));

  pi.on("session_shutdown", (event) => {
    stopWatchingInbox();
    // A turn that ends because pi quits is a death, and no pause.
    if (event.reason === "quit") turn = undefined;
    endTurn(true);
  });

  pi.on("input", async (event, ctx) => {
    if (heldTurnEnd) endTurn(true);
    if (event.source === "extension") return;
    lastTyped = event.text;
    send({ type: "typed", text: event.text });
    if (turn === undefined) await useModel(ctx, false);
  });

  keepRulesInPrompt(pi, config.rules);

  pi.on("agent_start", () => {
    if (heldTurnEnd) endTurn(true);
    // A retry starts the agent again within one turn.
    if (turn !== undefined) return;
    turn = randomUUID();
    skipsNextCompaction = false;
    send({ type: "began", message: handed?.id });
  });

  pi.on("turn_start", async (_event, ctx) => {
    sendHeartbeat();
    if (!(await mustHalt(ctx))) return;
    turnThatWeAborted = turn;
    ctx.abort();
  });
  pi.on("message_update", sendHeartbeat);
  pi.on("tool_execution_update", sendHeartbeat);

  pi.on("message_end", ({ message }) => {
    if (message.role === "user") {
      const text = textOf(message.content);
      // Another extension may have rewritten our text, so whatever a person did not type is ours.
      const isOurs = handed?.kind === "starts turn" && (text === handed.text || text !== lastTyped);
      confirmDelivery(isOurs ? handed?.id : undefined);
    } else if (message.role === "custom" && message.customType === CUSTOM_TYPE && handed?.kind === "steers") {
      confirmDelivery(handed.id);
    } else if (message.role === "assistant") {
      lastReplyWasAborted = message.stopReason === "aborted";
      send({
        type: "replied",
        text: textOf(message.content),
        error: message.stopReason === "error" ? (message.errorMessage ?? "unknown error") : null,
        usage: usageOf(message.usage),
        cut_off: message.stopReason === "length",
      });
    }
  });

  pi.on("tool_execution_start", ({ toolCallId, toolName, args }, ctx) => {
    const subject: unknown = args?.command ?? args?.path;
    const call = JSON.stringify([toolName, args]);
    calls.set(toolCallId, call);
    const text = typeof subject === "string" ? `${toolName}: ${subject}` : call;
    send({ type: "tool", call: toolCallId, text, writes: writesOf(toolName, args?.path, ctx.cwd) });
  });

  // No tool writes before the tree that it starts from is on record.
  pi.on("tool_call", async (event, ctx) => {
    const { toolCallId, toolName } = event;
    // The user's prefix runs before the command, and may have put another folder first.
    if (host.isToolCallEventType("bash", event) && hasCommandPrefix) {
      event.input.command = `export PATH=${quoted(config.guard)}:"$PATH"; ${event.input.command}`;
    }
    if (!READING_TOOLS.includes(toolName))
      await awaitKeeper(ctx, ({ cleared }) => cleared.includes(toolCallId));
  });

  pi.on("tool_execution_end", ({ toolCallId, result }) => {
    const hash = createHash("sha256").update(`${calls.get(toolCallId)}${JSON.stringify(result?.content)}`);
    calls.delete(toolCallId);
    send({ type: "tool_done", call: toolCallId, digest: hash.digest("base64").slice(0, 16) });
  });

  pi.on("turn_end", async ({ message }, ctx) => {
    const hasFailed = message.role === "assistant" && ["error", "aborted"].includes(message.stopReason);
    attempt(() => sendOtherUsage(ctx));
    if (hasFailed) return;
    // The calls' changes go on record before the model thinks, so that nobody else's are taken for them.
    await awaitKeeper(ctx, ({ cleared }) => cleared.every((id) => calls.has(id)));
    // A quick model can answer one message before the keeper has offered the next.
    await awaitKeeper(ctx, ({ offer }) => offer === null || offer.id !== memory.finishedMessage);
    if (!ctx.signal?.aborted) attempt(() => takeOffer(ctx, "between requests"));
  });

  pi.on("agent_settled", (event, ctx) => {
    attempt(() => sendOtherUsage(ctx));
    // pi 1.0 does not say whether it was aborted.
    const aborted = event.aborted ?? lastReplyWasAborted;
    // pi also aborts its turn when it quits, and says that it quits only afterwards.
    if (aborted && turn !== turnThatWeAborted) heldTurnEnd = setTimeout(endTurn, QUIT_NOTICE_MS, true);
    else endTurn(aborted);
  });

  pi.on("session_before_compact", async ({ reason }, ctx) => {
    if ((skipsNextCompaction && reason === "threshold") || (await mustHalt(ctx))) return { cancel: true };
    skipsNextCompaction = false;
    isCompacting = true;
    send({ type: "compacting", done: false });
    return undefined;
  });
  pi.on("session_compact", (_event, ctx) => endCompaction(ctx));
  pi.on("session_compact_failed", (_event, ctx) => endCompaction(ctx));
  pi.on("session_tree", (_event, ctx) => attempt(() => sendOtherUsage(ctx)));
  pi.on("ui_prompt_start", (event) => send({ type: "dialog", title: event.title ?? event.kind }));
  pi.on("ui_prompt_end", () => send({ type: "dialog_closed" }));
}
