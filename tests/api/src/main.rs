//! Prints one line for each public item in the rustdoc JSON file that is its argument.

fn main() -> Result<(), public_api::Error> {
    let json = std::env::args()
        .nth(1)
        .expect("give the path of a JSON file");
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true);
    print!("{}", api.build()?);
    Ok(())
}
