//! A front for a real server that runs scripts itself, in Lua 5.4 and by Dragonfly's rules.
//!
//! A script may touch only declared keys, a float in its reply becomes text, and the server's clock
//! runs on while it does.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use fixture::Server;
use fixture::redis::{self, Parser, Value};
use mlua::{IntoLua, Lua, Variadic};

type Words = Vec<Vec<u8>>;

/// Every script that has been sent, compiled, by its hash. Holding this makes a script atomic.
type Scripts = Mutex<std::collections::HashMap<Vec<u8>, Vec<u8>>>;

pub struct Lua54 {
    pub url: String,
    _server: Server,
}

impl Lua54 {
    /// Its threads last as long as the process.
    pub fn start() -> Self {
        let (server, listener) = (Server::start(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (port, url) = (
            server.port(),
            format!("redis://{}", listener.local_addr().unwrap()),
        );
        let scripts = Arc::new(Scripts::default());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let scripts = Arc::clone(&scripts);
                thread::spawn(move || serve(client, port, &scripts));
            }
        });
        Self {
            url,
            _server: server,
        }
    }
}

fn serve(mut client: TcpStream, port: u16, scripts: &Scripts) -> redis::RedisResult<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    client.set_nodelay(true)?;
    let (mut requests, mut replies) = (Parser::new(), Parser::new());
    let mut ask = |words: &Words| {
        server.write_all(&redis::Cmd::new().arg(words).get_packed_command())?;
        replies.parse_value(&server)
    };
    let lua = Lua::new();
    loop {
        let words: Words = redis::from_redis_value(requests.parse_value(&client)?)?;
        let reply = match &words[0][..] {
            b"EVAL" | b"EVALSHA" => {
                let mut scripts = scripts.lock().unwrap();
                let mut hash = words[1].clone();
                if words[0] == b"EVAL" {
                    hash = redis::Script::new(str::from_utf8(&words[1]).unwrap())
                        .get_hash()
                        .into();
                    let compile = || lua.load(&words[1]).into_function().unwrap().dump(false);
                    scripts.entry(hash.clone()).or_insert_with(compile);
                }
                match scripts.get(&hash) {
                    None => Ok(b"-NOSCRIPT\r\n".to_vec()),
                    Some(script) => run(&lua, script, &words[2..], &mut ask),
                }
            }
            b"HELLO" => Ok(b"-NOPROTO only RESP2 is spoken here\r\n".to_vec()),
            _ => Ok(encode(&ask(&words)?)),
        };
        let failed = |error: mlua::Error| format!("-ERR {:?}\r\n", error.to_string()).into();
        client.write_all(&reply.unwrap_or_else(failed))?;
    }
}

fn run(
    lua: &Lua,
    script: &[u8],
    arguments: &[Vec<u8>],
    ask: &mut dyn FnMut(&Words) -> redis::RedisResult<Value>,
) -> mlua::Result<Vec<u8>> {
    let count: usize = str::from_utf8(&arguments[0])?.parse().unwrap();
    let (keys, values) = arguments[1..].split_at(count);
    for (name, words) in [("KEYS", keys), ("ARGV", values)] {
        let words = words.iter().map(|word| lua.create_string(word));
        lua.globals()
            .set(name, words.collect::<mlua::Result<Vec<_>>>()?)?;
    }
    lua.scope(|scope| {
        let pcall = scope.create_function_mut(|lua, words: Variadic<mlua::Value>| {
            let words: Words = words.iter().map(to_word).collect();
            let has_key = !matches!(&words[0][..], b"TIME" | b"PUBLISH" | b"SPUBLISH");
            if has_key && !keys.contains(&words[1]) {
                return lua
                    .create_table_from([("err", "undeclared key")])?
                    .into_lua(lua);
            }
            to_lua(lua, ask(&words).map_err(io::Error::other)?)
        })?;
        let library = "local pcall = ...
            redis = {pcall = pcall, call = function(...)
              local reply = pcall(...)
              return type(reply) == 'table' and reply.err and error(reply.err) or reply
            end}";
        lua.load(library).call::<()>(pcall)?;
        Ok(encode(&to_redis(&lua.load(script).call(())?)))
    })
}

fn to_word(value: &mlua::Value) -> Vec<u8> {
    match value {
        mlua::Value::String(text) => text.as_bytes().to_vec(),
        mlua::Value::Integer(number) => number.to_string().into(),
        mlua::Value::Number(number) => number.to_string().into(),
        other => panic!("a script sent {other:?} to the server"),
    }
}

fn to_lua(lua: &Lua, value: Value) -> mlua::Result<mlua::Value> {
    let table = |name, text: &str| lua.create_table_from([(name, text)])?.into_lua(lua);
    match value {
        Value::Int(number) => number.into_lua(lua),
        Value::BulkString(bytes) => lua.create_string(bytes)?.into_lua(lua),
        Value::Array(items) => {
            let items = items.into_iter().map(|item| to_lua(lua, item));
            items.collect::<mlua::Result<Vec<_>>>()?.into_lua(lua)
        }
        Value::Okay => table("ok", "OK"),
        Value::SimpleString(text) => table("ok", &text),
        Value::ServerError(error) => table("err", &error.to_string()),
        _ => false.into_lua(lua),
    }
}

fn to_redis(value: &mlua::Value) -> Value {
    match value {
        mlua::Value::Nil | mlua::Value::Boolean(false) => Value::Nil,
        mlua::Value::Integer(number) => Value::Int(*number),
        mlua::Value::Table(items) => Value::Array(
            items
                .sequence_values()
                .map(|item| to_redis(&item.unwrap()))
                .collect(),
        ),
        other => Value::BulkString(to_word(other)),
    }
}

fn encode(value: &Value) -> Vec<u8> {
    match value {
        Value::Okay => b"+OK\r\n".into(),
        Value::SimpleString(text) => format!("+{text}\r\n").into(),
        Value::Nil => b"$-1\r\n".into(),
        Value::Int(number) => format!(":{number}\r\n").into(),
        Value::BulkString(bytes) => {
            [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
        }
        Value::Array(items) => {
            let header = format!("*{}\r\n", items.len()).into_bytes();
            header
                .into_iter()
                .chain(items.iter().flat_map(encode))
                .collect()
        }
        Value::ServerError(error) => {
            format!("-{} {}\r\n", error.code(), error.details().unwrap_or("")).into()
        }
        other => panic!("the client asked for a reply like {other:?}"),
    }
}
