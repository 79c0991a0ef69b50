//! The result of one check.

use leasehold::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Ok,
    /// It could not be found out.
    Unknown,
    /// Locks work, at some cost.
    Warn,
    /// Something must be changed.
    Fail,
}

pub struct Finding {
    pub verdict: Verdict,
    pub check: &'static str,
    /// `None` if it is about the whole deployment.
    pub server: Option<String>,
    pub detail: String,
}

impl Verdict {
    pub fn of(self, check: &'static str, detail: impl Into<String>) -> Finding {
        Finding {
            verdict: self,
            check,
            server: None,
            detail: detail.into(),
        }
    }

    pub fn of_error(self, check: &'static str, error: &Error) -> Finding {
        match error.kind() {
            ErrorKind::Denied => self.of(
                check,
                format!("{error}; check --key-prefix and the user's ACL rules"),
            ),
            _ => self.of(check, error.to_string()),
        }
    }
}

impl Finding {
    pub fn on(self, server: &str) -> Self {
        let server = Some(server.into());
        Self { server, ..self }
    }
}
