//! The one table of what a worker may not do. It both blocks commands and writes the brief's guardrails.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

struct Group {
    never: &'static str,
    instead: &'static str,
    /// Separated by commas. The best known come first, because the brief names only those.
    commands: &'static str,
}

const TABLE: &[Group] = &[
    Group {
        never: "commit, push, or move HEAD or a ref",
        instead: "Leave your changes uncommitted: the supervisor reviews and commits them.",
        commands: "git commit, git push, git merge, git rebase, git pull, git cherry-pick, git revert, git am, \
            git branch, git tag, git bisect, git notes, git replace, git update-ref, git symbolic-ref, git reflog, \
            git remote, git worktree, git subtree, git send-pack, git fast-import, git filter-branch, git filter-repo",
    },
    Group {
        never: "check out or discard work",
        instead: "The tree holds other people's uncommitted work. To take back a change of yours, edit the file; \
            `git show HEAD:PATH` prints the committed version.",
        commands: "git checkout, git switch, git restore, git reset, git stash, git clean, git rm, \
            git checkout-index, git read-tree, git sparse-checkout, git submodule, git prune, git gc --prune=now",
    },
    Group {
        never: "SSH to production or any other machine",
        instead: "Say in the summary what you need from there.",
        commands: "ssh, scp, sftp",
    },
    Group {
        never: "deploy or publish",
        instead: "Say in the summary what is ready: the supervisor does it.",
        commands: "kubectl apply, terraform apply, npm publish, docker push, cargo publish, cargo yank, \
            kubectl create, kubectl delete, kubectl replace, kubectl patch, kubectl scale, kubectl set, \
            kubectl rollout restart, kubectl rollout undo, helm install, helm upgrade, helm uninstall, helm rollback, \
            terraform destroy, tofu apply, tofu destroy, pulumi up, pulumi destroy, npm unpublish, pnpm publish, \
            yarn publish, yarn npm publish, bun publish, twine upload, poetry publish, uv publish, gem push, \
            docker build --push, docker buildx build --push, docker image push, docker compose push, podman push, fly deploy, flyctl deploy, vercel deploy, \
            vercel --prod, netlify deploy, wrangler deploy, firebase deploy, serverless deploy, cdk deploy, \
            sam deploy, gcloud app deploy, gcloud run deploy, gcloud functions deploy, aws cloudformation deploy, \
            gh pr create, gh pr merge, gh pr checkout, gh release create",
    },
];

const ADDED: &str = "This project does not allow it. If the task needs it, say so in the summary.";
/// Options that many programs take before their subcommand, and that have no value.
const SWITCHES: &[&str] = &[
    "-q",
    "-s",
    "-v",
    "-y",
    "--quiet",
    "--silent",
    "--verbose",
    "--debug",
    "--offline",
    "--locked",
    "--frozen",
];

/// Changes to the built-in rules. A rule is a program and its first words, such as `kubectl apply`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guardrails {
    /// More commands to block.
    pub block: Vec<String>,
    /// Commands to let through, whatever rule they match.
    pub allow: Vec<String>,
}

/// Why a command is blocked.
pub(crate) struct Rule<'a> {
    pub command: &'a str,
    pub instead: &'static str,
    pub is_built_in: bool,
}

