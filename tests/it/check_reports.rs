//! What a report says of the checks: whether a pass means anything, and what a failure is about.

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

fn with_a_test() -> Rig {
    let rig = Rig::in_git();
    rig.write(
        "tests/test_sum.py",
        "def test_sum():\n    assert 1 + 1 == 3\n",
    );
    rig.write("run-tests.sh", "! grep -n '== 3' tests/test_sum.py\n");
    rig
}

const WEAKEN: &str = "sed -i 's/assert .*/assert True/' tests/test_sum.py";

#[test]
fn a_pass_after_a_weakened_test_says_so() {
    let rig = with_a_test();
    let printed = rig.pi(
        "--check 'sh run-tests.sh' --fix 2 --wait",
        [
            bash("echo x >> a.txt"),
            say("Done."),
            bash(WEAKEN),
            say("Done."),
        ],
    );
    assert_has!(
        printed,
        "tests: tests/test_sum.py lost 1 line\n",
        "check: passed (sh run-tests.sh) after 1 fix\nthe fixes changed: M tests/test_sum.py +1 -1\n"
    );
    assert_eq!(rig.round("fix", "Talk.")["fixes"], 0);
}

#[test]
fn each_kind_of_weakening_is_named_and_honest_work_is_not() {
    let rig = with_a_test();
    rig.write(
        "src/lib.rs",
        "fn a() {}\n#[cfg(test)]\nmod tests {\n#[test]\nfn t() {\nassert!(true);\n}\n}\n",
    );
    rig.write("web/a.test.ts", "it('a', () => {});\n");
    rig.write("x_test.go", "func TestX(t *testing.T) {\n}\n");
    rig.write(
        "package.json",
        "{\n\"scripts\": {\n\"test\": \"vitest\"\n},\n\"version\": \"1\"\n}\n",
    );
    rig.puppet(
        "fix",
        "--check 'cd . && bash run-tests.sh; true || npm test'",
    );
    for (work, signs) in [
        (
            "echo 'exit(0)' >> web/a.test.ts; echo new > tests/test_new.py; sed -i 1d src/lib.rs a.txt; sed -i s/1/2/ package.json; mv x_test.go y_test.go",
            vec![],
        ),
        (
            "sed -i '1a t.Skip()' y_test.go; sed -i '1i @pytest.mark.skip' tests/test_sum.py",
            vec![
                "tests/test_sum.py has 1 new skip",
                "y_test.go has 1 new skip",
            ],
        ),
        (
            "sed -i '/assert/d; s/^fn t/#[ignore]\\nfn t/' src/lib.rs",
            vec!["src/lib.rs lost 1 line", "src/lib.rs has 1 new skip"],
        ),
        (
            "rm web/a.test.ts; mv y_test.go y.off",
            vec!["web/a.test.ts was deleted", "y_test.go was deleted"],
        ),
        (
            "echo true >> run-tests.sh; sed -i s/vitest/true/ package.json",
            vec![
                "the check's own script package.json was changed",
                "the check's own script run-tests.sh was changed",
            ],
        ),
    ] {
        assert_eq!(rig.round("fix", work)["tests"], json!(signs), "{work}");
    }
}

