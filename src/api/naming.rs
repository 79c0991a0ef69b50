//! Making a lock's name from values, as `#[locked]` does. Processes of different releases must
//! agree on these names, so they are part of the stored format.

use std::fmt::{self, Display, Write};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::base::Name;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b':').add(b'@');

/// A lock's name, put together so that different values never give the same name.
///
/// A name that is twice as long as any lock's may be stops growing, and is refused when it is used.
///
/// ```
/// use leasehold::LockName;
///
/// let name = LockName::new("stock").part("a:b").part(7);
/// assert_eq!(name.as_ref(), "stock:a%3Ab:7");
/// let _g = leasehold::Client::in_memory().mutex(name).lock()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct LockName(String);

impl LockName {
    /// Starts with `prefix`, as it is.
    pub fn new(prefix: impl Into<String>) -> Self {
        Self(prefix.into())
    }

    /// Adds a colon and the value, with `%`, `:`, `@` and all but printable ASCII percent-encoded.
    pub fn part(mut self, value: impl Display) -> Self {
        self.0.push(':');
        pour(value, |text| {
            let kept = self.room_for(text);
            self.0.extend(utf8_percent_encode(kept, ESCAPED));
        });
        self
    }

    /// Adds `@` and the value's SHA-256, for a secret such as a bearer token.
    pub fn caller(mut self, value: impl Display) -> Self {
        let mut hash = Sha256::new();
        pour(value, |text| hash.update(text));
        let hash = hash.finalize();
        self.0 += &format!("@{:x}", base16ct::HexDisplay(&hash));
        self
    }

    /// For the templates of `#[locked]`.
    #[doc(hidden)]
    pub fn of_template(template: fmt::Arguments<'_>) -> Self {
        let mut name = Self::new("");
        pour(template, |text| name.0.push_str(name.room_for(text)));
        name
    }

    /// As much of `text` as is worth copying.
    fn room_for<'a>(&self, text: &'a str) -> &'a str {
        &text[..text.ceil_char_boundary(Name::CUT_AT.saturating_sub(self.0.len()))]
    }

    /// For [`function_name!`]. `item` is the compiler's name for an item inside the function. Its
    /// spelling varies with the kind of `impl` and between compilers, so only the type and the
    /// function's own name are taken from it.
    #[doc(hidden)]
    pub fn of_function(module: &str, item: &str) -> Self {
        let item = (["'_, ", "<'_>", "'_ "].iter())
            .fold(item.to_owned(), |item, lifetime| item.replace(lifetime, ""));
        let paths = item.split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let local: String = paths.map(|path| shorten(path, module)).collect();
        let mut segments = split_outside_brackets(&local, "::");
        segments.pop();
        segments.retain(|segment| *segment != "{{closure}}");
        let segments = segments.into_iter().map(|segment| {
            let Some(inside) = (segment.strip_prefix('<')).and_then(|rest| rest.strip_suffix('>'))
            else {
                return without_placeholders(segment);
            };
            without_placeholders(match inside.strip_prefix("impl ") {
                Some(header) => split_outside_brackets(header, " for ")
                    .pop()
                    .unwrap_or(header),
                None => split_outside_brackets(inside, " as ")[0],
            })
        });
        let path: Vec<_> = [module.into()].into_iter().chain(segments).collect();
        Self(path.join("::"))
    }
}

/// Hands the value's text to `sink` piece by piece, with no copy of the whole.
fn pour(value: impl Display, sink: impl FnMut(&str)) {
    struct Sink<F>(F);
    impl<F: FnMut(&str)> Write for Sink<F> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0(text);
            Ok(())
        }
    }
    write!(Sink(sink), "{value}").expect("`Display` fails only when its writer does");
}

/// The standard library moves its types between private modules, so their paths are left out.
fn shorten<'a>(path: &'a str, module: &str) -> &'a str {
    match path.split_once("::") {
        Some(("std" | "core" | "alloc", rest)) => rest.rsplit("::").next().unwrap_or(rest),
        _ => (path.strip_prefix(module))
            .and_then(|rest| rest.strip_prefix("::"))
            .unwrap_or(path),
    }
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices(separator) {
        let count = |pattern| text[..at].matches(pattern).count();
        if count("<") + count("->") == count(">") {
            pieces.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    pieces.push(&text[start..]);
    pieces
}

/// `Cache<_, _>` is `Cache`: a generic function has one name for all its uses.
fn without_placeholders(name: &str) -> String {
    let name = name.replace(' ', "");
    match name.split_once('<') {
        Some((bare, rest)) if rest.trim_matches(['_', ',', '>']).is_empty() => bare.into(),
        _ => name,
    }
}

impl AsRef<str> for LockName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Display for LockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The [`LockName`] of the function that this is in: module path, type and function.
///
/// Moving or renaming any of those, or the crate, changes the name. A trait's provided method has
/// the trait in place of a type.
///
/// ```
/// struct Shop;
/// impl Shop {
///     fn restock() -> leasehold::LockName {
///         leasehold::function_name!()
///     }
/// }
/// assert!(Shop::restock().as_ref().ends_with("::Shop::restock"));
/// ```
#[macro_export]
macro_rules! function_name {
    () => {{
        fn here() {}
        $crate::LockName::of_function(::core::module_path!(), ::core::any::type_name_of_val(&here))
    }};
}
