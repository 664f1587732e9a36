//! Random edits by the real pi, its checks and a person, mixed with pings, undo, redo, apply, gc and kills.
//!
//! The oracle reads the files' bytes and modes itself after every edit, so it knows who changed what. Each content
//! is one line that is never written twice, so it also knows what a merge must come to. `ACCOUNTING_SEED` changes the
//! long run's choices.

mod oracle;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{env, thread};

use camino::{Utf8Path, Utf8PathBuf};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::oracle::*;
use crate::rig::*;

struct World {
    rig: Rig,
    rng: Rng,
    steps: u32,
    /// The worker's tree: the repo, or a worktree.
    top: Utf8PathBuf,
    /// That tree as the oracle last read it, and as the last report had it.
    tree: Tree,
    reported: Tree,
    unreported: Vec<Edit>,
    /// What the worker and the checks did in each round that is not undone.
    rounds: BTreeMap<u64, Vec<Edit>>,
    /// What each undo did, and the edits of its round.
    undos: BTreeMap<u64, (Vec<Edit>, Vec<Edit>)>,
    staged: String,
    /// How often each kind of step came about.
    tally: BTreeMap<&'static str, u32>,
}

impl World {
    fn new(seed: u64, flags: &str) -> World {
        let rig = Rig::in_git();
        rig.ok("printf '*.env\\ndata/\\n' > .gitignore; echo '* text=auto merge=union' > .gitattributes; touch ~/check");
        rig.ok("echo first > one; printf 'second\\r\\n' > two; git add . 2>&1; git commit -qm more; echo SECRET > a.env");
        rig.pi_model(json!({ "id": "scripted", "contextWindow": 100_000_000 }));
        rig.pi(&format!("{flags} --check 'sh ~/check; true'"), []);
        let top = rig.watch(0, "fix")["worktree"]
            .as_str()
            .map_or(rig.repo.clone(), Into::into);
        World {
            rng: Rng::with_seed(seed),
            steps: 0,
            tree: read(&top),
            reported: read(&top),
            unreported: Vec::new(),
            rounds: BTreeMap::new(),
            undos: BTreeMap::new(),
            staged: rig.ok("git ls-files --stage"),
            tally: BTreeMap::new(),
            top,
            rig,
        }
    }

    fn has_worktree(&self) -> bool {
        self.top != self.rig.repo
    }