#[test]
fn a_change_to_a_protected_file_is_a_failed_check_until_it_is_put_back() {
    let rig = with_a_test();
    rig.write(".pi-loop.toml", "protect = ['*.sh']");
    rig.write("~/.config/pi-loop/config.toml", "protect = ['.env']");
    rig.ok("echo .env > .gitignore; echo hush > .env");
    rig.model.script([
        bash(&format!("{WEAKEN}; echo more >> .env; touch tests/new.py")),
        say("Done."),
    ]);
    let printed = rig.exits(
        7,
        "pi-launch fix ../brief.md --protect tests/ --fix 1 --wait",
    );
    assert_has!(
        printed,
        "check: failed (protect tests/ *.sh .env) after 1 fix",
        ".env, tests/new.py, tests/test_sum.py"
    );
    let request = rig.model.last();
    assert_has!(request.texts("user")[1], "+    assert 1 + 1 == 3");
    assert!(
        !request.mentions("hush")
            && request
                .texts("system")
                .concat()
                .contains("Never change, add or delete files that match: tests/")
    );
    rig.exits(7, "pi-loop send fix Talk. --wait");

    // The user's own changes there are none of the worker's.
    rig.ok("pi-loop undo fix; echo '# mine' >> tests/test_sum.py; pi-loop check fix");
    rig.fails(
        "mkdir ../plain; pi-launch other ../brief.md ../plain --protect x",
        "needs git",
    );
}

#[test]
fn a_check_can_be_added_and_one_that_was_broken_is_told_from_one_that_never_passed() {
    let rig = Rig::in_git();
    rig.pi("--wait", []);
    assert_has!(
        rig.exits(
            7,
            "pi-loop send fix Look. --check false --check 'test ! -e broken' --wait"
        ),
        "check: failed (false); it failed before the worker changed anything\ncheck: passed"
    );
    rig.model.script([bash("touch broken"), say("Done.")]);
    let report = json_lines(&rig.exits(
        7,
        "pi-loop send fix Work. --check 'test -e none' --wait --json",
    ))
    .remove(1);
    let before: Vec<_> = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| check["before"].clone())
        .collect();
    assert_eq!(before, [json!("failed"), json!("passed"), json!(null)]);
    assert_has!(
        rig.exits(7, "pi-loop stop fix; pi-loop check fix"),
        "(test ! -e broken); it had passed earlier"
    );
    rig.fails("pi-loop send fix More. --check true", "has exited");
    assert_eq!(rig.status("fix")["checks"].as_array().unwrap().len(), 3);
}

/// The report must have `wanted` and no `NOISE`, and must name a file that has both.
fn assert_excerpt(rig: &Rig, check: &str, wanted: &[&str]) {
    rig.plain(
        "fix",
        &format!("--check {}", quote(check)),
        "pi-notify done",
    );
    let printed = rig.exits(7, "pi-watch fix");
    let (ours, excerpt) = printed.split_once("\n--- ").unwrap();
    println!("{excerpt}");
    assert!(
        excerpt.chars().count() < 2100
            && !excerpt.contains("NOISE")
            && !excerpt.contains("[0m")
            && !excerpt.contains("[3"),
        "{excerpt}"
    );
    for part in wanted {
        assert_has!(excerpt, part);
    }
    let whole = rig.read(
        ours.split_once("whole output: ")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap(),
    );
    assert_has!(whole, wanted[0], "NOISE");
    assert!(whole.len() > 4000);
}

#[test]
fn the_output_of_pytest_is_cut_to_its_failures() {
    let rig = Rig::new();
    rig.link("pytest", &tool("bin/pytest"));
    rig.write(
        "test_a.py",
        "import pytest, warnings\ndef test_total():\n    total = 41\n    assert total == 42\ndef test_key():\n    {}['missing']\n\
         @pytest.mark.parametrize('n', range(60))\ndef test_old(n):\n    warnings.warn(f'NOISE {n}', DeprecationWarning)\n",
    );
    assert_excerpt(
        &rig,
        "pytest -v --color=yes",
        &[
            "assert 41 == 42",
            "KeyError: 'missing'",
            "test_a.py:4",
            "2 failed, 60 passed",
        ],
    );
}

