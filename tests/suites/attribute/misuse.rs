//! Each misuse is one compile error, on the token at fault. `TRYBUILD=overwrite` renews the texts.

#[test]
fn each_misuse_is_one_clear_error() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
