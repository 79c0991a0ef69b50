//! `leasehold run` on a pseudo-terminal.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::PROGRAM;
use crate::support::*;

/// A shell script that has a terminal of its own, with the program as `$0`.
struct Session {
    shell: std::process::Child,
    keyboard: File,
    screen: crossbeam_channel::Receiver<String>,
}

impl Session {
    fn start(server: &Server, script: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let side = || pty.slave.try_clone().unwrap();
        let mut command = Command::new("sh");
        (command.args(["-c", script, PROGRAM])).env("REDIS_URL", server.url());
        command.stdin(side()).stdout(side()).stderr(side());
        // SAFETY: these are system calls that neither allocate nor take a lock.
        let command = unsafe {
            command.pre_exec(|| {
                // A test run that a script put in the background would pass on an ignored Ctrl-C.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            })
        };
        let (keyboard, (send, screen)) = (File::from(pty.master), crossbeam_channel::unbounded());
        let lines = BufReader::new(keyboard.try_clone().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|it| send.send(it)));
        let shell = command.spawn().unwrap();
        Self {
            shell,
            keyboard,
            screen,
        }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn shows(&self, words: &str) {
        while !self.screen.recv_timeout(PATIENCE).unwrap().contains(words) {}
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = (self.shell.kill(), self.shell.wait());
    }
}

#[test]
fn a_wait_shows_who_holds_the_lock() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    let script = r#""$0" run -n a -- true; "$0" run a -- echo ran"#;
    let session = Session::start(&server, script);
    session.shows("leasehold: lock \"a\"");
    session.shows(&format!("pid {}", std::process::id()));
    guard.unlock()?;
    session.shows("ran");
    Ok(())
}

#[test]
fn the_command_has_the_keyboard_and_gives_it_back() {
    let server = Server::start();
    let script = r#""$0" run a -- sh -c 'echo ready; read a; echo "inner $a"; read a'
                    echo "status $?"; read b; echo "outer $b""#;
    let mut session = Session::start(&server, script);
    session.shows("ready");
    session.press("\x1aone\n");
    session.shows("inner one");
    session.press("\x03");
    session.shows("status 130");
    session.press("two\n");
    session.shows("outer two");
    assert!(lock_keys(&server).is_empty());
}

#[test]
fn a_command_with_redirected_input_can_still_prompt() {
    let server = Server::start();
    let script = r#""$0" run a -- sh -c 'read a </dev/tty; echo "got $a"' </dev/null"#;
    let mut session = Session::start(&server, script);
    session.press("secret\n");
    session.shows("got secret");
}

#[test]
fn a_long_listing_shows_its_progress() {
    let server = Server::start();
    server.query::<()>(&["SET", "other", "key"]);
    server.proxy().delay(Direction::Replies, ms(300));
    let script = format!(
        r#""$0" list --url {} --request-timeout 30s"#,
        server.proxy().url()
    );
    Session::start(&server, &script).shows("scanning: 2 keys so far");
}
