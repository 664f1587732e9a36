//! A [`Multiplexer`] on bare pseudo-terminals, written against the public API alone.
//!
//! Each terminal has a folder and a small host process, which listens on the socket `input` there. It types
//! what a caller sends, and answers with all of the terminal's output. A name is a link to such a folder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::{env, thread};

use pi_loop_core::{Error, Multiplexer, Result, SessionName, Terminal};
use rustix::event::{self, PollFd, PollFlags};
use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

#[derive(Default)]
pub struct Pty {
    pub folder: PathBuf,
    /// A program that calls [`serve_if_invoked`].
    pub host: PathBuf,
}

fn failure(error: io::Error) -> Error {
    Error::Program {
        program: "the pty host".into(),
        message: error.to_string(),
    }
}

/// Has the terminal's host type `keys`, and returns the screen; `None` if it is gone.
fn ask(folder: impl AsRef<Path>, keys: &str) -> Option<String> {
    let mut host = UnixStream::connect(folder.as_ref().join("input")).ok()?;
    let mut screen = Vec::new();
    host.write_all(keys.as_bytes())
        .and_then(|()| host.shutdown(Shutdown::Write))
        .ok()?;
    // A host that is typed into may exit before it can answer.
    let _ = host.read_to_end(&mut screen);
    Some(String::from_utf8_lossy(&screen).replace('\r', ""))
}

impl Multiplexer for Pty {
    fn start(
        &self,
        name: &SessionName,
        command: &[String],
        environment: &BTreeMap<OsString, OsString>,
    ) -> Result<Terminal> {
        let is_taken = self.find(name)?.is_some();
        let start = || {
            if is_taken {
                return Err(io::Error::other(format!("`{name}` is taken")));
            }
            fs::create_dir_all(&self.folder)?;
            let folder = tempfile::tempdir_in(&self.folder)?.keep();
            let mut host = Command::new(&self.host);
            host.arg("--host")
                .arg(&folder)
                .args(command)
                .env_clear()
                .envs(environment)
                .process_group(0);
            let mut host = host
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()?;
            let mut pid = String::new();
            host.stdout
                .take()
                .map(|reply| BufReader::new(reply).read_line(&mut pid))
                .transpose()?;
            thread::spawn(move || host.wait());
            let _ = fs::remove_file(self.folder.join(name.as_str()));
            symlink(&folder, self.folder.join(name.as_str()))?;
            Ok(Terminal {
                pid: pid.trim().parse().map_err(io::Error::other)?,
                handle: folder.display().to_string(),
            })
        };
        start().map_err(failure)
    }

    fn find(&self, name: &SessionName) -> Result<Option<Terminal>> {
        let folder = fs::read_link(self.folder.join(name.as_str()))
            .ok()
            .filter(|folder| ask(folder, "").is_some());
        Ok(folder.and_then(|folder| {
            let pid = fs::read_to_string(folder.join("pid")).ok()?.parse().ok()?;
            Some(Terminal {
                pid,
                handle: folder.display().to_string(),
            })
        }))
    }

    fn capture(&self, terminal: &Terminal) -> Result<Option<String>> {
        Ok(ask(&terminal.handle, ""))
    }

    fn submit(&self, terminal: &Terminal, text: &str) -> Result<bool> {
        Ok(ask(&terminal.handle, &format!("{text}\r")).is_some())
    }

    fn end(&self, terminal: &Terminal) -> Result<()> {
        if let Some(pid) = ask(&terminal.handle, "").and(Pid::from_raw(terminal.pid.cast_signed()))
        {
            let _ = rustix::process::kill_process(pid, Signal::HUP);
            let _ = fs::remove_file(Path::new(&terminal.handle).join("input"));
        }
        Ok(())
    }
}

/// Plays the host or the start of a terminal's leader, if this process was started as one.
pub fn serve_if_invoked() {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let served = match &arguments[..] {
        [role, folder, command @ ..] if role == "--host" => host(Path::new(folder), command),
        [role, program, arguments @ ..] if role == "--leader" => lead(program, arguments),
        _ => return,
    };
    process::exit(served.is_err().into())
}

fn host(folder: &Path, command: &[OsString]) -> io::Result<()> {
    let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&master).and_then(|()| pty::unlockpt(&master))?;
    let tty = File::options()
        .read(true)
        .write(true)
        .open(OsStr::from_bytes(pty::ptsname(&master, [])?.as_bytes()))?;
    termios::tcsetwinsize(
        &tty,
        Winsize {
            ws_row: Terminal::ROWS,
            ws_col: Terminal::COLUMNS,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )?;
    let input = UnixListener::bind(folder.join("input"))?;

    let mut leader = Command::new(env::current_exe()?);
    leader.arg("--leader").args(command).env("TERM", "dumb");
    let mut leader = leader
        .stdin(tty.try_clone()?)
        .stdout(tty.try_clone()?)
        .stderr(tty)
        .spawn()?;
    fs::write(folder.join("pid"), leader.id().to_string())?;
    writeln!(io::stdout(), "{}", leader.id())?;

    thread::spawn(move || process::exit(leader.wait().is_err().into()));

    rustix::io::ioctl_fionbio(&master, true)?;
    input.set_nonblocking(true)?;
    let mut screen = Vec::new();
    loop {
        event::poll(
            &mut [
                PollFd::new(&master, PollFlags::IN),
                PollFd::new(&input, PollFlags::IN),
            ],
            None,
        )?;
        let caller = input.accept();
        // After the call has come, so that the answer has all that was written before it.
        let _ = (&master).read_to_end(&mut screen);
        if let Ok((mut caller, _)) = caller {
            let typed =
                io::read_to_string(&caller).and_then(|keys| (&master).write_all(keys.as_bytes()));
            let _ = typed.and_then(|()| caller.write_all(&screen));
        }
    }
}

fn lead(program: &OsStr, arguments: &[OsString]) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(io::stdin())?;
    Err(Command::new(program).args(arguments).exec())
}
