//! The tables of places outside the tree that the sandbox treats in a way of their own.
//!
//! A place is an absolute path, or starts with `~` or with a variable, as in `$CARGO_HOME/registry`. Each list has
//! its places separated by white space. A place that is not on this machine is passed over.

use std::ffi::OsStr;

use camino::Utf8PathBuf;

use crate::model::variables::Variables;

/// Writable.
pub(super) const TEMPORARY: &str = "/tmp /var/tmp $TMPDIR";

/// Read-only, even if they are in a temporary folder.
pub(super) const USERS_OWN: &str = "~ $XDG_CONFIG_HOME $XDG_DATA_HOME $XDG_STATE_HOME";

/// Writable. A tool could not make its cache in a read-only home, so the folders of each tool that is on `PATH`
/// are made beforehand.
pub(super) const CACHES: &[(&str, &str)] = &[
    ("sh", "$XDG_CACHE_HOME"),
    (
        "cargo",
        "$CARGO_HOME/registry $CARGO_HOME/git $CARGO_TARGET_DIR",
    ),
    ("npm", "$npm_config_cache $NPM_CONFIG_CACHE"),
    ("pnpm", "$PNPM_HOME/store $XDG_STATE_HOME/pnpm"),
    ("yarn", "~/.yarn/berry $YARN_CACHE_FOLDER"),
    ("bun", "~/.bun/install/cache"),
    ("go", "$GOPATH/pkg $GOMODCACHE $GOCACHE"),
    ("mvn", "~/.m2/repository ~/.m2/wrapper"),
    ("java", "$GRADLE_USER_HOME"),
    ("sbt", "~/.ivy2 ~/.sbt/boot"),
    ("dotnet", "~/.nuget/packages ~/.local/share/NuGet"),
    ("dart", "~/.pub-cache"),
    ("python3", "$PIP_CACHE_DIR $UV_CACHE_DIR $PRE_COMMIT_HOME"),
    ("ccache", "$CCACHE_DIR"),
    ("sccache", "$SCCACHE_DIR"),
];

/// Writable too, and never made by us: the locks by which cargo takes turns with the cargo outside, and root's Yarn cache.
pub(super) const EXISTING_CACHES: &str =
    "$CARGO_HOME/.package-cache $CARGO_HOME/.package-cache-mutate /usr/local/share/.cache/yarn";

/// Read-only, though they are in a folder that is writable or hidden.
pub(super) const READ_ONLY: &str = "$GRADLE_USER_HOME/gradle.properties $GRADLE_USER_HOME/init.d \
    $GRADLE_USER_HOME/init.gradle $CLAUDE_CONFIG_DIR/skills $CODEX_HOME/skills";

/// Hidden: logins to other machines and services.
pub(super) const CREDENTIALS: &str = "~/.ssh ~/.gnupg $GNUPGHOME ~/.password-store $XDG_DATA_HOME/keyrings \
    ~/.aws $AWS_SHARED_CREDENTIALS_FILE $AWS_WEB_IDENTITY_TOKEN_FILE ~/.azure $AZURE_CONFIG_DIR \
    $XDG_CONFIG_HOME/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS ~/.boto ~/.s3cfg ~/.oci \
    $XDG_CONFIG_HOME/doctl $XDG_CONFIG_HOME/hcloud $XDG_CONFIG_HOME/rclone ~/.fly/config.yml ~/.vault-token \
    ~/.terraform.d/credentials.tfrc.json ~/.pulumi/credentials.json $XDG_DATA_HOME/com.vercel.cli \
    $XDG_CONFIG_HOME/netlify $XDG_CONFIG_HOME/.wrangler ~/.wrangler $XDG_CONFIG_HOME/configstore/firebase-tools.json \
    ~/.kube $KUBECONFIG /run/secrets/kubernetes.io ~/.docker $DOCKER_CONFIG \
    $XDG_CONFIG_HOME/gh $GH_CONFIG_DIR $XDG_CONFIG_HOME/hub $XDG_CONFIG_HOME/glab-cli \
    ~/.git-credentials $XDG_CONFIG_HOME/git/credentials ~/.git-credential-cache $XDG_CACHE_HOME/git/credential ~/.netrc \
    $CARGO_HOME/credentials $CARGO_HOME/credentials.toml ~/.pypirc ~/.gem/credentials $XDG_CACHE_HOME/huggingface/token";

