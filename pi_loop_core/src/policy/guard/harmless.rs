//! The forms of blocked commands that do no harm, such as `git stash list` and `npm publish --dry-run`.

use std::env;

use camino::Utf8Path;

/// For any program but git. `tree` is the top of the tree that the worker edits.
pub(super) fn is_harmless(program: &str, arguments: &[String], tree: &Utf8Path) -> bool {
    if program == "ssh" {
        return is_ssh_for_git(arguments, tree);
    }
    if program == "vercel" && is_local_vercel(arguments) {
        return true;
    }
    let only_talks = [
        "--help",
        "--dry-run",
        "--dry-run=client",
        "--dry-run=server",
    ];
    arguments
        .iter()
        .any(|argument| only_talks.contains(&argument.as_str()))
}

/// Given no command, or a path, `vercel` deploys.
fn is_local_vercel(arguments: &[String]) -> bool {
    let local = "-h -v --version help dev build pull link whoami ls list inspect logs env";
    arguments
        .first()
        .is_some_and(|first| local.split(' ').any(|word| word == first))
}

/// git asks `ssh -G` which kind of ssh it is, and then has it run a command of git's on the other machine.
fn is_ssh_for_git(arguments: &[String], tree: &Utf8Path) -> bool {
    let only_asks = matches!(
        arguments.first().map(String::as_str),
        Some("-G" | "-V" | "-Q")
    );
    let remote_command = arguments.last().map_or("", String::as_str);
    let fetches = ["git-upload-pack '", "git-upload-archive '", "git-lfs-"]
        .iter()
        .any(|start| remote_command.starts_with(start));
    let pushes_another_repo = remote_command.starts_with("git-receive-pack '")
        && !env::current_dir().unwrap_or_default().starts_with(tree);
    only_asks || fetches || pushes_another_repo
}

/// Whether a git command that can write to the index only talks, or only renews the index's file times.
pub(super) fn stages_nothing(command: &[String]) -> bool {
    let Some((subcommand, arguments)) = command.split_first() else {
        return true;
    };
    let given = GitArguments::parse(arguments);
    let only_talks = given.has_short("h") || given.has_long("--help");
    only_talks
        || match subcommand.as_str() {
            "apply" => given.has_long("--check") && !given.has_long("--apply"),
            "update-index" => {
                given.has_long("--refresh --really-refresh") && given.words.is_empty()
            }
            _ => given.has_short("n") || given.has_long("--dry-run"),
        }
}

/// `command` is a subcommand of git and its arguments.
pub(super) fn is_harmless_git(command: &[String]) -> bool {
    let Some((subcommand, arguments)) = command.split_first() else {
        return true;
    };
    if matches!(arguments.first().map(String::as_str), Some("--help" | "-h")) {
        return true;
    }
    let given = GitArguments::parse(arguments);
    let is_forced = given.has_short("f") || given.has_long("--force");
    match subcommand.as_str() {
        "branch" => {
            let edits = "--delete --move --copy --force --set-upstream-to --unset-upstream --edit-description";
            !given.has_short("dDmMcCfu") && !given.has_long(edits) && given.is_listing()
        }
        "tag" => {
            let reads = given.is_listing() || given.has_short("nv") || given.has_long("--verify");
            !given.has_short("dfasm") && !given.has_long("--delete") && reads
        }
        "stash" => given.has_verb("list show create"),
        "commit" => given.has_long("--dry-run"),
        "clean" | "push" | "prune" => given.has_short("n") || given.has_long("--dry-run"),
        "rm" => !is_forced,
        "read-tree" => !given.has_short("u"),
        "checkout-index" => given.has_long("--prefix --temp") || !is_forced,
        "symbolic-ref" => {
            given.words.len() < 2 && !given.has_short("d") && !given.has_long("--delete")
        }
        "replace" => !given.has_short("d") && given.is_listing(),
        "bisect" => given.has_verb("log view visualize terms"),
        "notes" => given.words.is_empty() || given.has_verb("list show get-ref"),
        "reflog" => !given.has_verb("expire delete drop"),
        "remote" => !given.has_verb("remove rm rename set-url"),
        "worktree" => {
            let is_detached = given.has_short("d") || given.has_long("--detach");
            given.has_verb("list") || (given.has_verb("add") && is_detached)
        }
        "sparse-checkout" => given.has_verb("list check-rules"),
        "submodule" => !given.has_verb("deinit update") || !is_forced,
        _ => false,
    }
}

