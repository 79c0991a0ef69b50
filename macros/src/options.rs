//! Reading the attribute's options, and refusing those that make no sense together.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result};

use crate::duration;

const FLAGS: [&str; 4] = ["non_reentrant", "skip_if_busy", "read", "write"];

/// The options that take a value, each with an example.
const VALUES: [(&str, &str); 23] = [
    ("client", "self.locks"),
    ("key", r#""order:{order.id}""#),
    ("prefix", r#""order""#),
    ("keys", "[order.id]"),
    ("names", r#"["account:{from}", "account:{to}"]"#),
    ("caller", "user_id"),
    ("wait", r#""3s""#),
    ("retries", "2"),
    ("lease", r#""30s""#),
    ("fixed_lease", r#""30s""#),
    ("min_hold", r#""1m""#),
    ("max_hold", r#""10m""#),
    ("busy", r#""try again later""#),
    ("on_lost", r#""log""#),
    ("guard", "guard"),
    ("permits", "10"),
    ("many", "2"),
    ("cancel_on", "self.stop"),
    ("once_per", r#""1h""#),
    ("cron", r#""0 3 * * *""#),
    ("zone", r#""Europe/Berlin""#),
    ("start_within", r#""10m""#),
    ("period", "period"),
];

/// At most one of each group may be given, for the reason that follows it.
const RIVALS: [(&[&str], &str); 8] = [
    (&["key", "prefix", "names"], "each says what the name is"),
    (&["key", "keys", "names"], "`keys` goes with `prefix`"),
    (&["names", "caller"], "a caller applies to one name"),
    (&["lease", "fixed_lease"], "a lease is renewed or fixed"),
    (
        &["read", "write", "permits", "names"],
        "each picks a kind of lock",
    ),
    (
        &["permits", "non_reentrant"],
        "a permit is never re-entered",
    ),
    (&["busy", "skip_if_busy"], "a skipped call has no error"),
    (&["once_per", "cron"], "each says when a period begins"),
];

/// What has no meaning for a run that either is due or is skipped.
const NOT_SCHEDULED: [&str; 11] = [
    "wait",
    "busy",
    "skip_if_busy",
    "fixed_lease",
    "min_hold",
    "non_reentrant",
    "on_lost",
    "read",
    "write",
    "permits",
    "names",
];

pub struct Options(Vec<(Ident, Option<Expr>)>);

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self(Vec::new());
        let parser = syn::meta::parser(|meta| {
            let name = meta.path.require_ident()?.clone();
            let has_value = meta.input.peek(syn::Token![=]);
            let value = has_value.then(|| meta.value()?.parse()).transpose()?;
            options.add(name, value)
        });
        parser.parse2(tokens)?;
        options.check()?;
        Ok(options)
    }

    fn add(&mut self, name: Ident, value: Option<Expr>) -> Result<()> {
        let example = VALUES.iter().find(|(known, _)| name == known);
        let problem = match (example, &value) {
            _ if self.has(&name.to_string()) => format!("`{name}` is given twice; remove one"),
            (Some((_, example)), None) => format!("`{name}` needs a value: `{name} = {example}`"),
            (None, _) if !FLAGS.iter().any(|flag| name == flag) => {
                let known = [&VALUES.map(|(name, _)| name)[..], &FLAGS].concat();
                format!("unknown option `{name}`; use one of {}", known.join(", "))
            }
            (None, Some(_)) => format!("`{name}` takes no value; write it alone"),
            _ => {
                self.0.push((name, value));
                return Ok(());
            }
        };
        Err(Error::new(name.span(), problem))
    }

    fn check(&self) -> Result<()> {
        let calendar = self.calendar();
        for option in NOT_SCHEDULED {
            if let Some((span, calendar)) = self.span(option).zip(calendar) {
                let why = "a scheduled function takes one mutex, and runs or is skipped";
                return Err(Error::new(
                    span,
                    format!("`{option}` conflicts with `{calendar}`: {why}; remove one"),
                ));
            }
        }
        for (group, why) in RIVALS {
            let mut given = self.0.iter().map(|(name, _)| name);
            let mut next = || given.find(|name| group.iter().any(|rival| name == rival));
            if let (Some(first), Some(second)) = (next(), next()) {
                let message = format!("`{second}` conflicts with `{first}`: {why}; remove one");
                return Err(Error::new(second.span(), message));
            }
        }
        let waits = self.has("wait");
        for (option, satisfied, fix) in [
            (
                "many",
                self.has("permits"),
                "needs the total: `permits = 10`",
            ),
            (
                "period",
                calendar.is_some(),
                r#"needs its length: `once_per = "1h"`"#,
            ),
            (
                "start_within",
                calendar.is_some(),
                "needs a period: `once_per` or `cron`",
            ),
            (
                "cron",
                self.has("zone"),
                r#"needs a time zone: `zone = "UTC"`"#,
            ),
            (
                "zone",
                self.has("cron"),
                r#"needs an expression: `cron = "0 3 * * *"`"#,
            ),
            (
                "retries",
                calendar.is_some() || (waits && !self.tries_once()),
                r#"needs the time that each try waits: `wait = "1s"`"#,
            ),
            (
                "busy",
                waits,
                r#"is never shown, as the default is to wait for ever; add `wait = "3s"`"#,
            ),
        ] {
            if let Some(span) = self.span(option).filter(|_| !satisfied) {
                return Err(Error::new(span, format!("`{option}` {fix}")));
            }
        }
        Ok(())
    }

    /// The option that makes this a scheduled function, if any.
    pub fn calendar(&self) -> Option<&'static str> {
        ["once_per", "cron"].into_iter().find(|name| self.has(name))
    }

    pub fn span(&self, name: &str) -> Option<Span> {
        let (given, _) = self.0.iter().find(|(given, _)| given == name)?;
        Some(given.span())
    }

    pub fn has(&self, name: &str) -> bool {
        self.span(name).is_some()
    }

    pub fn get(&self, name: &str) -> Option<&Expr> {
        let mut value = self.0.iter().find(|(given, _)| given == name)?.1.as_ref()?;
        // A value that came through `macro_rules!` is wrapped in an invisible group.
        while let Expr::Group(group) = value {
            value = &group.expr;
        }
        Some(value)
    }

    pub fn tries_once(&self) -> bool {
        self.get("wait").map_or(self.has("skip_if_busy"), |wait| {
            let parsed = text(wait).map(|text| duration::parse(&text.value()));
            parsed == Some(Ok(Duration::ZERO))
        })
    }

    /// The option as an expression of type `Duration`.
    pub fn duration(&self, name: &str) -> Result<Option<TokenStream>> {
        let Some(value) = self.get(name) else {
            return Ok(None);
        };
        let fail = |why: &str| {
            let fix = r#"write a time with a unit, such as "500ms" or "1m30s", or a `Duration`"#;
            Error::new_spanned(value, format!("{why}; {fix}"))
        };
        let text = match (text(value), value) {
            (Some(text), _) => text,
            (None, Expr::Lit(_)) => return Err(fail("this has no unit")),
            (None, _) => return Ok(Some(quote!(#value))),
        };
        let duration = duration::parse(&text.value()).map_err(|why| fail(&why))?;
        if duration.is_zero() && !matches!(name, "wait" | "min_hold") {
            return Err(fail(&format!("`{name}` cannot be zero")));
        }
        let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
        Ok(Some(quote!(::core::time::Duration::new(#seconds, #nanos))))
    }
}

pub fn text(value: &Expr) -> Option<&LitStr> {
    match value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text),
        _ => None,
    }
}