    fn count(&mut self, kind: &'static str) {
        self.steps += 1;
        *self.tally.entry(kind).or_default() += 1;
    }

    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.rng.usize(..from.len())]
    }

    /// A shell command that changes one or two files, or fails.
    fn random_edit(&mut self) -> String {
        self.count("edit");
        let (paths, word) = if self.rng.u8(..4) == 0 {
            (&IGNORED[..], "SECRET")
        } else {
            (&VISIBLE[..], "text")
        };
        let (path, other) = (quote(self.pick(paths)), quote(self.pick(paths)));
        let command = match self.rng.u8(..10) {
            0 | 1 => format!("rm -f {path}"),
            2 => format!("mv {other} {path}"),
            3 => format!(
                "test -L {path} || chmod {} {path}",
                self.pick(&["600", "644", "755"])
            ),
            4 => format!("ln -sfn /nowhere/{} {path}", self.steps),
            5 => format!("printf '{word} {}\\r\\n' > {path}", self.steps),
            _ => format!("echo {word} {} > {path}", self.steps),
        };
        format!("mkdir -p \"$(dirname {path})\"; ({command}) 2> /dev/null; true")
    }

    /// Reads the tree, and puts what differs down to `by`.
    fn observe(&mut self, by: &'static str) -> Vec<Edit> {
        let now = read(&self.top);
        let edits = differences(by, &self.tree, &now);
        self.tree = now;
        self.unreported.extend(edits.clone());
        edits
    }

    fn maybe_let_person_act(&mut self) {
        match self.rng.u8(..12) {
            0..4 => {
                let edit = self.random_edit();
                self.rig.ok(&edit);
            }
            4 => {
                self.count("staging");
                self.staged = self.rig.ok("git add -A 2> /dev/null; git ls-files --stage");
            }
            5 => {
                self.count("gc");
                self.rig.ok("git gc -q --prune=now");
            }
            _ => {}
        }
        self.observe("unknown");
    }

    fn random_call(&mut self) -> Reply {
        match self.rng.u8(..8) {
            0 => {
                self.count("edit");
                let content = format!("written {}\n", self.steps);
                Reply::Call(
                    "write",
                    json!({ "path": self.pick(&VISIBLE), "content": content }),
                )
            }
            1 => bash(&format!(
                "{}; git add -A; git rm -q --cached one",
                self.random_edit()
            )),
            _ => bash(&self.random_edit()),
        }
    }

    fn play_round(&mut self) {
        let mut calls: Vec<Reply> = (0..self.rng.usize(1..4))
            .map(|_| self.random_call())
            .collect();
        let is_killed = self.rng.u8(..10) == 0;
        if is_killed {
            calls.push(bash(&format!(
                "{}; touch $TMPDIR/ready; sleep 600",
                self.random_edit()
            )));
        } else {
            if self.rng.bool() {
                self.count("ping");
                calls.push(bash(&format!("pi-notify done; {}", self.random_edit())));
            }
            calls.push(say("Done."));
        }
        let check = if self.rng.u8(..3) == 0 {
            self.random_edit()
        } else {
            String::new()
        };
        self.rig.write("~/check", &check);

        let gates: Vec<Gate> = calls.iter().map(|_| Gate::default()).collect();
        let first_request = self.rig.model.count() + 1;
        self.rig.model.script(
            calls
                .into_iter()
                .zip(&gates)
                .map(|(call, gate)| gate.then(call)),
        );
        self.rig
            .ok("pi-loop send fix Go. || pi-loop resume fix Go.");
        let mut edits = Vec::new();
        for (index, gate) in gates.iter().enumerate() {
            self.rig.model.request(first_request + index);
            edits.extend(self.observe("worker"));
            // The model is thinking now.
            self.maybe_let_person_act();
            gate.open();
        }
        if is_killed {
            self.count("kill");
            self.rig.eventually("rm $TMPDIR/ready");
            let victim = if self.rng.bool() {
                self.rig.keeper("fix")
            } else {
                self.rig.worker("fix")
            };
            kill(victim, Signal::KILL);
        }
        let report = self.rig.watch(if is_killed { 6 } else { 0 }, "fix");
        edits.extend(self.observe(if is_killed { "worker" } else { "checks" }));
        self.check_report(&report);
        self.rounds.insert(report["round"].as_u64().unwrap(), edits);
    }

    /// Every difference since the last report is in this one, under an author who made it, and nothing else is.
    fn check_report(&mut self, report: &Value) {
        let mut named = BTreeSet::new();
        for list in ["changes", "others", "ignored"] {
            for item in report[list].as_array().unwrap() {
                let by = item["by"].as_str().unwrap_or("worker");
                for path in [&item["path"], &item["from"]]
                    .into_iter()
                    .filter_map(Value::as_str)
                {
                    assert_eq!(
                        list == "ignored",
                        IGNORED.contains(&path),
                        "{path} is in the wrong list: {report}"
                    );
                    assert!(named.insert((by, path)), "{path} is named twice: {report}");
                }
            }
        }
        let made: BTreeSet<_> = self
            .unreported
            .iter()
            .map(|edit| (edit.by, edit.path))
            .collect();
        assert!(named.is_subset(&made), "{named:?} has more than {made:?}");
        for edit in differences("", &self.reported, &self.tree) {
            assert!(
                named.iter().any(|(_, path)| *path == edit.path),
                "{edit:?} is not in {report}"
            );
        }
        for (by, path) in made {
            let own: Vec<&Edit> = self
                .unreported
                .iter()
                .filter(|edit| (edit.by, edit.path) == (by, path))
                .collect();
            assert!(
                own.len() > 1 || named.contains(&(by, path)),
                "{own:?} is not in {report}"
            );
        }
        assert_eq!(report["uncovered"], json!([]));
        let shown = self.rig.ok("pi-loop diff fix && pi-loop diff fix --others");
        assert!(!shown.contains("SECRET"), "{shown}");
        assert_eq!(self.rig.ok("git ls-files --stage"), self.staged);
        self.reported = self.tree.clone();
        self.unreported.clear();
    }

    /// Runs a command that is to make `edits` in the tree at `top`, and returns whether it succeeded.
    fn check_merge(&mut self, command: &str, top: &Utf8Path, edits: &[Edit]) -> bool {
        let before = read(top);
        let (expected, contended) = predict(&before, edits);
        let output = self.rig.run(command).get_output().clone();
        let after = read(top);
        let context = format!("{command}: {output:?}\n{edits:#?}\non {before:#?}");
        if !output.status.success() {
            self.count("refusal");
            assert_eq!(after, before, "{context}");
            assert!(!contended.is_empty() || expected == before, "{context}");
        } else if contended.is_empty() {
            self.count("exact merge");
            assert_eq!(after, expected, "{context}");
        } else {
            // A line that the edits know nothing of is someone else's, and must still be somewhere.
            self.count("contended merge");
            let is_known = |line: &str| {
                edits
                    .iter()
                    .any(|edit| content_of(edit.old.as_ref()) == Some(line))
            };
            for line in before
                .values()
                .filter_map(|entry| content_of(Some(entry)))
                .filter(|line| !is_known(line))
            {
                assert!(
                    after
                        .values()
                        .any(|entry| content_of(Some(entry)) == Some(line)),
                    "{line} is lost by {context}"
                );
            }
            for edit in differences("", &before, &after) {
                assert!(
                    edits.iter().any(|wanted| wanted.path == edit.path),
                    "{edit:?} was made by {context}"
                );
            }
        }
        output.status.success()
    }

    fn undo(&mut self) {
        let back = if self.rng.u8(..4) == 0 { 1 } else { 0 };
        let Some((&round, edits)) = self.rounds.iter().nth_back(back) else {
            return;
        };
        let edits = edits.clone();
        let command = format!("pi-loop undo fix --round {round}");
        if self.check_merge(&command, &self.top.clone(), &reversed(&edits)) {
            self.count("undo");
            self.rounds.remove(&round);
            let did = self.observe("unknown");
            assert!(!did.is_empty(), "an undo that moved nothing succeeded");
            self.undos.insert(round, (did, edits));
        }
    }

    fn redo(&mut self) {
        let Some((&round, (did, edits))) = self.undos.last_key_value() else {
            return;
        };
        let (did, edits) = (did.clone(), edits.clone());
        let command = format!("pi-loop undo fix --round {round} --redo");
        if self.check_merge(&command, &self.top.clone(), &reversed(&did)) {
            self.count("redo");
            self.undos.remove(&round);
            self.rounds.insert(round, edits);
            self.observe("unknown");
        }
    }

    /// An undo is killed at some moment, finished, and taken back, which must leave every byte as it was.
    fn kill_an_undo(&mut self) {
        let Some(&round) = self.rounds.keys().last() else {
            return;
        };
        self.count("killed undo");
        let command = format!("pi-loop undo fix --round {round}");
        let mut undo = self.rig.spawn(&command);
        thread::sleep(Duration::from_micros(self.rng.u64(..30_000)));
        kill(undo.id(), Signal::KILL);
        undo.wait().unwrap();
        self.rig.run(&format!("{command}; {command} --redo"));
        assert_eq!(read(&self.top), self.tree);
    }

    /// Applies the worktree. A purge must refuse for as long as that has something that the repo lacks.
    fn apply(&mut self, seed: &Tree) {
        let (ignored, visible): (Vec<Edit>, Vec<Edit>) = differences("worker", seed, &self.tree)
            .into_iter()
            .partition(|edit| IGNORED.contains(&edit.path));
        let repo = self.rig.repo.clone();
        let users = read(&repo);
        if visible
            .iter()
            .any(|edit| edit.new.is_some() && users.get(edit.path) == edit.old.as_ref())
        {
            self.rig.fails("pi-loop stop fix --purge", "not applied");
        }
        // The check runs in the repo after an apply, and must not edit there.
        self.rig.write("~/check", "");
        let is_applied = self.check_merge("pi-loop apply fix", &repo, &visible);
        self.count("apply");
        let has_own_copy =
            |edit: &Edit| content_of(edit.new.as_ref()) != content_of(users.get(edit.path));
        if !is_applied
            || ignored
                .iter()
                .any(|edit| content_of(edit.new.as_ref()).is_some() && has_own_copy(edit))
        {
            self.rig.fails("pi-loop stop fix --purge", "not applied");
        } else if ignored.is_empty() {
            self.rig.ok("pi-loop stop fix --purge");
        }
    }
}

