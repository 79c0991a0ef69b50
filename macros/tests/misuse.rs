//! What the compiler says to a wrong use of `#[locked]`.

#[test]
fn misuse_is_a_compile_error_that_says_the_fix() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

#[test]
fn every_clear_spelling_of_a_time_builds() {
    trybuild::TestCases::new().pass("tests/pass/*.rs");
}
