//! A worker on "another machine": an sshd of the test's own, on loopback. `tests/run --all` runs this.

use std::net::TcpListener;

use crate::assert_has;
use crate::rig::*;

#[test]
#[ignore = "needs OpenSSH's sshd: tests/run --all"]
fn the_loop_works_over_ssh_and_survives_a_dropped_connection() {
    let rig = Rig::in_git();
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let top = &rig.top;
    rig.ok("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f ../$key; done");
    // Each login gets the rig's environment, and nothing of the real account's.
    let variables: Vec<_> = rig
        .env
        .iter()
        .map(|(name, value)| quote(&format!("{name}={value}")))
        .collect();
    rig.program(
        "login",
        &format!(
            "cd {top}; exec env -i {} sh -c \"$SSH_ORIGINAL_COMMAND\"",
            variables.join(" ")
        ),
    );
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {top}/host\nAuthorizedKeysFile {top}/user.pub\nPidFile none\nStrictModes no\nPermitUserRC no\nSetEnv HOME={top}/home\nForceCommand {top}/bin/login\n"
    );
    rig.write("../sshd_config", &server);
    rig.write("../ssh_config", &format!("Host lab\nHostName 127.0.0.1\nPort {port}\nIdentityFile {top}/user\nIdentitiesOnly yes\nUserKnownHostsFile {top}/known\nStrictHostKeyChecking accept-new\nLogLevel error\nBatchMode yes\n"));
    // Run as root, sshd insists on the folder that its service would have made.
    rig.ok("test $UID != 0 || mkdir -p /run/sshd");
    let mut sshd = rig.spawn(&format!("/usr/sbin/sshd -D -e -f {top}/sshd_config"));
    let ssh = "ssh -F ../ssh_config lab";
    rig.eventually(&format!("{ssh} true"));

    let gate = Gate::default();
    rig.model.script([
        gate.then(bash("echo mended >> a.txt; pi-notify mended")),
        say("Done."),
    ]);
    rig.ok(&format!(
        "git clone -q . ../here; {ssh} pi-launch fix - repo < ../brief.md"
    ));
    let mut dropped = rig.spawn(&format!("{ssh} pi-watch fix"));
    rig.await_status("fix", "watched", true);
    let login = rig.ok(&format!("pgrep -P {}", sshd.id()));
    dropped.kill().unwrap();
    dropped.wait().unwrap();
    rig.eventually(&format!("! kill -0 {login}"));
    gate.open();
    rig.await_status("fix", "watched", false);

    assert_has!(rig.ok(&format!("{ssh} pi-watch fix")), "ping: mended");
    rig.ok(&format!(
        "{ssh} pi-loop diff fix | git -C ../here apply && grep mended ../here/a.txt"
    ));
    rig.ok(&format!(
        "printf %s 'It'\\''s $HOME;' | {ssh} pi-loop send fix - --wait"
    ));
    assert_eq!(rig.model.last().texts("user")[1], "It's $HOME;");
    rig.exits(6, &format!("{ssh} pi-loop stop fix && {ssh} pi-watch fix"));
    sshd.kill().unwrap();
    sshd.wait().unwrap();
}