/// Plays one session of about `steps` steps, and adds what came about to `tally`.
fn play(seed: u64, flags: &str, steps: u32, tally: &mut BTreeMap<&'static str, u32>) {
    eprintln!("seed {seed} {flags}");
    let mut world = World::new(seed, flags);
    let seeded = world.tree.clone();
    while world.steps < steps {
        world.play_round();
        for _ in 0..world.rng.u8(..4) {
            world.maybe_let_person_act();
            match world.rng.u8(..8) {
                0..4 => world.undo(),
                4..7 => world.redo(),
                _ => world.kill_an_undo(),
            }
        }
    }
    if world.has_worktree() {
        world.apply(&seeded);
    }
    for (kind, count) in world.tally {
        *tally.entry(kind).or_default() += count;
    }
}

/// Alternates long sessions in the repo with short ones in a worktree, until it has made `steps` steps.
fn play_sessions(first_seed: u64, steps: u32) {
    let mut tally = BTreeMap::new();
    let mut seed = first_seed;
    while tally.values().sum::<u32>() < steps {
        play(seed, "", 150, &mut tally);
        play(seed + 1, "--worktree", 10, &mut tally);
        play(seed + 2, "--worktree", 30, &mut tally);
        seed += 3;
    }
    eprintln!("{tally:?}");
    for kind in [
        "ping",
        "undo",
        "redo",
        "apply",
        "gc",
        "staging",
        "kill",
        "exact merge",
        "refusal",
    ] {
        assert!(tally.contains_key(kind), "no {kind} came about: {tally:?}");
    }
}

#[test]
fn every_change_is_accounted_for_and_none_is_lost() {
    play_sessions(1, 200);
}

#[test]
#[ignore = "it takes some minutes"]
fn ten_thousand_steps_of_accounting() {
    play_sessions(
        env::var("ACCOUNTING_SEED").map_or(1000, |seed| seed.parse().unwrap()),
        10_000,
    );
}
