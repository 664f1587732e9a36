//! Every secret that a worker is given is masked, and a check that misses a withheld one says so.

use crate::assert_has;
use crate::rig::*;

#[test]
fn secrets_from_every_source_are_masked_also_in_colour() {
    let mut rig = Rig::in_git();
    let key_file = format!(
        "\u{feff}# export DEEPSEEK_API_KEY='hush-commented'\r\n#OLD=hush-tight # since May\r\n# was hush-bare-0123456789abcdef\r\n\
         # OLDER='hush-$dollar'\r\nDEEPSEEK_API_KEY=hush-overridden\r\nDEEPSEEK_API_KEY={KEY}\r\nPEM='hush-line-one\r\nhush-line-two'\r\n"
    );
    rig.write("~/.myserver/deepseek.env", &key_file);
    // A worker without a sandbox can read the file itself.
    rig.write("../tmp/copy", &key_file);
    let variables = [
        ("NPM_TOKEN", "hush-passed"),
        ("LICENCE", "hush-named"),
        ("DATABASE_URL", "postgres://me:hush-in-url@db/x"),
        ("AWS_REGION", "eu-central-1"),
        ("AWS_BEARER_TOKEN_BEDROCK", "hush-passed-too"),
        ("OPENAI_API_KEY_2", "hush-withheld-one"),
        ("STRIPE_APIKEY", "hush-withheld-one"),
        ("npm_config__authToken", "hush-withheld-one"),
    ];
    rig.env
        .extend(variables.map(|(name, value)| (name.into(), value.into())));
    let leak = "(cat $TMPDIR/copy; env) | grep -E 'hush|sk-|AWS' | tee leak | grep --color=always -E 'ush|test' > ../state/fix/summary.md; pi-notify $NPM_TOKEN";
    let check = "grep --color=always -E 'sh-|4f9a' leak; false";
    rig.pi(
        &format!(
            "--pass-env NPM_TOKEN --pass-env LICENCE --pass-env 'AWS_*' --check {}",
            quote(check)
        ),
        [bash(leak), say("Done.")],
    );
    let mut printed = rig.exits(7, "pi-watch fix")
        + &rig.exits(1, "pi-loop diff fix")
        + &rig.ok("pi-loop log fix --json --screen");
    printed += &rig.exits(7, "NPM_TOKEN=hush-other-one pi-loop check fix");
    assert_has!(
        printed,
        "ping: [masked]",
        "+DATABASE_URL=postgres://me:[masked]@db/x",
        "+AWS_REGION=eu-central-1",
        "since May"
    );
    for part in [
        "commented",
        "tight",
        "dollar",
        "withheld-one",
        "0123456789",
        "overridden",
        "line-one",
        "line-two",
        "passed",
        "named",
        "in-url",
        &KEY[14..],
    ] {
        assert!(!printed.contains(part), "{part} in {printed}");
    }
}

#[test]
fn a_key_from_the_environment_is_masked() {
    let rig = Rig::new();
    rig.model.script([say(&format!("It is {KEY}."))]);
    assert_has!(
        rig.ok(&format!(
            "rm -r ~/.myserver; DEEPSEEK_API_KEY={KEY} pi-launch fix ../brief.md --wait"
        )),
        "It is [masked]."
    );
}

#[test]
fn a_failed_check_that_names_a_withheld_variable_says_so() {
    let mut rig = Rig::new();
    let names = ["TOKEN", "GITHUB_PAT", "DB_PASS", "MYSQL_PWD"];
    rig.env
        .extend(names.map(|name| (name.into(), "withheld-value".into())));
    let checks = "--check 'echo $DB_PASS DB_PASS and DEEPSEEK_API_KEY are unset, like MY_TOKEN; false' --check 'echo TOKEN' --fix 1";
    rig.pi(checks, [bash("env > seen"), say("Done.")]);
    let printed = rig.exits(7, "pi-watch fix");
    assert_has!(
        printed,
        "withheld: DB_PASS, DEEPSEEK_API_KEY, which",
        "--pass-env"
    );
    assert_eq!(printed.matches("withheld").count(), 1);
    assert_has!(
        rig.model.last().texts("user")[1],
        "Checks do not get DB_PASS"
    );
    assert!(!rig.read("seen").contains("withheld-value"));
}

#[test]
fn keys_that_the_worker_finds_in_the_usual_files_are_masked() {
    let rig = Rig::in_git();
    let key = |name: &str| format!("hush-{name}-0123456789abcdef");
    rig.write(".gitignore", ".env\n.env.local\n");
    rig.write(".env", &format!("\u{feff}export STRIPE_KEY=\"{}\" # live\r\nDB_PASSWORD=postgres\r\nBUILD=build-0123456789abcdef0123\r\n", key("env")));
    rig.write(
        "web/.env.local",
        &format!("DB=postgres://me:{}@db/x", key("url")),
    );
    rig.write(
        "web/apps/api/.env",
        &format!("A_KEY={}\nB_KEY=your-key-0123456789abcdef\n", key("below")),
    );
    rig.write(".env.example", "STRIPE_KEY=your-key-0123456789abcdef\n");
    rig.ok("git add .env.example; git commit -qm Example; cp .env .env.bak");
    rig.write(
        "~/.npmrc",
        &format!("//registry.example/:_authToken={}\n", key("npm")),
    );
    rig.ok(&format!(
        "git remote add origin https://{}@example.invalid/x.git",
        key("git")
    ));
    rig.puppet("fix", "web");
    rig.round(
        "fix",
        "cat ../.env ../.env.example ~/.npmrc .env.local apps/api/.env > copy; git remote -v >> copy",
    );
    let patch = rig.exits(1, "pi-loop diff fix");
    assert_has!(
        patch,
        "STRIPE_KEY=\"[masked]",
        "=postgres\r",
        "=build-0123",
        "=your-key-0123"
    );
    assert_eq!(
        (patch.matches("[masked]").count(), patch.contains("hush")),
        (6, false),
        "{patch}"
    );
}

#[test]
fn stage_refuses_a_key_that_the_worker_has_written_into_a_file() {
    let rig = Rig::in_git();
    rig.ok(&format!(
        "echo {KEY} > old; git add old; git commit -qm 'Leak a key'"
    ));
    rig.puppet("fix", "");
    rig.round(
        "fix",
        "echo $DEEPSEEK_API_KEY >> a.txt; echo x | tee -a old b.txt",
    );
    rig.fails("pi-loop stage fix", "has written a secret into a.txt;");
    let staged = "git diff --cached --name-only | xargs";
    assert_eq!(rig.ok(staged), "\n");
    rig.ok("git add a.txt; pi-loop stage fix");
    assert_eq!(rig.ok(staged), "a.txt b.txt old\n");
}
