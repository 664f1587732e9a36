//! A check in a worktree never passes on the user's code, and a worker there changes nothing of the user's.

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::*;
use crate::sandbox_work::{lend_npm, lend_python};

/// Runs a test with the sandbox as root and as an ordinary user, and without it. It gets the launch's flags.
fn in_each_mode(test: impl Fn(Rig, &str) + Sync) {
    std::thread::scope(|scope| {
        for (user, flag) in [
            (0, "--sandbox"),
            (1000, "--sandbox"),
            (1000, "--no-sandbox"),
        ] {
            let test = &test;
            scope.spawn(move || {
                let mut rig = Rig::new();
                rig.user = Some(user);
                test(rig.with_git(), &format!("--worktree {flag}"));
            });
        }
    });
}

/// Has the real pi run `command` as a round. Returns the report.
fn pi_round(rig: &Rig, command: &str) -> Value {
    rig.model
        .script([bash(&format!("{command} && pi-notify done")), say("Done.")]);
    let report = json_lines(&rig.ok("pi-loop send fix More. --wait --json; true")).remove(1);
    assert_eq!(
        report["outcome"],
        "ping",
        "{:?}",
        rig.model.last().texts("tool").last()
    );
    report
}

/// The check passes on the code as it is, and fails once the worker has broken its own.
fn assert_check_sees_the_worktree(rig: &Rig, flags: &str, check: &str, breakage: &str) {
    rig.pi(&format!("{flags} --check {} --wait", quote(check)), []);
    assert_eq!(
        pi_round(rig, breakage)["checks"][0]["passed"],
        false,
        "{flags}"
    );
    rig.ok(check);
}