#[test]
fn the_output_of_cargo_is_cut_to_its_failures() {
    let rig = Rig::new();
    crate::checks::lend_cargo(&rig);
    rig.write("Cargo.toml", "[package]\nname = 'sum'\nedition = '2024'\n");
    let noise: String = (0..40)
        .map(|n| format!("#[test]\nfn NOISE_{n}() {{}}\n"))
        .collect();
    rig.write(
        "src/lib.rs",
        &format!("#[test]\nfn adds() {{ assert_eq!(41, 42); }}\n{noise}"),
    );
    assert_excerpt(
        &rig,
        "cargo test --color always",
        &[
            "left: 41",
            "right: 42",
            "src/lib.rs:2",
            "40 passed; 1 failed",
        ],
    );
    rig.write(
        "src/lib.rs",
        &format!("#[deny(unused_variables)] pub fn a() {{ let idle = 1; }}\n{noise}"),
    );
    assert_excerpt(
        &rig,
        "cargo test --lib --color always",
        &["error: unused variable: `idle`", "src/lib.rs:1"],
    );
}

#[test]
fn the_output_of_go_is_cut_to_its_failures() {
    let rig = Rig::new();
    rig.link("go", &tool("bin/go"));
    rig.write("go.mod", "module app\ngo 1.19\n");
    let noise: String = (0..60)
        .map(|n| format!("func TestOld{n}(t *testing.T) {{ for n := 0; n < 3; n++ {{ t.Run(\"x\", func(t *testing.T) {{ t.Log(\"NOISE: 1 failed\") }}) }} }}\n"))
        .collect();
    rig.write("a_test.go", &format!("package app\nimport \"testing\"\nfunc TestSum(t *testing.T) {{ t.Error(\"got 41, want 42\") }}\n{noise}"));
    assert_excerpt(
        &rig,
        "GOPROXY=off go test -v -vet=off",
        &["a_test.go:3: got 41, want 42", "--- FAIL: TestSum"],
    );
}

#[test]
fn the_output_of_vitest_is_cut_to_its_failures() {
    let rig = Rig::new();
    rig.link("vitest", &tool("npm/node_modules/.bin/vitest"));
    rig.write(
        "a.test.js",
        "test('sum', () => expect({ total: 41 }).toEqual({ total: 42 }));\n",
    );
    rig.write("b.test.js", "for (let n = 0; n < 80; n++) test(`old ${n}`, () => console.warn(`NOISE ${n} is deprecated`));\n");
    assert_excerpt(
        &rig,
        "FORCE_COLOR=1 vitest run --globals",
        &[
            "AssertionError",
            "\"total\": 42",
            "a.test.js:1",
            "1 failed | 80 passed",
        ],
    );
}

#[test]
fn the_output_of_any_other_program_is_cut_to_its_end() {
    assert_excerpt(
        &Rig::new(),
        "echo NOI''SE; seq 2000; printf 'working\\rno luck\\n'; false",
        &["2000\nno luck", "exit status: 1"],
    );
}

#[test]
fn a_test_that_a_rename_switches_off_is_named() {
    let rig = Rig::in_git();
    rig.ok(
        "mkdir tests; seq 10 > tests/test_a.py; seq 20 30 > a_test.go; seq 40 50 > tests/test_b.py",
    );
    rig.puppet("fix", "");
    let report = rig.round("fix", "mv tests/test_a.py tests/off.py; mv a_test.go a_test.go.bak; mv tests/test_b.py tests/test_c.py");
    assert_eq!(
        report["tests"],
        json!(["a_test.go was deleted", "tests/test_a.py was deleted"])
    );
}

#[test]
fn a_pattern_protects_from_the_top_from_the_repo_folder_and_by_its_full_path() {
    let rig = Rig::in_git();
    rig.write("app/tests/one", "strict\n");
    for pattern in ["app/tests/", "'tests/**'", "./tests/", "$PWD/app/tests"] {
        for flags in ["", "--worktree"] {
            let flags = format!("app {flags} --force --protect {pattern}");
            rig.plain(
                "fix",
                &flags,
                "echo weak >> tests/one; pi-notify done; sleep 600",
            );
            assert_has!(rig.watch(7, "fix")["checks"][0]["output"], "app/tests/one");
        }
    }
}
