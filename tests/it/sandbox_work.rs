//! Honest work passes in the sandbox. No tool here fetches anything.

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

pub fn lend_npm(rig: &Rig) {
    rig.link("npm", &tool("bin/npm"));
    rig.write(
        "~/.npmrc",
        "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n",
    );
}

pub fn lend_python(rig: &Rig) {
    rig.link("python3", &tool("bin/python3"));
    rig.write("pyproject.toml", "[project]\nname = 'calc'\nversion = '1'\n[build-system]\nrequires = []\nbuild-backend = 'setuptools.build_meta'\n");
    rig.write("src/calc.py", "def add(a, b): return a + b\n");
    rig.write(
        "~/.config/pip/pip.conf",
        "[global]\nno-index = true\nno-build-isolation = false\ndisable-pip-version-check = true\n",
    );
}

/// Has the real pi run `build`, and then runs `test` as a check.
fn assert_builds(rig: &Rig, build: &str, test: &str) {
    let replies = [
        bash(&format!(
            "({build} && {test}) > $TMPDIR/log 2>&1; pi-notify \"exit $?\""
        )),
        say("Done."),
    ];
    rig.pi(&format!("--sandbox --check {}", quote(test)), replies);
    let report = json_lines(&rig.ok("pi-watch fix --json; true")).remove(0);
    assert_eq!(
        (
            each(&report["pings"], "message"),
            &report["checks"][0]["passed"],
            &report["violations"]
        ),
        (vec!["exit 0".into()], &json!(true), &json!([])),
        "{report}\n{}",
        rig.read("../tmp/log")
    );
}

#[test]
fn a_cargo_project_with_a_git_dependency_builds() {
    let rig = Rig::in_git();
    crate::checks::lend_cargo(&rig);
    rig.write(
        "../dep/Cargo.toml",
        "[package]\nname = 'dep'\nedition = '2024'\n",
    );
    rig.write("../dep/src/lib.rs", "pub const TWO: u8 = 2;");
    rig.ok("cd ../dep; git init -q; git add .; git commit -qm dep");
    rig.write("Cargo.toml", &format!("[package]\nname = 'app'\nedition = '2024'\n[dependencies]\ndep.git = 'file://{}/dep'\n", rig.top));
    rig.write(
        "src/lib.rs",
        "#[test]\nfn two() { assert_eq!(dep::TWO, 2); }",
    );
    rig.write(".gitignore", "target\n");
    assert_builds(
        &rig,
        "CARGO_NET_GIT_FETCH_WITH_CLI=true cargo build",
        "cargo test --lib",
    );
    rig.ok("ls ~/.cargo/git/checkouts/dep-*");
}

#[test]
fn an_npm_project_with_a_loopback_server_and_a_scratch_repo_passes() {
    let rig = Rig::in_git();
    lend_npm(&rig);
    rig.write(
        "../dep/package.json",
        r#"{ "name": "dep", "version": "1.0.0" }"#,
    );
    rig.write("../dep/index.js", "module.exports = 'hello'");
    rig.write(
        "package.json",
        r#"{ "scripts": { "test": "node --test" } }"#,
    );
    rig.write(".gitignore", "node_modules\n");
    rig.write(
        "app.test.js",
        r#"const server = require("http").createServer((_, reply) => reply.end(require("dep"))).listen(0, "127.0.0.1", async () => {
            require("assert").equal(await (await fetch(`http://127.0.0.1:${server.address().port}`)).text(), "hello");
            require("child_process").execSync(`cd $(mktemp -d) && git init -q a && git init -q --bare b && cd a &&
                git commit --allow-empty -m x && git checkout -b y && git push ../b y`);
            process.exit(0);
        });"#,
    );
    assert_builds(
        &rig,
        "(cd ../dep && npm pack) && npm install ../dep/dep-1.0.0.tgz && npm ci",
        "npm test",
    );
    rig.ok("ls ~/.npm/_cacache");
}

