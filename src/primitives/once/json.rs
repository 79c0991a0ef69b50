//! Results and fingerprints that are values, for the feature `serde`.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Once, Outcome};
use crate::{Error, Guard, OnceFailure, Result};

/// These need the feature `serde`.
impl Once {
    /// Like [`fingerprint`](Self::fingerprint), for a value. Two requests match if their JSON is the same
    /// but for the order of each map. The order of a list counts, so use no `HashSet`.
    ///
    /// ```
    /// use serde_json::{Value, from_str};
    ///
    /// let charge = leasehold::Client::in_memory().once("charge:7f3a", std::time::Duration::from_secs(60));
    /// for body in [r#"{"eur": 100, "to": "ann"}"#, r#"{"to":"ann","eur":100}"#] {
    ///     let request: Value = from_str(body)?;
    ///     charge.clone().fingerprint_json(&request).run(|_| Ok::<_, leasehold::Error>("paid"))?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A value that has no JSON, such as a map whose keys are tuples, makes each call an *invalid* error.
    pub fn fingerprint_json(mut self, request: &(impl Serialize + ?Sized)) -> Self {
        match serde_json::to_value(request) {
            Ok(mut value) => {
                // Any crate in the program can turn on serde_json's `preserve_order`.
                value.sort_all_objects();
                self.fingerprint(value.to_string())
            }
            Err(cause) => {
                let error = Error::invalid("the fingerprint's value cannot be written as JSON");
                self.fingerprint = Some(Err(error.with_source(cause)));
                self
            }
        }
    }

    /// Like [`run`](Self::run), for a result that is stored as JSON.
    ///
    /// The first caller also gets the result as read back, so all callers see the same value.
    pub fn run_json<T, E>(&self, work: impl FnOnce(&Guard) -> Result<T, E>) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let outcome = self.execute(|guard| Ok::<_, E>(encode(&work(guard)?)))?;
        Ok(self.target.named(|| decode(outcome))?)
    }

    /// Like [`run_async`](Self::run_async), for a result that is stored as JSON. Needs the feature `async` too.
    #[cfg(feature = "async")]
    pub fn run_json_async<T, E, W, F>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<Outcome<T>, E>> + use<T, E, W, F>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        W: FnOnce(super::Attempt) -> F,
        F: Future<Output = Result<T, E>>,
    {
        let (once, patience) = (std::sync::Arc::new(self.clone()), self.patience());
        async move {
            let run = once.clone().execute_async(patience, work, |it| encode(&it));
            let outcome = run.await?;
            Ok(once.target.named(|| decode(outcome))?)
        }
    }
}

// A cause may quote the result, so these leave it out of the message.

fn encode(result: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(result).map_err(|cause| {
        let error = Error::invalid("the work ran, but its result is not JSON");
        error.because(OnceFailure::ResultNotKept).with_source(cause)
    })
}

fn decode<T: DeserializeOwned>(outcome: Outcome<Vec<u8>>) -> Result<Outcome<T>> {
    let Outcome { value, replayed } = outcome;
    let value = serde_json::from_slice(&value).map_err(|cause| {
        let error = Error::invalid("the stored result is not of the expected type");
        (error.because(OnceFailure::ResultUndecodable)).with_source(cause)
    })?;
    Ok(Outcome { value, replayed })
}
