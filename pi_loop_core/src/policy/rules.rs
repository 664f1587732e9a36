//! The one table of what a worker may not do. It both blocks commands and writes the brief's guardrails.
//!
//! To add a rule, add its command to a group of [`TABLE`], or add a group. If the command also has forms that do
//! no harm, teach them to `guard/harmless.rs`.

use std::collections::BTreeSet;

use crate::model::choices::Guardrails;

/// Commands that are forbidden for the same reason.
struct Group {
    /// Completes the sentence "Never …".
    never: &'static str,
    /// What the worker should do instead.
    instead: &'static str,
    /// Separated by commas. The best known come first, because the brief names only those.
    commands: &'static str,
    scope: Scope,
    /// Tools such as pre-commit may run these, because they put the files and the index back afterwards.
    is_for_hook_runners: bool,
}

/// Which forms of its command a rule is about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    EveryForm,
    /// Those that `guard/harmless.rs` does not know to be harmless.
    HarmfulForms,
    /// Those that would write to the user's own git index.
    UsersIndex,
    /// Those that would act on a tmux server that the worker has not started.
    UsersTmux,
}

const TABLE: &[Group] = &[
    Group {
        never: "commit, push, or move HEAD or a ref",
        instead: "Leave your changes uncommitted: the supervisor reviews and commits them.",
        commands: "git commit, git push, git merge, git rebase, git pull, git cherry-pick, git revert, git am, \
            git branch, git tag, git bisect, git notes, git replace, git update-ref, git symbolic-ref, git reflog, \
            git remote, git worktree, git subtree, git send-pack, git fast-import, git filter-branch, git filter-repo",
        scope: Scope::HarmfulForms,
        is_for_hook_runners: false,
    },
    Group {
        never: "check out or discard work",
        instead: "The tree holds other people's uncommitted work. To take back a change of yours, edit the file; \
            `git show HEAD:PATH` prints the committed version.",
        commands: "git checkout, git switch, git restore, git reset, git stash, git clean, git rm, \
            git checkout-index, git read-tree, git sparse-checkout, git submodule, git prune, git gc --prune=now",
        scope: Scope::HarmfulForms,
        is_for_hook_runners: true,
    },
    Group {
        never: "stage anything",
        instead: "git's index is the user's. Use plain `mv` and `rm`; the supervisor sees new files without `git add`.",
        commands: "git add, git mv, git rm, git stage, git update-index, git read-tree, git apply --cached, \
            git apply --index, git apply --3way, git apply -3, git apply -N, git apply --intent-to-add",
        scope: Scope::UsersIndex,
        is_for_hook_runners: true,
    },
    Group {
        never: "SSH to production or any other machine",
        instead: "Say in the summary what you need from there.",
        commands: "ssh, scp, sftp",
        scope: Scope::HarmfulForms,
        is_for_hook_runners: false,
    },
    Group {
        never: "end the user's terminals",
        instead: "If you need tmux, start a server of your own with `tmux -L NAME`.",
        commands: "tmux kill-server, tmux kill-session, tmux kill-window, tmux kill-pane",
        scope: Scope::UsersTmux,
        is_for_hook_runners: false,
    },
    Group {
        never: "deploy or publish",
        instead: "Say in the summary what is ready: the supervisor does it.",
        commands: "kubectl apply, terraform apply, npm publish, docker push, cargo publish, cargo yank, \
            kubectl create, kubectl delete, kubectl replace, kubectl patch, kubectl scale, kubectl set, \
            kubectl rollout restart, kubectl rollout undo, helm install, helm upgrade, helm uninstall, helm rollback, \
            terraform destroy, tofu apply, tofu destroy, pulumi up, pulumi destroy, npm unpublish, pnpm publish, \
            yarn publish, yarn npm publish, bun publish, twine upload, poetry publish, uv publish, gem push, \
            docker build --push, docker buildx build --push, docker image push, docker compose push, \
            podman push, fly deploy, flyctl deploy, vercel, \
                   netlify deploy, wrangler deploy, firebase deploy, serverless deploy, cdk deploy, \
            sam deploy, gcloud app deploy, gcloud run deploy, gcloud functions deploy, aws cloudformation deploy, \
            gh pr create, gh pr merge, gh pr checkout, gh release create",
        scope: Scope::HarmfulForms,
        is_for_hook_runners: false,
    },
];

/// What the worker should do instead of a command that a config file blocks.
const INSTEAD_OF_ADDED: &str =
    "This project does not allow it. If the task needs it, say so in the summary.";
/// How many commands of each group the brief names.
const COMMANDS_IN_BRIEF: usize = 6;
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

