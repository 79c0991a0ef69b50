//! Finding where each reply ends, and refusing one that is too large before it is stored.
//!
//! `redis::Parser` has no limit, and keeps a second copy of a long string.

use std::io::{self, ErrorKind, Read};
use std::mem;
use std::str::FromStr;

use redis::{Parser, Value};

/// The longest status or error line, and the most memory that an idle connection keeps.
const LONGEST_LINE: usize = 64 << 10;

/// What each item of an array counts as, for the memory that it takes once it is parsed.
const ITEM_SIZE: usize = 64;

/// The least room that is offered to a read.
const READ_SIZE: usize = 4096;

pub(super) struct Inbox {
    buffer: Vec<u8>,
    /// `buffer[start..filled]` has been read and not yet parsed.
    start: usize,
    filled: usize,
    /// Where the next line begins. It is past `filled` while a string is arriving.
    scanned: usize,
    /// How many more values the reply under way has.
    owed: usize,
    limit: usize,
    used: usize,
    parser: Parser,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            filled: 0,
            scanned: 0,
            owed: 1,
            limit: 0,
            used: 0,
            parser: Parser::new(),
        }
    }

    /// Allows the replies from now on this many bytes in all.
    pub(super) fn allow(&mut self, bytes: usize) {
        (self.limit, self.used) = (bytes, 0);
    }

    /// Whether any of the replies that were last allowed has arrived.
    pub(super) fn has_begun(&self) -> bool {
        self.used > 0
    }

    /// Reads one reply. After a timeout it can be called again, and goes on where it stopped.
    pub(super) fn next(&mut self, stream: &mut dyn Read) -> io::Result<Value> {
        while !self.has_whole_reply()? {
            self.fill(stream)?;
        }
        self.owed = 1;
        let (start, end) = (mem::replace(&mut self.start, self.scanned), self.scanned);
        if end - start <= LONGEST_LINE {
            return self.parse(start, end);
        }
        let parsed = (self.buffer[start] != b'$').then(|| self.parse(start, end));
        let rest = self.buffer[end..self.filled].to_vec();
        (self.start, self.scanned, self.filled) = (0, 0, rest.len());
        let mut string = mem::replace(&mut self.buffer, rest);
        parsed.unwrap_or_else(|| {
            string.truncate(end - 2);
            string.drain(..start + line_length(&string[start..]).unwrap_or(0));
            Ok(Value::BulkString(string))
        })
    }

    fn parse(&mut self, start: usize, end: usize) -> io::Result<Value> {
        let reply = &self.buffer[start..end];
        // Most replies are a token or a flag, and the parser clears 8 KiB for each reply.
        if let [b':', digits @ .., b'\r', b'\n'] = reply
            && let Some(number) = number(digits)
        {
            return Ok(Value::Int(number));
        }
        self.parser.parse_value(reply).map_err(|_| not_redis())
    }

    fn has_whole_reply(&mut self) -> io::Result<bool> {
        while self.owed > 0 && self.scanned < self.filled {
            let unread = &self.buffer[self.scanned..self.filled];
            // The last five are RESP3, which only the watcher's connection speaks.
            if !b"+-:$*>%_,#".contains(&unread[0]) {
                return Err(not_redis());
            }
            let Some(length) = line_length(unread) else {
                return match unread.len() {
                    ..LONGEST_LINE => Ok(false),
                    _ => Err(too_large(format!(
                        "a line of over {} KiB",
                        LONGEST_LINE >> 10
                    ))),
                };
            };
            let (body, items) = match (unread[0], number::<usize>(&unread[1..length - 2])) {
                (b'$', Some(bytes)) => (bytes.saturating_add(2), 0),
                (b'*' | b'>', Some(items)) => (0, items),
                (b'%', Some(pairs)) => (0, pairs.saturating_mul(2)),
                _ => (0, 0),
            };
            let sizes = [length, body, items.saturating_mul(ITEM_SIZE)];
            self.used = sizes.into_iter().fold(self.used, usize::saturating_add);
            if self.used > self.limit {
                return Err(too_large(format!("over {} MiB", self.limit >> 20)));
            }
            self.scanned += length + body;
            self.owed = self.owed - 1 + items;
        }
        Ok(self.owed == 0 && self.scanned <= self.filled)
    }

    fn fill(&mut self, stream: &mut dyn Read) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.filled, 0);
            self.filled -= self.start;
            self.scanned -= mem::take(&mut self.start);
        }
        if self.buffer.len() <= self.scanned.max(self.filled) {
            let size = (self.scanned + READ_SIZE).max(2 * self.filled);
            (self.buffer.try_reserve_exact(size - self.buffer.len()))
                .map_err(|_| too_large("more than there is memory for".into()))?;
            self.buffer.resize(size, 0);
        }
        match stream.read(&mut self.buffer[self.filled..])? {
            0 => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it was closed")),
            count => self.filled += count,
        }
        Ok(())
    }
}

/// The length of the first line with its CR and LF, if it is whole and within the limit.
fn line_length(bytes: &[u8]) -> Option<usize> {
    let mut pairs = bytes[..bytes.len().min(LONGEST_LINE)].windows(2);
    Some(pairs.position(|pair| pair == b"\r\n")? + 2)
}

/// `None` for a length of -1, which is a nil, and for what the parser will refuse.
fn number<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}

fn not_redis() -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        "its reply is not in Redis's protocol",
    )
}

fn too_large(what: String) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, what)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut stream: impl Read, limit: usize) -> io::Result<Value> {
        let mut inbox = Inbox::new();
        inbox.allow(limit);
        inbox.next(&mut stream)
    }

    #[test]
    fn replies_of_any_size_come_out_as_the_parser_reads_them() {
        let long = "x".repeat(3 * LONGEST_LINE);
        let string = format!("${}\r\n{long}\r\n", long.len());
        let nested = format!("*3\r\n{string}*0\r\n*-1\r\n");
        let replies = [
            "+OK\r\n",
            ":-9007199254740993\r\n",
            &string,
            "$-1\r\n",
            &nested,
            &string,
            "$2\r\n\r\n\r\n",
            "-ERR no\r\n",
        ];
        let (mut inbox, all) = (Inbox::new(), replies.concat());
        let mut stream = all.as_bytes();
        inbox.allow(1 << 20);
        for reply in replies {
            let expected = redis::parse_redis_value(reply.as_bytes()).unwrap();
            assert_eq!(inbox.next(&mut stream).unwrap(), expected);
        }
        assert!(inbox.buffer.capacity() <= 2 * LONGEST_LINE);
    }

    #[test]
    fn an_endless_or_oversize_reply_is_refused() {
        let many = "*1\r\n".repeat(20_000);
        for start in [
            "+",
            "-ERR ",
            "$",
            "$1048577\r\n",
            "*20000\r\n",
            "*9223372036854775807\r\n",
            &many,
        ] {
            let error = read(start.as_bytes().chain(io::repeat(b'1')), 1 << 20).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::FileTooLarge, "{start:.30}");
        }
        let error = read(&b"HTTP/1.1 400"[..], 1 << 20).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}
