//! Caches and build output are left out of the snapshots, but for the files that the worker writes there by hand.

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

fn write(path: &str) -> Reply {
    Reply::Call("write", json!({ "path": path, "content": "by hand\n" }))
}

fn project() -> Rig {
    let rig = Rig::in_git();
    rig.write(".gitignore", "node_modules\nbuild\n.idea\n");
    for file in [
        "node_modules/left/index.js",
        "node_modules/right/index.js",
        "build/old.js",
    ] {
        rig.write(file, "by a tool\n");
    }
    rig
}

#[test]
fn what_is_written_by_hand_into_a_cache_is_reported_and_undone() {
    let rig = project();
    let tools =
        "echo more | tee -a build/old.js build/new.js node_modules/{left/more,right/index}.js";
    rig.pi(
        "",
        [
            write("node_modules/left/index.js"),
            write("build/deploy.sh"),
            write(".idea/run/app.xml"),
            bash(tools),
        ],
    );
    let report = rig.watch(0, "fix");
    assert_eq!(
        each(&report["ignored"], "path"),
        [
            "node_modules/left/index.js",
            ".idea/run/app.xml",
            "build/deploy.sh"
        ]
    );
    assert_eq!(each(&report["ignored"], "by"), ["worker"; 3]);

    rig.model.script([bash(tools)]);
    assert_eq!(rig.round("fix", "More.")["ignored"], json!([]));
    rig.ok("pi-loop undo fix; test ! -e build/deploy.sh -a ! -e .idea -a -e build/new.js");
    assert_eq!(rig.read("node_modules/left/index.js"), "by a tool\n");
}

#[test]
fn a_purge_keeps_a_worktree_with_a_handwritten_file_in_a_cache() {
    let rig = project();
    let replies = [
        bash("mkdir build; echo made > build/made.js"),
        write("build/deploy.sh"),
        write("node_modules/left/index.js"),
    ];
    rig.pi("--worktree --link node_modules --wait", replies);
    let refusal = rig.fails("pi-loop stop fix --purge", "build/deploy.sh");
    assert_has!(refusal, "node_modules/left/index.js");
    assert!(!refusal.contains("made.js"), "{refusal}");
}

#[test]
fn a_folder_that_ignores_itself_is_ignored_like_any_other() {
    let rig = Rig::in_git();
    rig.link("pytest", &tool("bin/pytest"));
    rig.write("test_a.py", "def test(): pass\n");
    rig.write("kept/.gitignore", "*\n!*.txt\n");
    rig.write("notes/.gitignore", "# Mine.\r\n*\r\n");
    let test = "PYTHONDONTWRITEBYTECODE=1 pytest";
    for (name, flags) in [("here", ""), ("apart", "--worktree")] {
        let launched = rig.puppet(name, flags);
        assert!(!launched.contains("pytest_cache"), "{launched}");
        let report = rig.round(name, &format!("{test} && touch kept/{name}.txt"));
        assert_eq!(
            each(&report["changes"], "path"),
            [format!("kept/{name}.txt")]
        );
        assert_eq!(report["ignored"], json!([]));
    }
    let report = rig.round("here", "touch notes/new");
    assert_eq!(each(&report["ignored"], "path"), ["notes/new"]);
    let report = rig.round("here", "rm notes/.gitignore; touch notes/newer");
    assert_eq!(each(&report["changes"], "path"), ["notes/newer"]);
}
