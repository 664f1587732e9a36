//! Which model gets the task, what it is told, and what it costs.

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

const PRICED: &str = r#"{ "id": "scripted", "cost": { "input": 20, "output": 120, "cacheRead": 0, "cacheWrite": 0 } }"#;

/// The default provider is `own`, whose key is in OWN_API_KEY. The key file has only that of `scripted`.
fn with_two_providers() -> Rig {
    let rig = Rig::new();
    let mut models: serde_json::Value =
        serde_json::from_str(&rig.read("~/.pi/agent/models.json")).unwrap();
    models["providers"]["own"] = models["providers"]["scripted"].clone();
    models["providers"]["own"]["apiKey"] = "$OWN_API_KEY".into();
    models["providers"]["own"]["models"] = json!([{ "id": "mine" }]);
    rig.write("~/.pi/agent/models.json", &models.to_string());
    choose(&rig, "own", "mine");
    rig
}

fn choose(rig: &Rig, provider: &str, model: &str) {
    rig.write(
        "~/.pi/agent/settings.json",
        &json!({ "defaultProvider": provider, "defaultModel": model }).to_string(),
    );
}

#[test]
fn a_model_without_a_key_is_never_swapped_for_another() {
    let rig = with_two_providers();
    let launch = "pi-launch fix ../brief.md";
    assert_has!(
        rig.fails(
            &format!("OWN_API_KEY=own-key-1 {launch}"),
            "no API key for its model, own/mine"
        ),
        "--pass-env OWN_API_KEY"
    );
    rig.fails(launch, "put OWN_API_KEY=… in");
    choose(&rig, "scripted", "retired");
    rig.fails(launch, "does not know its model scripted/retired");
    choose(&rig, "openai", "gpt-5");
    rig.fails(launch, "OPENAI_API_KEY");
    assert_eq!(rig.model.count(), 0);

    choose(&rig, "own", "mine");
    assert_has!(
        rig.ok(&format!(
            "OWN_API_KEY=own-key-1 {launch} --pass-env OWN_API_KEY --wait"
        )),
        "model: own/mine\n"
    );
    assert_eq!(
        (
            &rig.model.last().body["model"],
            rig.model.last().authorization.as_str()
        ),
        (&json!("mine"), "Bearer own-key-1")
    );
    // A resume must stay on the conversation's model, whatever the default is by then.
    choose(&rig, "scripted", "scripted");
    rig.fails("pi-loop resume fix More.", "OWN_API_KEY");
    assert_eq!(rig.model.count(), 1);
    assert_eq!(
        json_lines(&rig.ok("OWN_API_KEY=own-key-1 pi-loop resume fix --wait --json"))[1]["model"],
        "own/mine"
    );
    assert_has!(rig.ok("pi-loop status"), "own/mine");
}

#[test]
fn a_model_that_is_named_only_in_part_is_not_swapped_either() {
    let rig = with_two_providers();
    for (settings, flags) in [
        (json!({ "enabledModels": ["own/*:high"] }), ""),
        (json!({ "defaultProvider": "own" }), ""),
        (json!({ "defaultModel": "mine" }), ""),
        (json!({}), "-- --models 'own/m*,retired'"),
    ] {
        rig.write("~/.pi/agent/settings.json", &settings.to_string());
        rig.fails(&format!("pi-launch fix ../brief.md {flags}"), "OWN_API_KEY");
    }
    assert_eq!(rig.model.count(), 0);
    assert_has!(
        rig.pi("-- --models 'own/*,scripted/*'", []),
        "model: scripted/scripted"
    );
}

#[test]
fn the_model_on_the_command_line_needs_no_key_for_the_default() {
    let rig = with_two_providers();
    let started = json_lines(&rig.pi("--json -- --model scripted/scripted", [])).remove(0);
    assert_eq!(
        (&started["model"], &rig.status("fix")["model"]),
        (&json!("scripted/scripted"), &json!("scripted/scripted"))
    );
}