#[test]
fn npm_workspaces_are_the_worktrees_and_npm_ci_empties_nothing_of_the_users() {
    in_each_mode(|rig, flags| {
        lend_npm(&rig);
        rig.write("package.json", r#"{ "workspaces": ["packages/*"] }"#);
        rig.write(
            "packages/core/package.json",
            r#"{ "name": "core", "version": "1.0.0" }"#,
        );
        rig.write("packages/core/index.js", "module.exports = 1");
        rig.ok("echo node_modules/ > .gitignore; npm install; echo 0 > node_modules/mine.js");
        let check = "node -e 'require(\"core\"); require(\"mine\")'";
        assert_check_sees_the_worktree(
            &rig,
            &format!("{flags} --link node_modules"),
            check,
            "echo '}' > packages/core/index.js",
        );
        // The checks see what the worker has removed there, and then what it has added.
        let report = pi_round(&rig, "echo 1 > packages/core/index.js && npm ci");
        assert_has!(report["checks"][0]["output"], "Cannot find module 'mine'");
        let report = pi_round(&rig, "echo 1 > node_modules/mine.js");
        assert_eq!(
            (&report["checks"][0]["passed"], &report["violations"]),
            (&json!(true), &json!([]))
        );
        assert_eq!(rig.read("node_modules/mine.js"), "0\n");
        assert_has!(
            rig.ok("pi-loop apply fix"),
            "node_modules (changed in the worktree"
        );
        rig.ok("pi-loop stop fix --purge && rmdir ~/.local/share/pi-loop/worktrees && test -L node_modules/core");
    });
}

#[test]
fn the_packages_of_a_checkout_around_the_repo_are_not_the_worktrees() {
    in_each_mode(|rig, flags| {
        rig.write("core/index.js", "module.exports = 1");
        rig.ok("git add .; git commit -qm core; mkdir node_modules; ln -s ../core node_modules; git worktree add -q .claude/worktrees/f");
        let check = quote("node -e 'require(\"core\")'");
        rig.pi(&format!(".claude/worktrees/f {flags} --check {check}"), []);
        assert_has!(
            rig.watch(7, "fix")["checks"][0]["output"],
            "Cannot find module"
        );
    });
}

#[test]
fn a_linked_file_that_names_the_repo_leads_into_the_worktree() {
    in_each_mode(|rig, flags| {
        rig.ok("echo .env > .gitignore; echo TOP=$PWD > .env");
        let check = ". ./.env; test -e $TOP/a.txt";
        assert_check_sees_the_worktree(&rig, &format!("{flags} --link .env"), check, "rm a.txt");
        rig.ok("pi-loop apply fix --no-check && pi-loop stop fix --purge && grep -x TOP=$PWD .env");
    });
}

#[test]
fn an_editable_install_is_the_worktrees_and_pip_repoints_nothing_of_the_users() {
    for venv in ["repo/.venv", "repo/venv", "home/venv"] {
        in_each_mode(|mut rig, flags| {
            lend_python(&rig);
            rig.write(".gitignore", ".venv\n*.egg-info\n__pycache__\n");
            let venv = rig.top.join(venv);
            rig.ok(&format!(
                "python3 -m venv --without-pip --system-site-packages {venv}"
            ));
            // As uv and newer Pythons do. For `repo/venv` this is all that tells git to ignore it.
            rig.ok(&format!("echo '*' > {venv}/.gitignore"));
            rig.env
                .insert("PATH".into(), format!("{venv}/bin:{}", rig.env["PATH"]));
            rig.env.insert("VIRTUAL_ENV".into(), venv.to_string());
            rig.ok("printf '[project.scripts]\\ncalc = \"calc:main\"\\n' >> pyproject.toml; echo 'def main(): pass' >> src/calc.py; python -m pip install -e .");
            let installed = "find $VIRTUAL_ENV -type f ! -name '*.pyc' -exec cksum {} + | sort";
            let before = rig.ok(installed);
            assert_check_sees_the_worktree(
                &rig,
                flags,
                "calc || python -c 'import calc'",
                "echo ')' > src/calc.py",
            );
            // In the sandbox, an environment outside the tree is read-only.
            let report = pi_round(&rig, "(python -m pip install -e . || test -e $HOME/venv)");
            assert_eq!(report["changes"], json!([]));
            assert_eq!(rig.ok(installed), before);
        });
    }
}

#[test]
fn the_repos_own_programs_on_path_are_the_worktrees() {
    in_each_mode(|mut rig, flags| {
        rig.ok("mkdir bin; echo '#!/bin/sh' | tee bin/first bin/second > linked; chmod +x bin/* linked; ln -s $PWD/linked ../bin; ln -s repo ../alias; mkdir bin2; mv bin/second bin2");
        rig.env.insert(
            "PATH".into(),
            format!(
                "{}/bin:{}/alias/bin2:{}",
                rig.repo, rig.top, rig.env["PATH"]
            ),
        );
        assert_check_sees_the_worktree(
            &rig,
            flags,
            "first || second || linked",
            "echo false | tee -a bin/first bin2/second linked",
        );
    });
}

#[test]
fn a_build_of_the_users_is_not_taken_for_the_workers() {
    in_each_mode(|mut rig, flags| {
        crate::checks::lend_cargo(&rig);
        rig.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n");
        rig.write("src/lib.rs", "");
        rig.ok("echo target > .gitignore; cargo check");
        for (link, config, shared) in [
            ("--link target", "", None),
            ("", "build = { target-dir = '.cache/shared' }\r\n", None),
            ("", "", Some(rig.top.join("shared-target"))),
        ] {
            rig.write("~/.cargo/config.toml", config);
            rig.env
                .extend(shared.map(|folder| ("CARGO_TARGET_DIR".into(), folder.into())));
            rig.pi(
                &format!("{flags} {link} --force --check 'test ! -e go || cargo check' --wait"),
                [],
            );
            pi_round(&rig, "echo ')' > src/lib.rs");
            rig.ok("touch src/lib.rs; cargo check");
            assert_eq!(
                pi_round(&rig, "touch go")["checks"][0]["passed"],
                false,
                "{flags} {link}"
            );
        }
    });
}

#[test]
fn the_users_tree_and_git_config_are_out_of_reach_or_their_change_is_a_violation() {
    in_each_mode(|rig, flags| {
        rig.ok("echo mine > notes.txt; printf 'node_modules\\n.venv' > .gitignore; mkdir -p node_modules/dep .venv");
        let config = rig.read(".git/config");
        rig.pi(&format!("{flags} --wait"), []);
        let careless = format!(
            "(cd {}; rm -rf notes.txt node_modules/dep .venv); git config core.hooksPath x; git remote add other ../none; true",
            rig.repo
        );
        let report = pi_round(&rig, &careless);
        if flags.contains("no-sandbox") {
            assert_has!(
                report["violations"],
                "your own tree was changed, which undo does not take back: D .venv, D notes.txt, M node_modules",
                "git's config was changed, which undo does not take back: core.hookspath, remote.other.fetch, remote.other.url"
            );
            // What the user does between two commands is their own business.
            rig.ok("echo mine > later; git config user.name Other");
            assert_eq!(pi_round(&rig, "touch x")["violations"], json!([]));
        } else {
            assert_eq!(each(&report["changes"], "path"), ["notes.txt"]);
            assert_eq!(
                (rig.read("notes.txt"), rig.read(".git/config")),
                ("mine\n".into(), config)
            );
        }
    });
}

#[test]
fn git_works_in_a_worktree_with_git_crypt_and_submodules() {
    in_each_mode(|rig, flags| {
        rig.link("git-crypt", &tool("bin/git-crypt"));
        rig.ok("git clone -q . ../inner; git clone -q . ../lib; git config --global protocol.file.allow always");
        rig.ok("(cd ../lib; git submodule -q add $PWD/../inner; touch tracked.log; git add .; git commit -qm lib); git submodule -q add $PWD/../lib");
        rig.ok("git submodule -q update --init --recursive; git-crypt init; echo 'secret filter=git-crypt diff=git-crypt' > .gitattributes");
        rig.ok("echo plain > secret; echo '*.log' > .gitignore; git add .; git commit -qm more; echo mine | tee -a lib/a.txt >> b.txt; git add b.txt");
        let look = "cat secret lib/tracked.log; git status --short; git submodule status --recursive | cut -d '(' -f 1; git -C lib log --oneline";
        let outside = rig.ok(look);
        rig.pi(&format!("{flags} --check {} --wait", quote(look)), []);
        let report = pi_round(
            &rig,
            &format!("({look}) > $TMPDIR/inside && git add secret && ! git -C lib commit -am x"),
        );
        assert_eq!(rig.read("../tmp/inside"), outside);
        assert_eq!(report["checks"][0]["output"], outside.trim_end());
        assert_eq!(
            each(&report["violations"], "what"),
            ["git -C lib commit -am x"]
        );
        pi_round(&rig, "echo more | tee -a secret lib/inner/a.txt");
        rig.ok("pi-loop apply fix && grep more secret && grep more lib/inner/a.txt && pi-loop stop fix --purge && git fsck");

        // Without a worktree too, the checks' stand-in for `.git` has the submodules.
        let flag = flags.trim_start_matches("--worktree");
        rig.plain(
            "fix",
            &format!("{flag} --check {}", quote(look)),
            "pi-notify done",
        );
        assert_eq!(
            rig.watch(0, "fix")["checks"][0]["output"],
            rig.ok(look).trim_end()
        );
    });
}

#[test]
fn what_a_folders_own_gitignore_hides_is_hidden_in_the_worktree_too() {
    in_each_mode(|rig, flags| {
        rig.ok("mkdir -p local/data .venv; echo '*' | tee local/.gitignore > .venv/.gitignore");
        let printed = rig.puppet("fix", &format!("{flags} --link local/data"));
        assert_has!(printed, "lacks what git ignores: .venv; `--link");
        let report = rig.round("fix", "touch local/data/new");
        assert_eq!(report["changes"], json!([]));
        assert_eq!(each(&report["ignored"], "path"), ["local/data/new"]);
    });
}

#[test]
fn launch_names_what_the_worktree_lacks_and_what_is_written_into_a_link_is_kept() {
    in_each_mode(|rig, flags| {
        rig.ok("printf '%s\\n' node_modules .venv .env data __pycache__ > .gitignore; mkdir -p web/node_modules .venv data __pycache__");
        rig.ok("touch web/index.js .env; echo mine > data/old");
        let printed = rig.puppet("fix", &format!("web {flags} --link data --link ../data"));
        assert_has!(
            printed,
            "note: the worktree lacks what git ignores: .env, .venv, web/node_modules; `--link"
        );
        let report = rig.round("fix", "cd ..; cp data/old data/new; echo theirs > data/old");
        assert_eq!(each(&report["ignored"], "path").len(), 2);
        assert_eq!(rig.ok("ls data; cat data/old"), "old\nmine\n");
        rig.fails(
            "pi-loop stop fix --purge",
            "data/new (ignored by git), data/old",
        );
    });
}

#[test]
fn a_bubblewrap_without_views_gets_copies_and_data_that_is_too_large_is_shared() {
    let rig = Rig::in_git();
    rig.program(
        "bwrap",
        &format!(
            "[[ $* = *--overlay* ]] && exit 1; exec {} \"$@\"",
            tool("bin/bwrap")
        ),
    );
    rig.ok("printf 'node_modules\\ndata\\n' > .gitignore; mkdir node_modules data; touch node_modules/m; truncate -s 2G data/huge");
    let work = "ls data/huge && rm node_modules/m && touch data/new";
    assert_has!(
        rig.puppet(
            "fix",
            "--sandbox --worktree --link node_modules --link data"
        ),
        "data is too large to copy"
    );
    assert_eq!(
        each(&rig.round("fix", work)["pings"], "message"),
        ["exit 1"]
    );
    assert_eq!(
        rig.ok("ls data node_modules | xargs"),
        "data: huge node_modules: m\n"
    );
    rig.puppet(
        "bare",
        "--no-sandbox --worktree --link node_modules --link data",
    );
    assert_has!(
        rig.round("bare", work)["violations"],
        "your own tree was changed",
        "A data/new"
    );
}

#[test]
fn without_a_sandbox_what_cannot_be_made_right_is_refused() {
    let rig = Rig::in_git().unsandboxed();
    let launch = "pi-launch fix ../brief.md --worktree --worker cat";
    rig.ok("ln -s $PWD ~/app");
    for check in ["\"cd $PWD && make\"", "'~/app/test'", "'cd \"$HOME\"/app'"] {
        rig.fails(
            &format!("{launch} --check {check}"),
            "write its paths from the repo's folder",
        );
    }
    rig.fails(&format!("echo build > .gitignore; mkdir build; touch build/CMakeCache.txt; {launch} --link build"), "do not link it");
    lend_python(&rig);
    rig.ok("git add .; python3 -m pip install --user -e .");
    rig.fails(launch, "activate a virtual environment");
    rig.ok("rm -r ~/.local/lib; python3 -m venv --without-pip --system-site-packages ~/venv; ~/venv/bin/python -m pip install -e .");
    rig.fails(
        &format!("{launch} --check '. ~/venv/bin/activate && pytest'"),
        "name no other in a check",
    );
    assert_eq!(rig.ok("ls ../state; git worktree list | wc -l"), "1\n");
    rig.ok(&format!("{launch} --sandbox --check \"cd $PWD && make\""));
}

#[test]
fn an_apply_is_not_taken_for_a_plain_workers_change_to_the_users_tree() {
    let rig = Rig::in_git().unsandboxed();
    rig.puppet("fix", "--worktree");
    rig.round("fix", "touch new");
    rig.ok("pi-loop apply fix");
    assert_eq!(rig.round("fix", "true")["violations"], json!([]));
}

#[test]
fn a_linked_folder_is_a_view_that_takes_no_disk() {
    let rig = Rig::in_git().sandboxed();
    rig.write(".gitignore", "node_modules\n");
    rig.write("node_modules/left/index.js", "left\n");
    rig.puppet("fix", "--worktree --link node_modules");
    let report = rig.round("fix", "cp node_modules/left/index.js node_modules/new.js");
    let worktree = report["worktree"].as_str().unwrap();
    assert_eq!(
        rig.ok(&format!("ls {worktree}/node_modules; ls node_modules")),
        "new.js\nleft\n"
    );
}