/// The arguments of a git subcommand, up to any `--`.
#[derive(Default)]
struct GitArguments<'a> {
    /// The names of the long options, without their values.
    long_options: Vec<&'a str>,
    /// The letters of the short options.
    short_options: String,
    words: Vec<&'a str>,
}

impl<'a> GitArguments<'a> {
    fn parse(arguments: &'a [String]) -> Self {
        let mut parsed = GitArguments::default();
        let mut rest = arguments
            .iter()
            .map(String::as_str)
            .take_while(|argument| *argument != "--");
        while let Some(argument) = rest.next() {
            if matches!(argument, "--sort" | "--format" | "--exclude" | "-e") {
                // The value of these is neither an option nor a word.
                rest.next();
            } else if argument.starts_with("--") {
                parsed.long_options.extend(argument.split('=').next());
            } else if argument.starts_with('-') {
                // What follows `e` or `o` in the same argument is that option's value.
                parsed
                    .short_options
                    .extend(argument.split(['e', 'o']).next());
            } else {
                parsed.words.push(argument);
            }
        }
        parsed
    }

    /// `names` are separated by spaces.
    fn has_long(&self, names: &str) -> bool {
        names
            .split(' ')
            .any(|name| self.long_options.contains(&name))
    }

    fn has_short(&self, letters: &str) -> bool {
        self.short_options
            .contains(|letter| letters.contains(letter))
    }

    /// Whether the first word is one of `verbs`, which are separated by spaces.
    fn has_verb(&self, verbs: &str) -> bool {
        verbs
            .split(' ')
            .any(|verb| self.words.first() == Some(&verb))
    }

    fn is_listing(&self) -> bool {
        self.words.is_empty()
            || self.has_short("l")
            || self.has_long("--list --contains --no-contains --merged --no-merged --points-at")
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::policy::guard::git::GitCall;

    fn is_harmless(command: &str) -> bool {
        let arguments: Vec<_> = command.split(' ').map(OsString::from).collect();
        is_harmless_git(&GitCall::parse("git".as_ref(), &arguments, |_| true).command)
    }

    #[test]
    fn reading_forms_of_writing_commands_are_harmless() {
        let reading = "branch|branch -avv|branch --show-current|branch --contains HEAD|branch --sort=-committerdate|\
            branch --list fix*|tag|tag -l v*|tag --points-at HEAD|-C x stash list|stash show -p|clean -nd|\
            symbolic-ref --short HEAD|reflog|reflog show main|remote -v|remote get-url origin|worktree list|\
            submodule update --init|rm old.rs|branch --sort -committerdate|tag --sort -v:refname|commit --help|push --dry-run";
        for command in reading.split('|') {
            assert!(is_harmless(command), "{command}");
        }
        let writing = "branch new|branch -D old|branch -m new|branch --set-upstream-to=x|tag v1|tag -d v1|stash|\
            stash pop|stash -u|clean -fd|clean -fd -enode_modules|clean -f -e -n|commit -m -h|commit -n|symbolic-ref HEAD refs/heads/x|reflog expire --all|\
            worktree add ../x|rm -rf src|checkout-index -af|read-tree -u --reset HEAD|submodule deinit -f x";
        for command in writing.split('|') {
            assert!(!is_harmless(command), "{command}");
        }
    }
}