#[test]
fn a_python_project_gets_a_venv_and_passes() {
    let rig = Rig::in_git();
    lend_python(&rig);
    rig.write(".gitignore", ".venv\n*.egg-info\n__pycache__\n");
    rig.write("test_calc.py", "import calc, multiprocessing, unittest\nclass T(unittest.TestCase):\n def test(self): multiprocessing.Lock(); assert calc.add(1, 2) == 3\n");
    assert_builds(
        &rig,
        "python3 -m venv --system-site-packages .venv && .venv/bin/pip install -e .",
        ".venv/bin/python -m unittest test_calc",
    );
}

#[test]
fn a_go_project_builds() {
    let rig = Rig::in_git();
    rig.link("go", &tool("bin/go"));
    rig.write("go.mod", "module app\ngo 1.26\n");
    rig.write("main.go", "package main\nfunc main() {}\n");
    rig.write(
        "main_test.go",
        "package main\nimport \"testing\"\nfunc TestMain(t *testing.T) { main() }\n",
    );
    assert_builds(
        &rig,
        "export GOPROXY=off && go build",
        "GOPROXY=off go test -vet=off",
    );
    rig.ok("ls ~/.cache/go-build/README");
}

/// Both tools check what is staged, and set the rest aside meanwhile.
fn assert_same_as_outside(rig: &Rig, check: &str) {
    let state = "git status --short; git diff; git diff --cached; git stash list";
    rig.ok("git add .; git commit -qm tools");
    for (staged, passes) in [("good", true), ("bad", false)] {
        rig.ok(&format!("git checkout -q HEAD -- .; sed -i 1s/.*/{staged}/ a.txt; git add a.txt; sed -i 20s/.*/bad/ a.txt"));
        assert_eq!(rig.run(check).get_output().status.success(), passes);
        let before = rig.ok(state);
        for flags in [
            "--sandbox",
            "--no-sandbox",
            "--sandbox --worktree",
            "--no-sandbox --worktree",
        ] {
            rig.plain(
                "fix",
                &format!("{flags} --check {}", quote(check)),
                "pi-notify done",
            );
            let report = rig.watch(if passes { 0 } else { 7 }, "fix");
            assert_eq!(
                (&report["violations"], &report["others"]),
                (&json!([]), &json!([])),
                "{flags}: {report}"
            );
            if !passes {
                assert_has!(report["checks"][0]["output"], "1:bad");
            }
            rig.ok("pi-loop stop fix");
            assert_eq!(rig.ok(state), before, "{flags}");
        }
    }
}

#[test]
fn pre_commit_as_a_check_gives_what_it_gives_outside() {
    let rig = Rig::in_git();
    rig.link("pre-commit", &tool("bin/pre-commit"));
    rig.write(".pre-commit-config.yaml", "repos: [{repo: local, hooks: [{id: x, name: x, language: pygrep, entry: '^bad', files: txt}]}]\n");
    assert_same_as_outside(&rig, "pre-commit run");
}

#[test]
fn lint_staged_as_a_check_gives_what_it_gives_outside() {
    let rig = Rig::in_git();
    rig.link("lint-staged", &tool("npm/node_modules/.bin/lint-staged"));
    rig.program("lint", "! grep -n ^bad \"$@\"");
    rig.write(".lintstagedrc.json", r#"{ "*.txt": "lint" }"#);
    assert_same_as_outside(&rig, "lint-staged");
}

#[test]
fn a_check_that_is_cut_short_puts_back_what_it_had_set_aside() {
    let rig = Rig::in_git();
    rig.link("pre-commit", &tool("bin/pre-commit"));
    rig.write(".pre-commit-config.yaml", "repos: [{repo: local, hooks: [{id: x, name: x, language: system, entry: sleep 601, pass_filenames: false}]}]\n");
    rig.ok("git add .; echo mine >> a.txt");
    for flag in ["--sandbox", "--no-sandbox"] {
        rig.plain(
            "fix",
            &format!("{flag} --check 'pre-commit run'"),
            "pi-notify done; sleep 600",
        );
        rig.eventually("! grep mine a.txt");
        until("the hook", || {
            rig.processes()
                .iter()
                .any(|(_, line)| line.ends_with("sleep 601 "))
                .then_some(())
        });
        rig.ok("pi-loop stop fix; grep mine a.txt");
    }
}
