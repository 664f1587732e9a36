// The bridge: relays pi's events to the journal, and the keeper's inbox to pi. Which message goes when,
// and what wakes whom, is decided in Rust.
// The records are those of `record.rs`.

import { createHash, randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { dirname } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import * as host from "@earendil-works/pi-coding-agent";

interface Config {
  journal: string;
  inbox: string;
  pulse: string;
  repo: string;
  rules: string;
  /** The variables whose values must not reach the journal. */
  secrets: string[];
  mask: string;
}

interface Inbox {
  offer: { id: number; when: "idle" | "note" | "step" | "interrupt" } | null;
  text: string;
  /** The tool calls that may run. */
  cleared: string[];
}

/** Outlives `/reload` and `/new`, which load this file again. */
interface Memory {
  /** Records that are not in the journal yet. */
  backlog: string[];
  /** The last message that needs no more handing over. */
  done?: number;
}

type Content = string | readonly { type: string; text?: string }[];

const TEXT_LIMIT = 4 << 20;
const CUSTOM_TYPE = "pi-loop";

/** A fault here must never stop pi. */
function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** In one write, so that the records of several processes never mix. */
function write(path: string, flag: number, text: string): void {
  const file = fs.openSync(path, fs.constants.O_WRONLY | flag, 0o600);
  try {
    if (fs.writeSync(file, text) < Buffer.byteLength(text)) throw new Error("the disk is full");
  } finally {
    fs.closeSync(file);
  }
}

function textOf(content: Content): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
}

