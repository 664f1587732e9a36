// The bridge's questions about pi's model: whether it is the right one, and whether its provider sends anything.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import * as host from "@earendil-works/pi-coding-agent";

interface ModelName {
  provider: string;
  id: string;
}

export type ModelFault =
  | { type: "no_key"; model: string | undefined; variables: string[] }
  | { type: "no_price"; model: string }
  | { type: "unusable"; reason: string };

export interface ProviderListener {
  origin: string | undefined;
  onData: () => void;
}

export function nameOf(model: ModelName): string {
  return `${model.provider}/${model.id}`;
}

export function settingsOf(ctx: ExtensionContext): host.SettingsManager {
  return host.SettingsManager.create(ctx.cwd, host.getAgentDir(), { projectTrusted: ctx.isProjectTrusted() });
}

/** For how many seconds pi waits on a silent provider. */
export function patienceOf(ctx: ExtensionContext): number {
  const settings = settingsOf(ctx);
  return Math.ceil(
    Math.max(settings.getHttpIdleTimeoutMs(), settings.getProviderRetrySettings().timeoutMs ?? 0) / 1000,
  );
}

/** The value of one of pi's options. */
function argument(option: string): string | undefined {
  const words = process.argv.flatMap((word) => (word.startsWith("--") ? word.split("=", 2) : [word]));
  return words.includes(option) ? words[words.indexOf(option) + 1] : undefined;
}

/** Much as in pi, a pattern is a glob or else a part of a name, and may end in a thinking level. */
function fits(model: ModelName, pattern: string): boolean {
  const glob = pattern.trim().replace(/:\w+$/, "");
  const source = glob.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*");
  const matcher = new RegExp(glob.includes("*") ? `^${source}$` : source, "i");
  return matcher.test(nameOf(model)) || matcher.test(model.id);
}

/** The user may name models only in part, as in `mine/*`. pi's choice stands, unless none of those has a key. */
function choiceAmong(ctx: ExtensionContext, patterns: string[]): ModelName | undefined {
  const named = ctx.modelRegistry
    .getAll()
    .filter((model) => patterns.some((pattern) => fits(model, pattern)));
  const hasKey = named.some((model) => ctx.modelRegistry.hasConfiguredAuth(model));
  return hasKey ? ctx.model : (named[0] ?? ctx.model);
}

/** The model of the command line, else of the conversation that is resumed, else of the settings. */
function intendedModel(ctx: ExtensionContext): ModelName | undefined {
  if ((argument("--model") ?? argument("--provider")) !== undefined) return ctx.model;
  const listed = argument("--models");
  if (listed !== undefined) return choiceAmong(ctx, listed.split(","));
  const branch = ctx.sessionManager.getBranch();
  // pi notes its own choice in a conversation as it starts, so only what came before the last message counts.
  const past = branch.slice(0, branch.findLastIndex((entry) => entry.type === "message") + 1);
  const chosen = past.findLast((entry) => entry.type === "model_change");
  if (chosen) return { provider: chosen.provider, id: chosen.modelId };
  const settings = settingsOf(ctx);
  const provider = settings.getDefaultProvider();
  const id = settings.getDefaultModel();
  if (provider && id) return { provider, id };
  const partly = provider || id ? [`${provider ?? "*"}/${id ?? "*"}`] : [];
  return choiceAmong(ctx, settings.getEnabledModels() ?? partly);
}

/** The variables in which a provider looks for its key. It is asked with an environment that has none. */
async function keyVariables(ctx: ExtensionContext, provider: string): Promise<string[]> {
  const names = new Set<string>();
  const empty = { env: async (name: string) => void names.add(name), fileExists: async () => false };
  try {
    const auth = ctx.modelRegistry.getProvider(provider)?.auth.apiKey;
    await (auth?.check ?? auth?.resolve)?.({ ctx: empty, signal: AbortSignal.timeout(1000) });
  } catch {
    // The names that it has asked for until then are still worth telling.
  }
  return [...names];
}