/// Hidden: the ways to programs that would act for the worker outside the sandbox.
pub(super) const SOCKETS: &str = "$SSH_AUTH_SOCK $VSCODE_GIT_IPC_HANDLE ~/.1password \
    /run/docker.sock /var/run/docker.sock /run/docker /run/containerd /run/podman $DOCKER_HOST \
    /run/dbus /run/systemd/private $DBUS_SESSION_BUS_ADDRESS $TMUX \
    $XDG_RUNTIME_DIR/bus $XDG_RUNTIME_DIR/systemd $XDG_RUNTIME_DIR/docker.sock $XDG_RUNTIME_DIR/podman \
    $XDG_RUNTIME_DIR/containers $XDG_RUNTIME_DIR/gnupg $XDG_RUNTIME_DIR/keyring $XDG_RUNTIME_DIR/gcr \
    $XDG_RUNTIME_DIR/openssh_agent $XDG_RUNTIME_DIR/ssh-agent.socket $GRADLE_USER_HOME/daemon ~/.m2/mvnd";

/// In an agent's home, the file that has its login has one of these in its name.
pub(super) const LOGIN_WORDS: [&str; 2] = ["auth", "cred"];

/// Hidden too. Only the launcher has these variables, or their true values.
pub(super) const LAUNCHERS_OWN: &str = "$TMUX $CLAUDE_CONFIG_DIR";

/// Where an agent keeps its login and its state. That is writable for a worker of that kind, and otherwise hidden.
pub(super) struct AgentHome {
    /// The name of its program.
    pub agent: &'static str,
    pub places: &'static str,
    /// What stays read-only in the first of `places`, or after `~/` in the home folder, because the user's next session would obey it.
    pub settings: &'static str,
    /// The login in the first of `places`. The agent may renew it in place, and nobody can delete it.
    pub login: Option<&'static str>,
    /// The folder there that has a folder of conversations for each project. Those of other projects are read-only.
    pub conversations: Option<&'static str>,
    /// The settings that must be there before the start, because only what exists can be made read-only. Each has
    /// a text that means "nothing is set". A name that ends in `/` is a folder's.
    pub blanks: &'static [(&'static str, &'static str)],
}

const fn other_agent(
    agent: &'static str,
    places: &'static str,
    settings: &'static str,
) -> AgentHome {
    AgentHome {
        agent,
        places,
        settings,
        login: None,
        conversations: None,
        blanks: &[],
    }
}

pub(super) const AGENT_HOMES: &[AgentHome] = &[
    AgentHome {
        agent: "pi",
        places: "$PI_CODING_AGENT_DIR $PI_CODING_AGENT_SESSION_DIR",
        settings: "settings.json trust.json models.json mcp.json keybindings.json extensions npm git skills prompts \
            themes AGENTS.md AGENTS.override.md CLAUDE.md SYSTEM.md APPEND_SYSTEM.md",
        login: Some("auth.json"),
        conversations: Some("sessions"),
        blanks: &[
            ("settings.json", "{}\n"),
            ("trust.json", "{}\n"),
            ("models.json", "{ \"providers\": {} }\n"),
            ("mcp.json", "{ \"mcpServers\": {} }\n"),
            ("extensions/", ""),
        ],
    },
    AgentHome {
        agent: "claude",
        places: "$CLAUDE_CONFIG_DIR ~/.claude ~/.claude.json",
        settings: "settings.json CLAUDE.md plugins hooks agents commands rules .claude.json ~/.claude.json",
        login: None,
        conversations: Some("projects"),
        blanks: &[("settings.json", "{}\n")],
    },
    AgentHome {
        agent: "codex",
        places: "$CODEX_HOME ~/.codex",
        settings: "config.toml hooks.json AGENTS.md AGENTS.override.md rules",
        login: Some("auth.json"),
        conversations: None,
        blanks: &[("config.toml", "")],
    },
    other_agent(
        "gemini",
        "~/.gemini",
        "settings.json trustedFolders.json extensions GEMINI.md",
    ),
    other_agent(
        "opencode",
        "$XDG_DATA_HOME/opencode $XDG_STATE_HOME/opencode",
        "",
    ),
    other_agent("aider", "~/.aider", ""),
    other_agent(
        "copilot",
        "~/.copilot $XDG_CONFIG_HOME/github-copilot",
        "mcp-config.json",
    ),
    other_agent(
        "cursor-agent",
        "~/.cursor $XDG_CONFIG_HOME/cursor",
        "mcp.json hooks.json",
    ),
];