export default function bridge(pi: ExtensionAPI): void {
  const config: Config = JSON.parse(fs.readFileSync(process.env.PI_LOOP_BRIDGE ?? "", "utf8"));
  const shared = globalThis as { piLoop?: Memory };
  shared.piLoop ??= { backlog: [] };
  const memory = shared.piLoop;
  const secrets = config.secrets
    .flatMap((name) => process.env[name] ?? [])
    .sort((a, b) => b.length - a.length);
  const calls = new Map<string, string>();
  /** The message that pi has been given and the conversation does not hold yet. */
  let handed: { id: number; text: string; at: number; steers?: boolean; refused?: boolean } | undefined;
  let turn: string | undefined;
  let interrupted: string | undefined;
  let typed: string | undefined;
  let wasAborted = false;
  /** Set while an aborted turn's end is held back. */
  let settling: NodeJS.Timeout | undefined;
  let lastPulse = 0;
  let stop = (): void => {};

  function clean(text: string, limit = TEXT_LIMIT): string {
    const masked = secrets.reduce((rest, secret) => rest.replaceAll(secret, config.mask), text);
    return masked.slice(0, limit).toWellFormed();
  }

  function pulse(): void {
    const now = Number(process.hrtime.bigint() / 1_000_000n);
    if (now - lastPulse < 50) return;
    lastPulse = now;
    // In place and never shorter, so that a reader finds a number.
    attempt(() => write(config.pulse, fs.constants.O_CREAT, `${now}`.padStart(20)));
  }

  function queue(type: string, fields: object = {}): void {
    memory.backlog.push(`\n${JSON.stringify({ time: new Date().toISOString(), type, ...fields })}\n`);
  }

  /** What cannot be written now, on a full disk, is written at a later tick. */
  function flush(): void {
    attempt(() => {
      for (let line = memory.backlog[0]; line !== undefined; line = memory.backlog[0]) {
        write(config.journal, fs.constants.O_APPEND, line);
        memory.backlog.shift();
      }
    });
  }

  function record(type: string, fields: object = {}): void {
    pulse();
    queue(type, fields);
    flush();
  }

  function readInbox(): Inbox | undefined {
    return attempt((): Inbox => JSON.parse(fs.readFileSync(config.inbox, "utf8")));
  }

  /** Gives up if the turn is aborted, or the state directory is gone. */
  async function awaitKeeper(ctx: ExtensionContext, isReady: (inbox: Inbox) => boolean): Promise<void> {
    for (let pause = 1; turn !== undefined && !ctx.signal?.aborted; pause *= 1.1) {
      const inbox = readInbox();
      if (inbox ? isReady(inbox) : !fs.existsSync(config.inbox)) return;
      await new Promise((resume) => setTimeout(resume, Math.min(pause, 100)));
    }
  }

  function hasKey(ctx: ExtensionContext): boolean {
    return ctx.model !== undefined && ctx.modelRegistry.hasConfiguredAuth(ctx.model);
  }

  /** pi drops a message without a word if it has no key, or if another extension takes the input. */
  function chase(ctx: ExtensionContext, message: NonNullable<typeof handed>): void {
    const keyless = !hasKey(ctx);
    if (message.refused) {
      if (!keyless) handed = undefined;
    } else if (!ctx.isIdle()) {
      message.at = performance.now();
    } else if (performance.now() - message.at > (keyless ? 1_500 : 10_000)) {
      const reason = keyless ? "pi has no API key for its model" : "pi did not take the message";
      record("rejected", { message: message.id, keyless, reason });
      message.refused = true;
      if (!keyless) [memory.done, handed] = [message.id, undefined];
    }
  }

  function look(ctx: ExtensionContext, betweenRequests = false): void {
    flush();
    if (handed) chase(ctx, handed);
    const { offer, text } = readInbox() ?? { offer: null, text: "" };
    if (handed || !offer || offer.id === memory.done) return;
    const idle = ctx.isIdle() && turn === undefined;
    // Unlike a user message, one of these is queued at once, and an abort does not move it into the editor.
    const custom = { customType: CUSTOM_TYPE, content: text, display: true };
    if (offer.when === "idle" && idle) {
      handed = { id: offer.id, text, at: performance.now() };
      pi.sendUserMessage(text, { deliverAs: "steer" });
    } else if (offer.when === "step" && betweenRequests) {
      handed = { id: offer.id, text, at: performance.now(), steers: true };
      pi.sendMessage(custom, { deliverAs: "steer" });
    } else if (offer.when === "note" && idle) {
      memory.done = offer.id;
      pi.sendMessage(custom);
      record("delivered", { message: offer.id });
    } else if (offer.when === "interrupt" && turn !== undefined && turn !== interrupted) {
      interrupted = turn;
      ctx.abort();
    }
  }

  function deliver(isOurs: boolean): void {
    const message = isOurs ? handed?.id : undefined;
    if (isOurs) [memory.done, handed] = [message, undefined];
    // Written only after pi has saved the message, which it does next: a crash between would lose it.
    queue("delivered", { message });
    setImmediate(flush);
  }

  function settle(aborted: boolean): void {
    clearTimeout(settling);
    settling = undefined;
    if (turn === undefined) return;
    turn = undefined;
    handed = undefined;
    record("settled", { aborted });
  }

  // A stray Enter in pi's own dialog would trust the repository for good.
  pi.on("project_trust", () => {
    const agentDir = host.getAgentDir();
    const saved = attempt(() => new host.ProjectTrustStore(agentDir).get(config.repo));
    const settings = attempt(() =>
      host.SettingsManager.create(config.repo, agentDir, { projectTrusted: false }),
    );
    const usual = settings?.getDefaultProjectTrust() ?? "ask";
    if (typeof saved !== "boolean" && usual === "ask") record("untrusted");
    return { trusted: (saved ?? usual === "always") ? "yes" : "no" };
  });

  pi.on("session_start", (_event, ctx) => {
    const tick = (): void => attempt(() => look(ctx));
    // Events are a hint; the timer is for when there are none, and for the end of a compaction.
    const watcher = attempt(() => fs.watch(dirname(config.inbox), tick).on("error", () => {}));
    const timer = setInterval(tick, watcher ? 500 : 50);
    stop = () => {
      watcher?.close();
      clearInterval(timer);
    };
    record("ready", { version: host.VERSION, conversation: ctx.sessionManager.getSessionFile() });
  });

  pi.on("session_shutdown", (event) => {
    stop();
    if (event.reason === "quit") turn = undefined;
    settle(true);
  });

  pi.on("input", (event) => {
    if (settling) settle(true);
    if (event.source === "extension") return;
    typed = event.text;
    record("typed", { text: clean(event.text) });
  });

  // In the system prompt, the rules survive a compaction.
  pi.on("before_agent_start", (event) => ({ systemPrompt: `${event.systemPrompt}\n\n${config.rules}` }));

  // Retries start the agent again within one turn.
  pi.on("agent_start", () => {
    if (settling) settle(true);
    if (turn !== undefined) return;
    turn = randomUUID();
    record("began", { turn, message: handed?.id });
  });

  pi.on("turn_start", pulse);
  pi.on("message_update", pulse);
  pi.on("tool_execution_update", pulse);

  pi.on("message_end", ({ message }) => {
    if (message.role === "user") {
      const text = textOf(message.content);
      // Another extension may have rewritten ours.
      deliver(handed !== undefined && !handed.steers && (text === handed.text || text !== typed));
    } else if (message.role === "custom" && message.customType === CUSTOM_TYPE && handed?.steers) {
      deliver(true);
    } else if (message.role === "assistant") {
      wasAborted = message.stopReason === "aborted";
      record("replied", {
        text: clean(textOf(message.content)),
        error: message.stopReason === "error" ? clean(message.errorMessage ?? "unknown error") : null,
        usage: { tokens: message.usage.totalTokens || null, cost: message.usage.cost.total || null },
      });
    }
  });

  pi.on("tool_execution_start", ({ toolCallId, toolName, args }) => {
    const subject: unknown = args?.command ?? args?.path;
    const call = JSON.stringify([toolName, args]);
    calls.set(toolCallId, call);
    const text = clean(typeof subject === "string" ? `${toolName}: ${subject}` : call, 1000);
    record("tool", { call: toolCallId, text });
  });

  // No tool runs before the tree that it starts from is on record.
  pi.on("tool_call", ({ toolCallId }, ctx) =>
    awaitKeeper(ctx, (inbox) => inbox.cleared.includes(toolCallId)),
  );

  pi.on("tool_execution_end", ({ toolCallId, result }) => {
    const digest = createHash("sha256").update(`${calls.get(toolCallId)}${JSON.stringify(result?.content)}`);
    calls.delete(toolCallId);
    record("tool_done", { call: toolCallId, digest: digest.digest("base64").slice(0, 16) });
  });

  pi.on("turn_end", async (event, ctx) => {
    const hasFailed =
      event.message.role === "assistant" && ["error", "aborted"].includes(event.message.stopReason);
    if (hasFailed) return;
    // A quick model can answer one message before the keeper has offered the next.
    await awaitKeeper(ctx, ({ offer }) => offer === null || offer.id !== memory.done);
    if (!ctx.signal?.aborted) attempt(() => look(ctx, true));
  });

  pi.on("agent_settled", (event) => {
    // pi 1.0 does not say whether it was aborted.
    const aborted = event.aborted ?? wasAborted;
    // pi also aborts its turn when it quits, and says so only after. That must not pass for a pause.
    if (aborted && turn !== interrupted) settling = setTimeout(settle, 250, true);
    else settle(aborted);
  });

  pi.on("session_before_compact", () => record("compacting", { done: false }));
  pi.on("session_compact", () => record("compacting", { done: true }));
  pi.on("session_compact_failed", () => record("compacting", { done: true }));
  pi.on("ui_prompt_start", (event) => record("dialog", { title: clean(event.title ?? event.kind, 1000) }));
  pi.on("ui_prompt_end", () => record("dialog_closed"));
}