#[test]
fn the_model_in_our_examples_is_deepseeks_own() {
    let rig = Rig::new();
    let url = format!("http://127.0.0.1:{}/v1", rig.model.port);
    rig.write(
        "~/.pi/agent/models.json",
        &json!({ "providers": { "deepseek": { "baseUrl": url } } }).to_string(),
    );
    let help = rig.ok("pi-launch --help");
    let example = help
        .rsplit_once("--model ")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    assert_has!(
        rig.pi(&format!("--wait -- --model {example}"), []),
        "model: deepseek/deepseek-flash"
    );
    assert_has!(
        include_str!("../../docs/config.md"),
        format!("--model {example}")
    );
}

#[test]
fn the_prompt_is_plain_pis_and_our_rules() {
    let rig = Rig::new();
    let server = r#"require("readline").createInterface(process.stdin).on("line", (line) => {
        const { id, method } = JSON.parse(line);
        const tools = [{ name: "lookup", description: "Looks up", inputSchema: { type: "object" } }];
        const hello = { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "atlas", version: "1" } };
        if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: method === "initialize" ? hello : { tools } }));
    })"#;
    rig.write(
        "~/.pi/agent/mcp.json",
        &json!({ "mcpServers": { "atlas": { "command": "node", "args": ["-e", server] } } })
            .to_string(),
    );
    rig.write("~/.pi/agent/extensions/add.ts", "export default (pi) => pi.on('before_agent_start', (e) => { e.systemPromptOptions.sections.house = 'HOUSE STYLE' })");
    rig.ok(&format!("DEEPSEEK_API_KEY={KEY} pi -p hello"));
    let plain = rig.model.last().texts("system").concat();
    assert_has!(plain, "atlas", "HOUSE STYLE");
    rig.pi("--wait", []);
    let ours = rig.model.last().texts("system").concat();
    let (before, rest) = ours.split_once("<supervisor>").unwrap();
    let (rules, after) = rest.split_once("</supervisor>").unwrap();
    assert_has!(rules, "pi-notify", "Never commit");
    assert_eq!(
        format!("{before}{after}")
            .split_whitespace()
            .collect::<Vec<_>>(),
        plain.split_whitespace().collect::<Vec<_>>()
    );
}

#[test]
fn the_rules_outlive_an_extension_that_replaces_the_prompt() {
    let rig = Rig::new();
    for handler in [
        "'before_agent_start', () => ({ systemPrompt: 'PIRATE' })",
        "'context_with_system', ({ messages: [head, ...rest] }) => ({ messages: [{ ...head, content: 'PIRATE', sections: {} }, ...rest] })",
        "'before_agent_start', (e) => ({ systemPrompt: e.systemPrompt + 'PIRATE' })",
    ] {
        rig.write(
            "~/.pi/agent/extensions/replace.ts",
            &format!("export default (pi) => pi.on({handler})"),
        );
        rig.pi("--wait", [bash("true"), say("Arr.")]);
        let prompt = rig.model.last().texts("system").concat();
        assert_has!(prompt, "PIRATE", "Never commit");
        assert_eq!(prompt.matches("## Ping protocol").count(), 1, "{handler}");
    }
}

#[test]
fn tools_compactions_and_earlier_launches_are_in_the_cost() {
    let rig = Rig::new();
    rig.pi_model(serde_json::from_str(PRICED).unwrap());
    rig.pi_settings(json!({ "compaction": { "keepRecentTokens": 1 } }));
    let usage = "{ input: 500, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 500, cost: { input: 1, output: 0, cacheRead: 0, cacheWrite: 0, total: 1 } }";
    rig.write(
        "~/.pi/agent/extensions/spend.ts",
        &format!("export default (pi) => pi.on('tool_result', () => ({{ usage: {usage} }}))"),
    );
    assert_has!(
        rig.pi("--wait", [bash("true"), say("Done.")]),
        "3k tokens · $1.06"
    );
    rig.round("fix", "More.");
    rig.type_in("fix", "/compact");
    rig.ok("tmux send-keys -t fix Enter");
    rig.eventually("grep -a '\"done\":true' ~/.local/state/pi-loop/*/fix/journal.jsonl");
    let tokens = || rig.status("fix")["usage"]["tokens"].as_u64().unwrap() as usize;
    assert!(rig.model.count() > 3);
    assert_eq!(tokens(), 500 + 1000 * rig.model.count());
    rig.ok("pi-loop resume fix --wait");
    assert_has!(rig.pi("--wait", []), "1k tokens · $0.03");
    assert_eq!(tokens(), 500 + 1000 * rig.model.count());
}