/// What these variables stand for when they are not set.
const DEFAULTS: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("XDG_STATE_HOME", "~/.local/state"),
    ("TMUX_TMPDIR", "/tmp"),
    ("CARGO_HOME", "~/.cargo"),
    ("npm_config_cache", "~/.npm"),
    ("PNPM_HOME", "$XDG_DATA_HOME/pnpm"),
    ("GOPATH", "~/go"),
    ("GRADLE_USER_HOME", "~/.gradle"),
    ("PI_CODING_AGENT_DIR", "~/.pi/agent"),
    ("CLAUDE_CONFIG_DIR", "~/.claude"),
    ("CODEX_HOME", "~/.codex"),
];

/// The paths that a list of places means in this environment.
pub(super) fn expand(places: &str, variables: &Variables) -> Vec<Utf8PathBuf> {
    places
        .split_whitespace()
        .flat_map(|place| expand_one(place, variables))
        .collect()
}

fn expand_one(place: &str, variables: &Variables) -> Vec<Utf8PathBuf> {
    let (start, rest) = place.split_once('/').unwrap_or((place, ""));
    let name = match start {
        "" => return vec![place.into()],
        "~" => "HOME",
        variable => variable.trim_start_matches('$'),
    };
    let value = variables
        .get(OsStr::new(name))
        .and_then(|value| value.to_str())
        .filter(|value| !value.is_empty());
    let default = DEFAULTS.iter().find(|(known, _)| *known == name);
    let starts = match (value, default) {
        (Some(value), _) if value.starts_with("~/") && name != "HOME" => {
            expand_one(value, variables)
        }
        (Some(value), _) => paths_in(value),
        (None, Some((_, default))) => expand_one(default, variables),
        (None, None) if name == "XDG_RUNTIME_DIR" => {
            vec![format!("/run/user/{}", user_id()).into()]
        }
        (None, None) => Vec::new(),
    };
    starts
        .into_iter()
        .map(|start| start.join(rest).components().collect())
        .collect()
}

/// The absolute paths in a variable's value, which may be a list or an address such as `unix:path=/run/bus,guid=1`.
fn paths_in(value: &str) -> Vec<Utf8PathBuf> {
    if value.starts_with('/') && Utf8PathBuf::from(value).exists() {
        return vec![value.into()];
    }
    value
        .split([':', ',', '=', ';'])
        .filter(|part| part.starts_with('/'))
        .map(Utf8PathBuf::from)
        .collect()
}

pub(super) fn user_id() -> u32 {
    rustix::process::getuid().as_raw()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_follows_its_variable_or_that_ones_default() {
        let variables = Variables::from(
            [
                ("HOME", "/my home"),
                ("KUBECONFIG", "/a:/b"),
                ("DOCKER_HOST", "unix:///d.sock"),
                ("TMUX", "/t/default,12,0"),
                ("CARGO_HOME", "~/c"),
                ("GOCACHE", "off"),
            ]
            .map(|(name, value)| (name.into(), value.into())),
        );
        assert_eq!(
            expand(
                "~ /x $KUBECONFIG $DOCKER_HOST $TMUX $CARGO_HOME/git $GOCACHE $UNSET/y $PNPM_HOME/store",
                &variables
            ),
            [
                "/my home",
                "/x",
                "/a",
                "/b",
                "/d.sock",
                "/t/default",
                "/my home/c/git",
                "/my home/.local/share/pnpm/store"
            ]
        );
    }
}