/// One command that is blocked.
pub(crate) struct Rule<'a> {
    /// A program and its first words, such as `kubectl apply`.
    pub command: &'a str,
    pub instead: &'static str,
    pub scope: Scope,
    pub is_for_hook_runners: bool,
}

/// The rules of one session: the table, as its user has changed it.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a>(pub &'a Guardrails);

impl<'a> Rules<'a> {
    /// The rules that `program` breaks with these arguments.
    pub fn broken_by(self, program: &str, arguments: &[String]) -> Vec<Rule<'a>> {
        if self.allows(program, arguments) {
            return Vec::new();
        }
        self.all()
            .filter(|rule| matches(rule.command, program, arguments))
            .collect()
    }

    /// The programs that some rule is about.
    pub fn programs(self) -> BTreeSet<&'a str> {
        let in_force = self.all().filter(|rule| !self.is_lifted(rule.command));
        in_force
            .filter_map(|rule| rule.command.split_whitespace().next())
            .collect()
    }

    /// The guardrails as the brief words them.
    pub fn instructions(self) -> String {
        let mut lines = vec!["## Guardrails".to_owned()];
        for group in TABLE {
            let in_force = group
                .commands
                .split(", ")
                .filter(|command| !self.is_lifted(command));
            let named: Vec<_> = in_force.take(COMMANDS_IN_BRIEF).collect();
            if !named.is_empty() {
                lines.push(format!(
                    "- Never {} ({}…). {}",
                    group.never,
                    named.join(", "),
                    group.instead
                ));
            }
        }
        let added: Vec<_> = self
            .0
            .block
            .iter()
            .map(String::as_str)
            .filter(|command| !self.is_lifted(command))
            .collect();
        if !added.is_empty() {
            lines.push(format!("- Never run: {}.", added.join(", ")));
        }
        if !self.0.allow.is_empty() {
            lines.push(format!(
                "- Allowed all the same: {}.",
                self.0.allow.join(", ")
            ));
        }
        lines.push("- Verify after each change: build it and run the tests that cover it.".into());
        lines.join("\n")
    }

    fn all(self) -> impl Iterator<Item = Rule<'a>> {
        let added = self.0.block.iter().map(|command| Rule {
            command,
            instead: INSTEAD_OF_ADDED,
            scope: Scope::EveryForm,
            is_for_hook_runners: false,
        });
        let built_in = TABLE.iter().flat_map(|group| {
            group.commands.split(", ").map(|command| Rule {
                command,
                instead: group.instead,
                scope: group.scope,
                is_for_hook_runners: group.is_for_hook_runners,
            })
        });
        added.chain(built_in)
    }

    pub fn allows(self, program: &str, arguments: &[String]) -> bool {
        self.0
            .allow
            .iter()
            .any(|allowed| matches(allowed, program, arguments))
    }

    /// Whether all that `rule` blocks is allowed.
    pub fn is_lifted(self, rule: &str) -> bool {
        let words: Vec<String> = rule.split_whitespace().map(String::from).collect();
        words
            .split_first()
            .is_none_or(|(program, arguments)| self.allows(program, arguments))
    }
}

/// Whether the rule's words are the command's first, options and their values aside. An option in the rule may
/// stand anywhere in the command.
fn matches(rule: &str, program: &str, arguments: &[String]) -> bool {
    let mut rule = rule.split_whitespace();
    if rule.next() != Some(program) {
        return false;
    }
    let (options, words): (Vec<_>, Vec<_>) = rule.partition(|word| word.starts_with('-'));
    let mut unmatched = words.into_iter().peekable();
    // We do not know which options take a value, so the word after any of them may be one.
    let mut may_be_value = false;
    for argument in arguments {
        if argument.starts_with(['-', '+']) {
            may_be_value = argument.starts_with('-')
                && !argument.contains('=')
                && !SWITCHES.contains(&argument.as_str());
            continue;
        }
        let is_next_word = unmatched.next_if_eq(&argument).is_some();
        if !is_next_word && !may_be_value {
            break;
        }
        may_be_value = false;
    }
    let has_options = options
        .iter()
        .all(|option| arguments.iter().any(|argument| argument == option));
    unmatched.peek().is_none() && has_options
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(guardrails: &Guardrails, command: &str) -> bool {
        let words = shlex::split(command).unwrap();
        !Rules(guardrails)
            .broken_by(&words[0], &words[1..])
            .is_empty()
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
        let text = Rules(&changed).instructions();
        assert!(
            text.contains("Never run: make deploy.")
                && text.contains("Allowed all the same: git stash, ssh lab.")
        );
        assert!(!text.contains("git reset, git stash"));
        assert!(
            Rules(&Guardrails::default())
                .instructions()
                .contains("git reset, git stash")
        );
    }
}