/**
 * Where the model that pi is meant to use has no key, pi silently takes any other that has one. This returns nothing
 * if all is well, and otherwise a function that describes the fault.
 */
export function faultOfModel(ctx: ExtensionContext): (() => Promise<ModelFault>) | undefined {
  const intended = intendedModel(ctx);
  if (intended === undefined || intended.provider === "unknown") {
    return async () => ({ type: "no_key", model: undefined, variables: [] });
  }
  const sibling = ctx.modelRegistry.getAll().find(({ provider }) => provider === intended.provider);
  const isInUse = ctx.model !== undefined && nameOf(ctx.model) === nameOf(intended);
  const known = isInUse ? ctx.model : sibling;
  if (known && !ctx.modelRegistry.hasConfiguredAuth(known)) {
    return async () => ({
      type: "no_key",
      model: nameOf(intended),
      variables: await keyVariables(ctx, known.provider),
    });
  }
  // A list of enabled models is the user's choice too, and comes before the default.
  if (isInUse || (ctx.scopedModels.length > 0 && ctx.modelRegistry.find(intended.provider, intended.id)))
    return undefined;
  const reason = `pi does not know its model ${nameOf(intended)}, and would use another; \`pi --list-models\` has the names`;
  return async () => ({ type: "unusable", reason });
}

/** `name` is `provider/id`, or the id of a model of the present provider or of one that has a key. */
export function findModel(ctx: ExtensionContext, name: string): ExtensionContext["model"] {
  const all = ctx.modelRegistry.getAll();
  const withId = all.filter(({ id }) => id === name);
  return (
    all.find((model) => nameOf(model) === name) ??
    withId.find(({ provider }) => provider === ctx.model?.provider) ??
    withId.find((model) => ctx.modelRegistry.hasConfiguredAuth(model))
  );
}

/** Like `faultOfModel`, for what would otherwise show only hours later: the stronger model, and the prices. */
export function faultOfTerms(
  ctx: ExtensionContext,
  strongerName: string | null,
  limitsCost: boolean,
): (() => Promise<ModelFault>) | undefined {
  const stronger = strongerName === null ? undefined : findModel(ctx, strongerName);
  if (strongerName !== null && !stronger) {
    const reason = `pi does not know the stronger model ${strongerName}; \`pi --list-models\` has the names`;
    return async () => ({ type: "unusable", reason });
  }
  if (stronger && !ctx.modelRegistry.hasConfiguredAuth(stronger)) {
    return async () => ({
      type: "no_key",
      model: nameOf(stronger),
      variables: await keyVariables(ctx, stronger.provider),
    });
  }
  // For a name that it does not know, pi makes up a model with another one's prices.
  const unpriced = [ctx.model, stronger].find((model) => {
    const cost = model && ctx.modelRegistry.find(model.provider, model.id)?.cost;
    return model && !cost?.input && !cost?.output;
  });
  return limitsCost && unpriced ? async () => ({ type: "no_price", model: nameOf(unpriced) }) : undefined;
}

/** pi has no event for a keep-alive, nor for the words of a compaction. So we look at the responses as they stream. */
export function listenToResponses(listener: () => ProviderListener | undefined): void {
  const original = globalThis.fetch;
  const listening = async (...request: Parameters<typeof fetch>): Promise<Response> => {
    const response = await original(...request);
    const isProviders = URL.canParse(response.url) && new URL(response.url).origin === listener()?.origin;
    if (!isProviders || !response.ok || !response.body) return response;
    const observer = new TransformStream<Uint8Array, Uint8Array>({
      transform(chunk, onward) {
        listener()?.onData();
        onward.enqueue(chunk);
      },
    });
    const observed = new Response(response.body.pipeThrough(observer), response);
    return Object.defineProperty(observed, "url", { value: response.url });
  };
  globalThis.fetch = Object.assign(listening, original);
}
