//! What a git command line really runs: which subcommand, and in which repository.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Options before the subcommand whose value is the next argument.
const OPTIONS_WITH_VALUE: &[&str] = &[
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
];
/// An alias cannot have the name of a built-in command, so these need no look-up.
const COMMON_COMMANDS: &str = "add apply archive blame cat-file check-attr check-ignore clone config describe diff \
    diff-files diff-index diff-tree fetch for-each-ref grep hash-object help init log ls-files ls-remote ls-tree \
    merge-base mv name-rev rev-list rev-parse shortlog show show-ref status update-index var version write-tree";
const MAX_ALIAS_DEPTH: usize = 10;

pub(super) struct GitCall<'a> {
    git: &'a Path,
    /// The options before the subcommand.
    global_options: Vec<OsString>,
    /// The subcommand, with aliases expanded, and its arguments.
    pub command: Vec<String>,
    /// The shell command that the subcommand is an alias for, if it is one.
    shell_alias: Option<String>,
}

impl<'a> GitCall<'a> {
    /// `has_rule` says whether a rule is about a command, which spares looking for an alias of its name.
    pub fn parse(
        git: &'a Path,
        arguments: &[OsString],
        has_rule: impl Fn(&[String]) -> bool,
    ) -> Self {
        let mut call = GitCall {
            git,
            global_options: Vec::new(),
            command: Vec::new(),
            shell_alias: None,
        };
        let mut rest = arguments.to_vec();
        for _ in 0..MAX_ALIAS_DEPTH {
            call.global_options
                .extend(rest.drain(..subcommand_index(&rest)));
            call.command = rest
                .iter()
                .map(|word| word.to_string_lossy().into_owned())
                .collect();
            let Some(name) = call.command.first() else {
                break;
            };
            if COMMON_COMMANDS.split(' ').any(|common| common == name) || has_rule(&call.command) {
                break;
            }
            let Some(alias) = call.ask(&["config", "--get", &format!("alias.{name}")]) else {
                break;
            };
            if let Some(script) = alias.strip_prefix('!') {
                call.shell_alias = Some(script.to_owned());
                break;
            }
            let expansion = shlex::split(&alias).unwrap_or_default();
            rest.splice(..1, expansion.into_iter().map(OsString::from));
        }
        call
    }

    /// The git folder of the repository that the command acts on.
    pub fn common_dir(&self) -> Option<PathBuf> {
        self.ask(&["rev-parse", "--path-format=absolute", "--git-common-dir"])
            .map(PathBuf::from)
    }

    /// The index file that the command would use.
    pub fn index(&self) -> Option<PathBuf> {
        self.ask(&["rev-parse", "--path-format=absolute", "--git-path", "index"])
            .map(PathBuf::from)
    }

    /// When git runs a shell command, it puts its own folder first on `PATH`, and the real git is in there. This
    /// rewrites `arguments` so that the shell command puts the guard's `links` before that.
    pub fn keep_guard_first(&self, arguments: &mut Vec<OsString>, links: &str) {
        let links = shlex::try_quote(links).unwrap_or_default();
        let with_guard = |script: &str| format!("PATH={links}:$PATH; {script}");
        let at = subcommand_index(arguments);
        if let (Some(script), Some(name)) = (&self.shell_alias, self.command.first()) {
            let alias = format!("alias.{name}=!{}", with_guard(script));
            arguments.splice(at..at, ["-c".into(), alias.into()]);
        }
        let mut words = arguments[at..]
            .iter_mut()
            .filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
        let is_foreach = ["submodule", "foreach"]
            .iter()
            .all(|expected| words.next().is_some_and(|word| word == expected));
        if is_foreach && let Some(script) = words.next() {
            *script = with_guard(&script.to_string_lossy()).into();
        }
    }

    /// Runs the real git with the worker's own options and environment, to see what its command would see.
    fn ask(&self, question: &[&str]) -> Option<String> {
        let output = Command::new(self.git)
            .args(&self.global_options)
            .args(question)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        let answer = String::from_utf8_lossy(&output.stdout)
            .trim_end()
            .to_owned();
        output.status.success().then_some(answer)
    }
}

fn subcommand_index(arguments: &[OsString]) -> usize {
    let mut index = 0;
    while let Some(argument) = arguments
        .get(index)
        .map(|argument| argument.to_string_lossy())
        && argument.starts_with('-')
    {
        index += if OPTIONS_WITH_VALUE.contains(&&*argument) {
            2
        } else {
            1
        };
    }
    index.min(arguments.len())
}