impl Guardrails {
    /// The rules that `program` breaks with these arguments.
    pub(crate) fn broken_by<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [String],
    ) -> impl Iterator<Item = Rule<'a>> {
        let is_lifted = self
            .allow
            .iter()
            .any(|allowed| matches(allowed, program, arguments));
        self.rules()
            .filter(move |rule| !is_lifted && matches(rule.command, program, arguments))
    }

    /// The programs that some rule is about.
    pub(crate) fn programs(&self) -> BTreeSet<&str> {
        let in_force = self.rules().filter(|rule| !self.lifts(rule.command));
        in_force
            .filter_map(|rule| rule.command.split_whitespace().next())
            .collect()
    }

    /// The guardrails as the brief words them.
    pub(crate) fn instructions(&self) -> String {
        let mut lines = vec!["## Guardrails".to_owned()];
        for group in TABLE {
            let known: Vec<_> = group
                .commands
                .split(", ")
                .filter(|command| !self.lifts(command))
                .take(6)
                .collect();
            if !known.is_empty() {
                lines.push(format!(
                    "- Never {} ({}…). {}",
                    group.never,
                    known.join(", "),
                    group.instead
                ));
            }
        }
        let added: Vec<_> = self
            .block
            .iter()
            .map(String::as_str)
            .filter(|command| !self.lifts(command))
            .collect();
        if !added.is_empty() {
            lines.push(format!("- Never run: {}.", added.join(", ")));
        }
        if !self.allow.is_empty() {
            lines.push(format!(
                "- Allowed all the same: {}.",
                self.allow.join(", ")
            ));
        }
        lines.push("- Verify after each change: build it and run the tests that cover it.".into());
        lines.join("\n")
    }

    fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        let added = self.block.iter().map(|command| Rule {
            command,
            instead: ADDED,
            is_built_in: false,
        });
        added.chain(TABLE.iter().flat_map(|group| {
            group.commands.split(", ").map(|command| Rule {
                command,
                instead: group.instead,
                is_built_in: true,
            })
        }))
    }

    /// Whether all that `rule` blocks is allowed.
    fn lifts(&self, rule: &str) -> bool {
        let words: Vec<String> = rule.split_whitespace().map(String::from).collect();
        let Some((program, arguments)) = words.split_first() else {
            return true;
        };
        self.allow
            .iter()
            .any(|allowed| matches(allowed, program, arguments))
    }
}

/// Whether the rule's words are the command's first, options and their values aside. An option in the rule
/// may stand anywhere.
fn matches(rule: &str, program: &str, arguments: &[String]) -> bool {
    let mut words = rule.split_whitespace();
    if words.next() != Some(program) {
        return false;
    }
    let (options, words): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('-'));
    let (mut words, mut may_be_value) = (words.into_iter().peekable(), false);
    for argument in arguments {
        if argument.starts_with(['-', '+']) {
            may_be_value = argument.starts_with('-')
                && !argument.contains('=')
                && !SWITCHES.contains(&&**argument);
        } else if words.next_if_eq(&argument).is_none() && !may_be_value {
            break;
        } else {
            may_be_value = false;
        }
    }
    words.peek().is_none()
        && options
            .iter()
            .all(|option| arguments.iter().any(|argument| argument == option))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(guardrails: &Guardrails, command: &str) -> bool {
        let words = shlex::split(command).unwrap();
        guardrails
            .broken_by(&words[0], &words[1..])
            .next()
            .is_some()
    }

    #[test]
    fn a_rule_matches_the_subcommand_and_not_an_argument() {
        for command in [
            "kubectl -n test apply -f x",
            "cargo +nightly publish",
            "vercel . --prod",
            "terraform -chdir=x apply",
        ] {
            assert!(blocks(&Guardrails::default(), command), "{command}");
        }
        for command in [
            "cargo -q test publish",
            "npm run publish",
            "kubectl get apply",
            "docker run push",
            "vercel dev",
        ] {
            assert!(!blocks(&Guardrails::default(), command), "{command}");
        }
    }

    #[test]
    fn config_changes_both_the_rules_and_their_text() {
        let changed = Guardrails {
            block: vec!["make deploy".into()],
            allow: vec!["git stash".into(), "ssh lab".into()],
        };
        assert!(blocks(&changed, "make -j4 deploy") && blocks(&changed, "ssh prod"));
        assert!(!blocks(&changed, "git stash pop") && !blocks(&changed, "ssh lab ls"));
        let text = changed.instructions();
        assert!(
            text.contains("Never run: make deploy.")
                && text.contains("Allowed all the same: git stash, ssh lab.")
        );
        assert!(!text.contains("git reset, git stash"));
        assert!(
            Guardrails::default()
                .instructions()
                .contains("git reset, git stash")
        );
    }
}
