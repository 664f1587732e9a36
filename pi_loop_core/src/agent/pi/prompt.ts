// Getting our rules into the system prompt, where they survive a compaction, and leaving the rest of it as it is.

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

type Fields = Record<string, unknown>;

function isFields(value: unknown): value is Fields {
  return typeof value === "object" && value !== null;
}

/** Adds `rules` to the last text in `holder[key]`, which is a text or a list of parts. Says whether it could. */
function append(holder: unknown, key: string, rules: string): boolean {
  if (!isFields(holder)) return false;
  const prompt = holder[key];
  if (Array.isArray(prompt)) return append(prompt.at(-1), "text", rules);
  if (typeof prompt !== "string") return false;
  holder[key] = `${prompt}\n\n${rules}`;
  return true;
}

/** Each provider's API has the system prompt in one of these places. */
function appendToRequest(request: Fields, rules: string): boolean {
  const messages = request.messages ?? request.input;
  const first: unknown = Array.isArray(messages) ? messages[0] : undefined;
  const isSystem = isFields(first) && (first.role === "system" || first.role === "developer");
  return (
    append(request, "system", rules) ||
    append(request, "instructions", rules) ||
    append(request.config, "systemInstruction", rules) ||
    (isSystem && append(first, "content", rules))
  );
}

export function keepRulesInPrompt(pi: ExtensionAPI, rules: string): void {
  // Returning a whole prompt would freeze it, without the sections of MCP servers and of later extensions.
  pi.on("before_agent_start", ({ systemPromptOptions }) => {
    systemPromptOptions.sections.supervisor = rules;
  });

  // Another extension may have replaced the whole prompt, at any of several steps. This is the last of them.
  pi.on("before_provider_request", ({ payload }) => {
    const isLost = isFields(payload) && !JSON.stringify(payload).includes(JSON.stringify(rules).slice(1, -1));
    return isLost && appendToRequest(payload, rules) ? payload : undefined;
  });
}
