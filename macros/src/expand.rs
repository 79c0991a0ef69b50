//! The locked function: `client.mutex(name).lock()?.run(|guard| body)`, and its variations.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, Ident, ItemFn, Result, parse_quote};

use crate::options::{Options, text};
use crate::{signature, template};

pub fn function(options: &Options, mut function: ItemFn) -> Result<TokenStream> {
    let returned = signature::result_type(&function.sig)?;
    let lock = lock(options, &signature::arguments(&function.sig))?;
    let acquire = acquire(options)?;
    let guard = binding(options, "guard")?;
    if options.calendar().is_some() {
        let (period, body) = (binding(options, "period")?, &function.block);
        function.block = parse_quote!({
            ::core::result::Result::map(
                #lock.run_if_due(move |#period, #guard| -> #returned #body),
                ::core::option::Option::flatten,
            )
        });
        return Ok(function.into_token_stream());
    }
    let acquired = Ident::new("acquired", Span::mixed_site());
    let skip = options.span("skip_if_busy").map(|span| {
        let skipped = quote_spanned!(span=> ::core::option::Option::None);
        quote! {
            if #acquired.as_ref().is_err_and(::leasehold::Error::is_busy) {
                return ::core::result::Result::Ok(#skipped);
            }
        }
    });
    let body = &function.block;
    let work = quote!(move |#guard| -> #returned #body);
    let on_lost = options.get("on_lost");
    let run = match on_lost.map(|value| text(value).map(|text| text.value())) {
        None => quote!(#acquired?.run(#work)),
        Some(Some(choice)) if choice == "error" => quote!(#acquired?.run(#work)),
        // The library logs every loss, so it is enough not to ask. `and_then` types the closure.
        Some(Some(choice)) if choice == "log" => quote! {
            let #acquired = #acquired?;
            ::core::result::Result::and_then(::core::result::Result::Ok(&#acquired), #work)
        },
        _ => return Err(Error::new_spanned(on_lost, r#"write "error" or "log""#)),
    };
    function.block = parse_quote!({
        let #acquired = #lock.#acquire;
        #skip
        #run
    });
    Ok(function.into_token_stream())
}

/// The name that the option gives to the body, if it is there.
fn binding(options: &Options, option: &str) -> Result<TokenStream> {
    match options.get(option) {
        None => Ok(quote!(_)),
        Some(Expr::Path(name)) if name.path.get_ident().is_some() => Ok(quote!(#name)),
        Some(other) => Err(Error::new_spanned(
            other,
            format!("write a name: `{option} = {option}`"),
        )),
    }
}

/// The primitive, with its settings.
fn lock(options: &Options, arguments: &[String]) -> Result<TokenStream> {
    let client = match options.get("client") {
        Some(client) => quote!((#client)),
        None => quote!(::leasehold::Client::get_default()?),
    };
    let name = name(options, arguments)?;
    let mut lock = match (options.get("names"), options.get("permits")) {
        (Some(Expr::Array(names)), _) => {
            let expand = |name| template::expand(name, arguments);
            let names = names.elems.iter().map(expand).collect::<Result<Vec<_>>>()?;
            quote!(#client.multi([#(#names),*]))
        }
        (Some(names), _) => quote!(#client.multi(#names)),
        (_, Some(total)) => quote!(#client.semaphore(#name, #total)),
        _ if options.has("read") || options.has("write") => quote!(#client.rw_lock(#name)),
        _ if options.calendar().is_some() => quote!(#client.schedule(#name)),
        _ => quote!(#client.mutex(#name)),
    };
    lock.extend((options.duration("once_per")?).map(|period| quote!(.every(#period))));
    let cron = options.get("cron").zip(options.get("zone"));
    lock.extend(cron.map(|(cron, zone)| quote!(.cron(&(#cron), &(#zone)))));
    let retries = options.calendar().and(options.get("retries"));
    lock.extend(retries.map(|retries| quote!(.retries(#retries))));
    lock.extend((options.get("cancel_on")).map(|cancel| quote!(.cancel_on(&(#cancel)))));
    lock.extend(options.get("many").map(|count| quote!(.many(#count))));
    for setter in [
        "lease",
        "fixed_lease",
        "min_hold",
        "max_hold",
        "start_within",
    ] {
        let (duration, setter) = (options.duration(setter)?, method(setter));
        lock.extend(duration.map(|duration| quote!(.#setter(#duration))));
    }
    lock.extend((options.has("non_reentrant")).then(|| quote!(.non_reentrant())));
    lock.extend((options.get("busy")).map(|message| quote!(.busy_message(#message))));
    Ok(lock)
}

fn name(options: &Options, arguments: &[String]) -> Result<TokenStream> {
    let mut name = match options.get("key").or(options.get("prefix")) {
        Some(start) => template::expand(start, arguments)?,
        None => quote!(::leasehold::function_name!()),
    };
    match options.get("keys") {
        None => {}
        Some(Expr::Array(parts)) if !parts.elems.is_empty() => {
            name.extend(parts.elems.iter().map(|part| quote!(.part(&(#part)))));
        }
        Some(other) => {
            let message = "write a list of expressions: `keys = [order.id, shop]`";
            return Err(Error::new_spanned(other, message));
        }
    }
    name.extend((options.get("caller")).map(|caller| quote!(.caller(&(#caller)))));
    Ok(name)
}

/// The call that takes the lock.
fn acquire(options: &Options) -> Result<TokenStream> {
    let verb = match ["read", "write", "permits"].map(|option| options.has(option)) {
        [true, ..] => "read",
        [_, true, _] => "write",
        [.., true] => "acquire",
        _ => "lock",
    };
    let (name, mut wait) = match options.duration("wait")? {
        _ if options.tries_once() => (format!("try_{verb}"), None),
        None => (verb.into(), None),
        wait => (format!("try_{verb}_for"), wait),
    };
    if let Some(retries) = options.get("retries") {
        // One wait keeps its place in the line, where separate tries would each start at the back.
        let tries = quote!(::core::primitive::u32::saturating_add(#retries, 1));
        wait = Some(quote!(::core::time::Duration::saturating_mul(#wait, #tries)));
    }
    let name = method(&name);
    Ok(quote!(#name(#wait)))
}

fn method(name: &str) -> Ident {
    Ident::new(name, Span::call_site())
}
