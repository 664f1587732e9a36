//! Programs that run another one where `PATH` has no say, as in `npx vercel`.

/// Each is a program and the words before the name of what it runs. Of one program's, the longest come first.
const RUNNERS: &str = "npx, pnpx, bunx, npm exec, npm x, pnpm dlx, pnpm exec, pnpm, yarn dlx, yarn exec, yarn run, \
    yarn, bun x, uvx, uv tool run, uv run, pipx run, poetry run, bundle exec";

/// The runners' options whose value is the next argument.
const OPTIONS_WITH_VALUE: &[&str] = &[
    "-p",
    "--package",
    "--from",
    "--with",
    "--spec",
    "--python",
    "-w",
    "--workspace",
    "--filter",
];

pub(super) fn programs<'a>() -> impl Iterator<Item = &'a str> {
    RUNNERS
        .split(", ")
        .filter_map(|runner| runner.split(' ').next())
}

/// The program that this command would run, with that one's arguments.
pub(super) fn inner_command<'a>(
    program: &str,
    arguments: &'a [String],
) -> Option<(&'a str, &'a [String])> {
    if let ("yarn", [first, _name, rest @ ..]) = (program, after_options(arguments))
        && first == "workspace"
    {
        return Some(("yarn", rest));
    }
    RUNNERS.split(", ").find_map(|runner| {
        let mut words = runner.split(' ');
        if words.next() != Some(program) {
            return None;
        }
        let mut rest = arguments;
        for word in words {
            rest = after_options(rest)
                .split_first()
                .filter(|(first, _)| *first == word)?
                .1;
        }
        let (package, rest) = after_options(rest).split_first()?;
        Some((
            program_of(package),
            rest.strip_prefix(&["--".to_owned()]).unwrap_or(rest),
        ))
    })
}

fn after_options(mut arguments: &[String]) -> &[String] {
    while let Some(option) = arguments.first().filter(|first| first.starts_with('-')) {
        let length = if OPTIONS_WITH_VALUE.contains(&option.as_str()) {
            2
        } else {
            1
        };
        arguments = arguments.get(length..).unwrap_or_default();
    }
    arguments
}

/// A package is named like its program, but for a version and a few customary words.
fn program_of(package: &str) -> &str {
    let name = package.split(['@', '=']).next().unwrap_or(package);
    name.trim_start_matches("aws-")
        .trim_end_matches("-cli")
        .trim_end_matches("-tools")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inner_command_is_found_past_options_and_versions() {
        for (command, inner) in [
            ("npx vercel", "vercel"),
            ("npx -y vercel@latest --prod", "vercel --prod"),
            ("npx -p netlify-cli netlify deploy", "netlify deploy"),
            ("npm exec -- firebase-tools deploy", "firebase deploy"),
            ("npm exec aws-cdk -- deploy", "cdk deploy"),
            ("pnpm --filter web dlx wrangler deploy", "wrangler deploy"),
            ("yarn wrangler deploy", "wrangler deploy"),
            ("yarn workspace web publish", "yarn publish"),
            ("uvx twine==6.0 upload", "twine upload"),
        ] {
            let words = shlex::split(command).unwrap();
            let (program, arguments) = inner_command(&words[0], &words[1..]).unwrap();
            assert_eq!(format!("{program} {}", arguments.join(" ")).trim(), inner);
        }
        assert_eq!(
            inner_command("npm", &["install".into(), "vercel".into()]),
            None
        );
    }
}
