//! What a git command line really does: which subcommand, in which repository, and whether it only reads.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Options before the subcommand whose value is the next argument.
const VALUED: &[&str] = &[
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
];
/// An alias cannot have the name of a built-in command, so these need no look-up.
const COMMON: &str = "add apply archive blame cat-file check-attr check-ignore clone config describe diff \
    diff-files diff-index diff-tree fetch for-each-ref grep hash-object help init log ls-files ls-remote ls-tree \
    merge-base mv name-rev rev-list rev-parse shortlog show show-ref status update-index var version write-tree";
const MAX_ALIAS_DEPTH: usize = 10;

pub(super) struct Invocation<'a> {
    git: &'a Path,
    /// The options before the subcommand.
    globals: Vec<OsString>,
    /// The subcommand, with aliases expanded, and its arguments.
    pub command: Vec<String>,
    /// Set if the subcommand is an alias for a shell command: that command.
    shell_alias: Option<String>,
}

impl<'a> Invocation<'a> {
    /// `is_ruled` says whether a rule is about a command, which spares looking for an alias of its name.
    pub fn parse(
        git: &'a Path,
        arguments: &[OsString],
        is_ruled: impl Fn(&[String]) -> bool,
    ) -> Self {
        let mut parsed = Invocation {
            git,
            globals: Vec::new(),
            command: Vec::new(),
            shell_alias: None,
        };
        let mut rest = arguments.to_vec();
        for _ in 0..MAX_ALIAS_DEPTH {
            parsed.globals.extend(rest.drain(..subcommand_at(&rest)));
            parsed.command = rest
                .iter()
                .map(|word| word.to_string_lossy().into_owned())
                .collect();
            let Some(name) = parsed.command.first() else {
                break;
            };
            if COMMON.split(' ').any(|common| common == name) || is_ruled(&parsed.command) {
                break;
            }
            let Some(alias) = parsed.ask(&["config", "--get", &format!("alias.{name}")]) else {
                break;
            };
            if let Some(script) = alias.strip_prefix('!') {
                parsed.shell_alias = Some(script.to_owned());
                break;
            }
            rest.splice(
                ..1,
                shlex::split(&alias)
                    .unwrap_or_default()
                    .into_iter()
                    .map(OsString::from),
            );
        }
        parsed
    }

    /// The git folder of the repository that it acts on.
    pub fn common_dir(&self) -> Option<PathBuf> {
        self.ask(&["rev-parse", "--path-format=absolute", "--git-common-dir"])
            .map(PathBuf::from)
    }

    /// When git runs a shell command, it puts its own folder first on `PATH`, and the real git is in there.
    /// This rewrites `arguments` so that the command puts the guard's `links` before that.
    pub fn keep_guarded(&self, arguments: &mut Vec<OsString>, links: &str) {
        let guarded = |script: &str| {
            format!(
                "PATH={}:$PATH; {script}",
                shlex::try_quote(links).unwrap_or_default()
            )
        };
        let at = subcommand_at(arguments);
        if let (Some(script), Some(name)) = (&self.shell_alias, self.command.first()) {
            arguments.splice(
                at..at,
                [
                    "-c".into(),
                    format!("alias.{name}=!{}", guarded(script)).into(),
                ],
            );
        }
        let mut words = arguments[at..]
            .iter_mut()
            .filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
        if ["submodule", "foreach"]
            .iter()
            .all(|expected| words.next().is_some_and(|word| word == expected))
            && let Some(script) = words.next()
        {
            *script = guarded(&script.to_string_lossy()).into();
        }
    }

    /// Whether a subcommand that can do harm is used in a way that does none.
    pub fn is_harmless(&self) -> bool {
        let Some((subcommand, arguments)) = self.command.split_first() else {
            return true;
        };
        let (mut arguments, mut options, mut words) =
            (arguments.iter().map(String::as_str), vec![], vec![]);
        while let Some(argument) = arguments.next().filter(|argument| *argument != "--") {
            match argument {
                // Their values are neither options nor words.
                "--sort" | "--format" | "--exclude" | "-e" => drop(arguments.next()),
                _ if argument.starts_with("--") => options.push(argument),
                _ if argument.starts_with('-') => options.extend(argument.split(['e', 'o']).next()),
                _ => words.push(argument),
            }
        }
        let long = |names: &str| {
            names
                .split(' ')
                .any(|name| options.iter().any(|o| o.split('=').next() == Some(name)))
        };
        let short = |letters: &str| {
            options
                .iter()
                .any(|o| !o.starts_with("--") && o.contains(|c| letters.contains(c)))
        };
        let verb = |verbs: &str| {
            words
                .first()
                .is_some_and(|word| verbs.split(' ').any(|verb| verb == *word))
        };
        let lists = || {
            words.is_empty()
                || short("l")
                || long("--list --contains --no-contains --merged --no-merged --points-at")
        };
        if matches!(
            self.command.get(1).map(String::as_str),
            Some("--help" | "-h")
        ) {
            return true;
        }
        match subcommand.as_str() {
            "branch" => {
                let edits = "--delete --move --copy --force --set-upstream-to --unset-upstream --edit-description";
                !short("dDmMcCfu") && !long(edits) && lists()
            }
            "tag" => {
                !short("dfasm") && !long("--delete") && (lists() || short("nv") || long("--verify"))
            }
            "stash" => verb("list show create"),
            "commit" => long("--dry-run"),
            "clean" | "push" | "prune" => short("n") || long("--dry-run"),
            "rm" => !short("f") && !long("--force"),
            "read-tree" => !short("u"),
            "checkout-index" => long("--prefix --temp") || !short("f") && !long("--force"),
            "symbolic-ref" => words.len() < 2 && !short("d") && !long("--delete"),
            "replace" => !short("d") && lists(),
            "bisect" => verb("log view visualize terms"),
            "notes" => words.is_empty() || verb("list show get-ref"),
            "reflog" => !verb("expire delete drop"),
            "remote" => !verb("remove rm rename set-url"),
            "worktree" => verb("list") || verb("add") && (short("d") || long("--detach")),
            "sparse-checkout" => verb("list check-rules"),
            "submodule" => !verb("deinit update") || !short("f") && !long("--force"),
            _ => false,
        }
    }

    /// Runs the real git with the worker's own options and environment, to see what its command would see.
    fn ask(&self, question: &[&str]) -> Option<String> {
        let output = Command::new(self.git)
            .args(&self.globals)
            .args(question)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        output.status.success().then(|| {
            String::from_utf8_lossy(&output.stdout)
                .trim_end()
                .to_owned()
        })
    }
}

fn subcommand_at(arguments: &[OsString]) -> usize {
    let mut at = 0;
    while let Some(option) = arguments
        .get(at)
        .map(|a| a.to_string_lossy())
        .filter(|a| a.starts_with('-'))
    {
        at += if VALUED.contains(&&*option) { 2 } else { 1 };
    }
    at.min(arguments.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_harmless(command: &str) -> bool {
        let arguments: Vec<_> = command.split(' ').map(OsString::from).collect();
        Invocation::parse(Path::new("git"), &arguments, |_| true).is_harmless()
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
