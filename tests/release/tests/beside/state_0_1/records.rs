//! Each build replays the other's run-once records.

use serde_json::{Value, json};

use crate::peer::{both_ways, with};

fn ran(value: &Value) -> Value {
    json!({ "ran": true, "replayed": false, "value": value })
}

fn replayed(value: &Value) -> Value {
    json!({ "ran": false, "replayed": true, "value": value })
}

fn invalid(ran: bool) -> Value {
    json!({ "ran": ran, "error": "Invalid" })
}

#[test]
fn bytes_are_replayed_with_or_without_a_fingerprint_on_either_side() {
    let fingerprints = [Value::Null, json!("100 EUR")];
    both_ways(|_, writer, reader| {
        for size in [0, 1, 100_000] {
            let result = Value::from_iter((0..=u8::MAX).cycle().take(size));
            for stored in &fingerprints {
                let name = format!("{size} bytes, {stored}");
                let call = json!({ "name": name, "fingerprint": stored, "result": result });
                assert_eq!(writer.ask("once", &call), ran(&result));
                for asked in &fingerprints {
                    let duplicate = json!({ "name": name, "fingerprint": asked, "result": [9] });
                    assert_eq!(reader.ask("once", &duplicate), replayed(&result));
                }
            }
        }
    });
}

#[test]
fn another_request_under_the_same_key_is_refused() {
    both_ways(|_, writer, reader| {
        let call = json!({ "name": "charge", "fingerprint": "100 EUR", "result": [1] });
        writer.ask("once", &call);
        let another = with(&call, json!({ "fingerprint": "200 EUR" }));
        assert_eq!(reader.ask("once", &another), invalid(false));
    });
}

#[test]
fn work_whose_result_was_not_kept_does_not_run_again() {
    both_ways(|_, writer, reader| {
        for fingerprint in [Value::Null, json!("100 EUR")] {
            let name = format!("charge, {fingerprint}");
            let call = json!({ "name": name, "fingerprint": fingerprint, "result": [1, 2] });
            let too_large = with(&call, json!({ "limit": 1 }));
            assert_eq!(writer.ask("once", &too_large), invalid(true));
            assert_eq!(reader.ask("once", &call), invalid(false));
        }
    });
}

#[test]
fn json_is_replayed() {
    both_ways(|_, writer, reader| {
        let result = json!({ "id": u64::MAX, "note": "é\n\"", "lines": [1.5, null, true] });
        let call = json!({ "name": "charge", "json": true, "result": result });
        assert_eq!(writer.ask("once", &call), ran(&result));
        let duplicate = with(&call, json!({ "result": "another" }));
        assert_eq!(reader.ask("once", &duplicate), replayed(&result));
    });
}
